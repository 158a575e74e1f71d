"""A manager that is restored from a backup, while its workers have gone on."""

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, LEASE, MULTIKUEUE_CLUSTER, WORKLOAD
from tests.apiserver.kinds import JOB
from tests.simulation import manifests
from tests.simulation.fleet import Fleet
from tests.simulation.manifests import pinned_to
from tests.simulation.objects import drain_state, holds_quota, uid_of, winner_of

every_dispatcher = pytest.mark.parametrize(
    "config",
    [
        {"multiKueue": {"dispatcherName": name}}
        for name in (names.BEST_FIT, names.ALL_AT_ONCE, names.INCREMENTAL, "example.com/own")
    ],
    ids=lambda config: config["multiKueue"]["dispatcherName"],
)


def pod_uids(fleet, job="train"):
    return [uid_of(pod) for cluster in fleet.workers for pod in cluster.pods(job)]


def gpus_in_use(fleet):
    [flavor] = fleet.manager.get(CLUSTER_QUEUE, "team")["status"]["flavorsReservation"]
    return int(flavor["resources"][0]["total"])


def set_quota(fleet, gpus):
    groups = manifests.resource_groups(gpus)
    fleet.manager.edit(CLUSTER_QUEUE, "team", lambda q: q["spec"].update(resourceGroups=groups))
    fleet.settle()


def orphan(fleet):
    fleet.submit("train", pods=2, annotations=pinned_to("east"))
    fleet.settle()
    fleet.restore_without("train")
    fleet.settle()
    return pod_uids(fleet)


def snapshot(fleet):
    return {kind: fleet.manager.list(kind) for kind in (JOB, WORKLOAD)}


def restore(fleet, saved):
    """As from etcd: the objects keep their UIDs."""
    manager, storage = fleet.manager, fleet.manager.server.storage
    manager.kill_operator()
    for kind, objects in saved.items():
        for obj in objects:
            storage.objects[kind].pop(key_of(obj))  # no rule is to take this for a write
            storage.put(kind, obj)
    manager.start_operator()


@every_dispatcher
def test_an_adopter_is_charged_at_once_though_others_have_taken_the_quota(config):
    with Fleet({"east": 2, "west": 4}, {"team": 3}) as fleet:
        pods = orphan(fleet)
        fleet.submit("other", gpus=2)
        fleet.submit("ahead", gpus=1, priority="top")
        fleet.settle()
        fleet.manager.kill_operator()
        settings = fleet.manager.configuration
        dispatcher = type(settings).model_validate(config).multi_kueue
        fleet.manager.configuration = settings.model_copy(update={"multi_kueue": dispatcher})
        fleet.manager.start_operator()
        fleet.settle()
        assert gpus_in_use(fleet) == 3
        fleet.submit("train", pods=2, annotations=pinned_to("east"))
        fleet.settle()
        assert winner_of(fleet.manager.workload("train")) == "east"
        assert fleet.manager.job("train")["status"]["ready"] == 2
        assert (pod_uids(fleet), gpus_in_use(fleet)) == (pods, 5)


def test_an_adopter_that_no_longer_fits_its_queue_is_charged_too():
    with Fleet({"east": 2}) as fleet:
        pods = orphan(fleet)
        set_quota(fleet, 1)
        fleet.submit("train", pods=2, annotations=pinned_to("east"))
        fleet.submit("next")
        fleet.settle()
        assert (pod_uids(fleet), fleet.running_on("next")) == (pods, [])
        assert holds_quota(fleet.manager.workload("train"))


def test_an_adopted_job_does_not_hold_up_a_drain():
    with Fleet({"east": 2}) as fleet:
        orphan(fleet)
        fleet.drain("east")
        fleet.settle()
        fleet.submit("train", pods=2, annotations=pinned_to("east"))
        fleet.advance(60)
        assert drain_state(fleet.manager.get(MULTIKUEUE_CLUSTER, "east")) == "DrainComplete"
        assert fleet.running_on("train") == []


def test_a_job_that_has_moved_since_the_snapshot_keeps_running():
    with Fleet({"east": 2, "west": 4}) as fleet:
        fleet.submit("train", pods=2)
        fleet.settle()
        saved = snapshot(fleet)
        fleet.drain("east")
        fleet.settle()
        assert fleet.running_on("train") == ["west"]
        pods = pod_uids(fleet)
        restore(fleet, saved)
        fleet.settle()
        assert (winner_of(fleet.manager.workload("train")), pod_uids(fleet)) == ("west", pods)


def waiting_in_a_snapshot(fleet, **job):
    """The job then starts on east."""
    set_quota(fleet, 0)
    fleet.submit("train", pods=2, **job)
    fleet.settle()
    saved = snapshot(fleet)
    set_quota(fleet, 6)
    assert fleet.running_on("train") == ["east"]
    return saved


def test_a_job_that_was_evicted_and_started_again_since_the_snapshot_keeps_running():
    with Fleet({"east": 2, "west": 4}) as fleet:
        saved = waiting_in_a_snapshot(fleet)
        fleet.drain("east")
        fleet.settle()
        pods = pod_uids(fleet)
        restore(fleet, saved)
        fleet.settle()
        assert (winner_of(fleet.manager.workload("train")), pod_uids(fleet)) == ("west", pods)


def test_a_job_is_not_placed_again_while_its_worker_is_slow_to_answer():
    with Fleet({"east": 2, "west": 4}) as fleet:
        saved = waiting_in_a_snapshot(fleet)
        pods = pod_uids(fleet)
        fleet.link("east").latency = lambda: 1
        restore(fleet, saved)
        fleet.advance(60)
        assert (winner_of(fleet.manager.workload("train")), pod_uids(fleet)) == ("east", pods)


def test_a_worker_that_is_dead_delays_the_jobs_of_a_restarted_manager_only_briefly():
    with Fleet({"east": 2, "west": 4}) as fleet:
        set_quota(fleet, 0)
        fleet.submit("train")
        fleet.settle()
        fleet.manager.kill_operator()
        fleet.link("east").cut(silently=True)
        set_quota(fleet, 6)
        fleet.manager.start_operator()
        fleet.wait_until(lambda: fleet.running_on("train") == ["west"], within=20)


@pytest.mark.parametrize("phase, result", [("Succeeded", "Complete"), ("Failed", "Failed")])
@pytest.mark.parametrize("was", ["waiting", "running"])
def test_a_job_that_has_finished_since_the_snapshot_keeps_its_result(was, phase, result):
    with Fleet({"east": 2, "west": 4}) as fleet:
        saved = waiting_in_a_snapshot(fleet, backoffLimit=0)
        saved = saved if was == "waiting" else snapshot(fleet)
        fleet.end_pods("train", phase)
        fleet.advance(30)
        assert fleet["east"].list(JOB) == []
        restore(fleet, saved)
        fleet.settle()
        assert conditions.is_true(fleet.manager.job("train"), result)
        assert conditions.is_true(fleet.manager.workload("train"), "Finished")
        assert (fleet.running_on("train"), gpus_in_use(fleet)) == ([], 0)


def test_results_are_recorded_on_the_worker_in_batches():
    with Fleet({"east": 20}) as fleet:
        for number in range(20):
            fleet.submit(f"job-{number}")
        fleet.settle()
        before = len(fleet["east"].history(LEASE))
        for number in range(20):
            fleet.end_pods(f"job-{number}")
            fleet.advance(0.2)
        fleet.advance(300)
        assert len(fleet["east"].history(LEASE)) == before + 1
