"""A manager that is restored from a backup, while its workers have gone on."""

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import annotations_of, clone, key_of, labels_of, with_metadata
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    LEASE,
    LOCAL_QUEUE,
    MULTIKUEUE_CLUSTER,
    MULTIKUEUE_CONFIG,
    POD,
    RESOURCE_FLAVOR,
    WORKLOAD,
)
from fleetqueue.multikueue import finished_record
from tests.apiserver.kinds import JOB
from tests.simulation import manifests
from tests.simulation.fleet import Fleet
from tests.simulation.manifests import on_worker_lost, pinned_to
from tests.simulation.objects import drain_state, holds_quota, reason_to_wait, uid_of, winner_of
from tests.simulation.rules import SUBMISSION

ELECTED = {"leaderElection": {"leaderElect": True}}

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
    return {kind: fleet.manager.list(kind) for kind in (JOB, WORKLOAD, LEASE, MULTIKUEUE_CLUSTER)}


def restore(fleet, saved):
    """As from etcd: the objects keep their UIDs."""
    manager, storage = fleet.manager, fleet.manager.server.storage
    manager.kill_operator()
    for kind, objects in saved.items():
        storage.objects[kind].clear()  # no rule is to take this for a write
        for obj in objects:
            storage.put(kind, obj)
    storage.compact()  # the API server starts anew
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


def adopt(fleet):
    fleet.submit("train", pods=2, annotations=pinned_to("east"))
    fleet.settle()


def uncharged(fleet):
    return (conditions.find_true(fleet.manager.workload("train"), "Uncharged") or {}).get("message")


def edit_queue(fleet, **spec):
    fleet.manager.edit(CLUSTER_QUEUE, "team", lambda queue: queue["spec"].update(spec))
    fleet.settle()


OBSTACLES = {
    "another namespace": lambda f: edit_queue(f, namespaceSelector={"matchLabels": {"a": "b"}}),
    "a missing flavor": lambda f: f.manager.server.storage.remove(RESOURCE_FLAVOR, "a100"),
    "a stopped queue": lambda f: edit_queue(f, stopPolicy="Hold"),
}


@pytest.mark.parametrize("obstruct", OBSTACLES.values(), ids=OBSTACLES)
def test_an_adopter_is_charged_by_a_queue_that_would_not_admit_it(obstruct):
    with Fleet({"east": 2}) as fleet:
        pods = orphan(fleet)
        obstruct(fleet)
        adopt(fleet)
        assert (pod_uids(fleet), gpus_in_use(fleet), uncharged(fleet)) == (pods, 2, None)


def test_an_adopter_says_what_its_queue_does_not_cover_until_it_does():
    with Fleet({"east": 2}) as fleet:
        pods = orphan(fleet)
        flavor = {"name": "a100", "resources": [{"name": "pods", "nominalQuota": 9}]}
        edit_queue(fleet, resourceGroups=[{"coveredResources": ["pods"], "flavors": [flavor]}])
        adopt(fleet)
        [assignment] = fleet.manager.workload("train")["status"]["admission"]["podSetAssignments"]
        assert assignment["resourceUsage"] == {"pods": "2"}
        assert 'not charged for nvidia.com/gpu until ClusterQueue "team"' in uncharged(fleet)
        assert "Uncharged" in fleet.manager.events("train")
        set_quota(fleet, 2)
        assert (pod_uids(fleet), gpus_in_use(fleet), uncharged(fleet)) == (pods, 2, None)


@pytest.mark.parametrize("is_lost_meanwhile", [False, True])
def test_an_adopter_without_a_local_queue_says_so_and_is_charged_when_that_comes(is_lost_meanwhile):
    with Fleet({"east": 2, "west": 4}) as fleet:
        fleet.submit("train", pods=2)
        fleet.settle()
        pods = pod_uids(fleet)
        lose(fleet)
        fleet.manager.delete(LOCAL_QUEUE, "ml/team")
        fleet.settle()
        fleet.submit("train", pods=2)
        fleet.advance(10)
        assert 'no quota until LocalQueue "ml/team" exists' in uncharged(fleet)
        assert "Uncharged" in fleet.manager.events("train")
        if is_lost_meanwhile:
            fleet.link("east").cut()
            restart(fleet)
            fleet.advance(40)
        fleet.manager.create(manifests.local_queue("team", "team"))
        fleet.advance(10)
        fleet.link("east").mend()
        fleet.advance(10)
        assert (pod_uids(fleet), gpus_in_use(fleet), uncharged(fleet)) == (pods, 2, None)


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


def waiting_in_a_snapshot(fleet, others=(), **job):
    """The job then starts on east, and the others on west."""
    set_quota(fleet, 0)
    for name in others:
        fleet.submit(name, annotations=pinned_to("west"))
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


def restart(fleet, down_for=0):
    fleet.manager.kill_operator()
    fleet.advance(down_for)
    fleet.manager.start_operator()


def why(fleet, job="train"):
    return reason_to_wait(fleet.manager.workload(job))


def is_marked(fleet, worker):
    cluster = fleet.manager.get(MULTIKUEUE_CLUSTER, worker)
    return names.RESTORED_ANNOTATION in annotations_of(cluster)


def restore_while_east_is_away(fleet, saved):
    fleet.link("east").cut()
    fleet.manager.kill_operator()
    fleet.advance(150)
    restore(fleet, saved)
    fleet.advance(60)


@pytest.mark.parametrize("dispatcher", [names.BEST_FIT, names.ALL_AT_ONCE, names.INCREMENTAL])
def test_a_job_that_may_be_on_an_unreachable_worker_waits_for_it_through_restarts(dispatcher):
    config = ELECTED | {"multiKueue": {"dispatcherName": dispatcher}}
    with Fleet({"east": 2, "west": 1}, config=config) as fleet:
        saved = waiting_in_a_snapshot(fleet)
        pods = pod_uids(fleet)
        groups = manifests.resource_groups(4)
        fleet["west"].edit(CLUSTER_QUEUE, "gpus", lambda q: q["spec"].update(resourceGroups=groups))
        restore_while_east_is_away(fleet, saved)
        restart(fleet)
        fleet.advance(60)
        assert "`fleetqueue evacuate east`" in why(fleet)
        assert "Inadmissible" in fleet.manager.events("train")
        assert [is_marked(fleet, name) for name in ("east", "west")] == [True, False]
        fleet.link("east").mend()
        fleet.advance(30)
        assert (winner_of(fleet.manager.workload("train")), pod_uids(fleet)) == ("east", pods)
        assert not is_marked(fleet, "east")


def test_a_job_that_had_only_quota_in_the_snapshot_keeps_it_and_waits():
    with Fleet({"east": 2, "west": 4}, config=ELECTED) as fleet:
        fleet["east"].kill_operator()
        fleet.submit("train", pods=2)
        fleet.wait_until(lambda: gpus_in_use(fleet), within=5)
        saved = snapshot(fleet)
        fleet["east"].start_operator()
        fleet.manager.kill_operator()
        fleet.advance(30)
        fleet.manager.start_operator()
        fleet.wait_until(lambda: fleet.running_on("train") == ["east"], within=60)
        fleet.settle()
        pods = pod_uids(fleet)
        restore_while_east_is_away(fleet, saved)
        assert "`fleetqueue evacuate east`" in why(fleet)
        assert gpus_in_use(fleet) == 2
        fleet.link("east").mend()
        fleet.advance(30)
        assert (winner_of(fleet.manager.workload("train")), pod_uids(fleet)) == ("east", pods)


def test_a_recent_snapshot_is_noticed_by_what_another_worker_has():
    with Fleet({"east": 2, "west": 4}) as fleet:
        saved = waiting_in_a_snapshot(fleet, others=["other"])
        fleet.link("east").cut()
        restore(fleet, saved)
        fleet.advance(60)
        restart(fleet)
        fleet.advance(60)
        assert (fleet.running_on("train"), fleet.running_on("other")) == (["east"], ["west"])
        assert "`fleetqueue evacuate east`" in why(fleet)


def test_a_snapshot_of_a_moment_ago_is_noticed_though_no_worker_tells_of_it():
    with Fleet({"east": 2, "west": 4}, config=ELECTED) as fleet:
        set_quota(fleet, 0)
        fleet.submit("train", pods=2)
        fleet.advance(5)
        saved = snapshot(fleet)
        groups = manifests.resource_groups(6)
        fleet.manager.edit(CLUSTER_QUEUE, "team", lambda q: q["spec"].update(resourceGroups=groups))
        fleet.wait_until(lambda: fleet.running_on("train") == ["east"], within=5)
        fleet.link("east").cut()
        restore(fleet, saved)
        fleet.advance(90)
        assert fleet.running_on("train") == ["east"]
        assert "`fleetqueue evacuate east`" in why(fleet)


def test_a_job_that_waits_for_a_worker_holds_up_none_that_cannot_be_there():
    with Fleet({"east": 2, "west": 4}, config=ELECTED) as fleet:
        set_quota(fleet, 0)
        fleet.submit("train", gpus=2, priority="top")
        fleet.submit("pinned", annotations=pinned_to("west"))
        fleet.settle()
        restore_while_east_is_away(fleet, snapshot(fleet))
        fleet.submit("new")
        set_quota(fleet, 2)
        assert [fleet.running_on(job) for job in ("train", "pinned", "new")] == [
            [],
            ["west"],
            ["west"],
        ]


ENDS_OF_THE_WAIT = {
    "evacuated": (None, {}, lambda fleet: fleet.evacuate("east"), ["west"]),
    "deleted": (None, {}, lambda fleet: fleet.manager.delete(MULTIKUEUE_CLUSTER, "east"), ["west"]),
    "timed out": ("2m", {}, lambda fleet: fleet.advance(70), ["west"]),
    "timed out, under Wait": ("2m", on_worker_lost("Wait"), lambda f: f.advance(150), []),
}


@pytest.mark.parametrize(
    "timeout, annotations, then, want", ENDS_OF_THE_WAIT.values(), ids=ENDS_OF_THE_WAIT
)
def test_the_wait_ends_when_the_worker_is_given_up(timeout, annotations, then, want):
    config = ELECTED | ({"multiKueue": {"workerLostTimeout": timeout}} if timeout else {})
    with Fleet({"east": 2, "west": 4}, config=config) as fleet:
        set_quota(fleet, 0)
        fleet.submit("train", annotations=annotations)
        fleet.settle()
        restore_while_east_is_away(fleet, snapshot(fleet))
        set_quota(fleet, 6)
        assert fleet.running_on("train") == []
        then(fleet)
        fleet.advance(10)
        assert fleet.running_on("train") == want


def test_an_ordinary_restart_with_a_dead_worker_holds_nothing_back():
    with Fleet({"east": 2, "west": 4}, config=ELECTED) as fleet:
        fleet.submit("done", annotations=pinned_to("west"))
        fleet.submit("runs", annotations=pinned_to("west"))
        fleet.settle()
        fleet.end_pods("done")
        set_quota(fleet, 1)
        fleet.submit("train")
        fleet.advance(150)
        fleet.link("east").cut(silently=True)
        restart(fleet, down_for=60)
        set_quota(fleet, 6)
        fleet.wait_until(lambda: fleet.running_on("train") == ["west"], within=35)
        assert not is_marked(fleet, "east")


@pytest.mark.parametrize("is_deleted_at_once", [False, True])
def test_a_result_is_recorded_before_its_job_is_deleted(is_deleted_at_once):
    with Fleet({"east": 2, "west": 4}) as fleet:
        saved = waiting_in_a_snapshot(fleet)
        fleet.end_pods("train")
        if is_deleted_at_once:  # as under ttlSecondsAfterFinished: 0
            fleet.wait_until(lambda: not holds_quota(fleet.manager.workload("train")), within=5)
            fleet.manager.delete(JOB, "ml/train")
        fleet.wait_until(lambda: not fleet["east"].list(JOB), within=5, step=0.01)
        restore(fleet, saved)
        fleet.settle()
        assert conditions.is_true(fleet.manager.job("train"), "Complete")


def test_quota_is_free_while_a_result_waits_for_the_record():
    with Fleet({"east": 3}) as fleet:
        fleet.submit("stays")  # or the record would wait for no further result
        fleet.submit("train", gpus=2)
        fleet.settle()
        fleet.submit("next", gpus=2)
        fleet.settle()
        fleet.end_pods("train")
        fleet.wait_until(lambda: fleet.running_on("next"), within=5, step=0.01)
        assert fleet["east"].job("train")


def test_finished_jobs_are_deleted_from_a_worker_that_forbids_the_record():
    with Fleet({"east": 2}) as fleet:
        fleet.submit("train")
        fleet.settle()
        fleet.link("east").forbidden.add(LEASE)
        fleet.end_pods("train")
        fleet.wait_until(lambda: not fleet["east"].list(WORKLOAD), within=5)


def run_to_the_end(fleet, job):
    fleet.submit(job, annotations=pinned_to("east"))
    fleet.settle()
    fleet.end_pods(job)
    fleet.advance(90)


@pytest.mark.parametrize("was", ["waiting", "running"])
def test_a_job_that_the_record_may_have_dropped_runs_again_only_if_asked(was, monkeypatch):
    monkeypatch.setattr(finished_record, "MAX_ENTRIES", 2)
    with Fleet({"east": 2, "west": 4}, config=ELECTED) as fleet:
        fleet.submit("later", annotations=pinned_to("north"))
        saved = waiting_in_a_snapshot(fleet)
        saved = saved if was == "waiting" else snapshot(fleet)
        fleet.end_pods("train")
        for job in ("second", "third"):
            run_to_the_end(fleet, job)
        restore(fleet, saved)
        fleet.advance(60)
        restart(fleet)
        fleet.advance(60)
        command = f"kubectl annotate multikueuecluster east {names.RESTORED_ANNOTATION}-"
        fleet.manager.annotate(JOB, "ml/later", *pinned_to("east").popitem())
        fleet.settle()
        for job in ("train", "later"):
            assert (fleet.running_on(job), why(fleet, job).endswith(command)) == ([], True)
        link = fleet.manager.link_to(fleet.manager.name)
        for stream in (each for each in link.streams if each.resource == JOB):
            link.stall(stream, 2)  # so the manager sees these two the other way round
        fleet.manager.delete(JOB, "ml/train")
        fleet.manager.edit(MULTIKUEUE_CLUSTER, "east", lambda c: annotations_of(c).clear())
        fleet.advance(10)
        assert fleet.running_on("later") == ["east"]


def test_a_full_record_holds_nothing_back_after_a_long_downtime(monkeypatch):
    monkeypatch.setattr(finished_record, "MAX_ENTRIES", 2)
    with Fleet({"east": 2}, config=ELECTED) as fleet:
        fleet.submit("train", gpus=2, annotations=pinned_to("west"))
        for job in ("first", "second", "third"):
            run_to_the_end(fleet, job)
        restart(fleet, down_for=200)
        fleet.advance(30)
        fleet.manager.annotate(JOB, "ml/train", *pinned_to("east").popitem())
        fleet.settle()
        assert fleet.running_on("train") == ["east"]


def create_again(fleet, job, restore_name=None):
    """From an exported manifest or, with a name, as Velero does. Returns the stored job."""
    labels, spec = dict(job["metadata"]["labels"]), clone(job["spec"])
    del spec["selector"], spec["template"]["metadata"]  # these name the old UID
    if restore_name:
        labels[names.VELERO_RESTORE_LABEL] = restore_name
    else:
        labels[SUBMISSION] += "-again"
    metadata = {"labels": labels, "annotations": dict(annotations_of(job))}
    manager, obj = fleet.manager, JOB.new(key_of(job), metadata=metadata, spec=spec)
    stored = manager.server.create(JOB, fleet.time.run(manager.routes.admit(JOB, obj)))
    fleet.advance(30)
    return stored


def lose(fleet, job="train"):
    fleet.restore_without(job)
    fleet.advance(30)


def test_a_job_that_velero_restores_keeps_its_result_and_one_submitted_again_runs():
    with Fleet({"east": 2, "west": 4}) as fleet:
        [job] = waiting_in_a_snapshot(fleet)[JOB]
        fleet.end_pods("train")
        fleet.settle()
        for restore_name in ("monday", "tuesday"):
            lose(fleet)
            job = create_again(fleet, job, restore_name)
            assert conditions.is_true(fleet.manager.job("train"), "Complete")
        lose(fleet)
        create_again(fleet, job)
        assert fleet.running_on("train") == ["east"]


def a_pod(name, **metadata):
    spec = manifests.job(name)["spec"]["template"]["spec"]
    return POD.new(f"{manifests.NAMESPACE}/{name}", metadata=metadata, spec=spec)


def a_group():
    labels, annotations = {names.POD_GROUP: "train"}, {names.POD_GROUP_SIZE_ANNOTATION: "2"}
    return [(POD, a_pod(name, labels=labels, annotations=annotations)) for name in ("a", "b")]


def prebuilt():
    job = manifests.job("train", labels={names.PREBUILT_WORKLOAD: "made"})
    pod_sets = [{"name": "main", "count": 1, "template": job["spec"]["template"]}]
    spec = {"queueName": "team", "podSets": pod_sets}
    return [(WORKLOAD, WORKLOAD.new(f"{manifests.NAMESPACE}/made", spec=spec)), (JOB, job)]


@pytest.mark.parametrize(
    "parts", [[(POD, a_pod("train"))], a_group(), prebuilt()], ids=["Pod", "pod group", "prebuilt"]
)
@pytest.mark.parametrize("by_velero", [True, False])
def test_velero_repeats_no_pod_and_no_prebuilt_job(parts, by_velero):
    def create(parts, labels, saved):
        for resource, obj in parts:
            annotations = annotations_of(obj) | annotations_of(saved.get(key_of(obj), {}))
            wanted = labels_of(obj) | labels | {names.QUEUE_LABEL: "team"}
            obj = with_metadata(obj, labels=wanted, annotations=annotations)
            if resource != WORKLOAD:
                obj = fleet.time.run(manager.routes.admit(resource, obj))
            yield key_of(obj), manager.server.create(resource, obj)
            fleet.advance(5)
        fleet.advance(30)

    with Fleet({"east": 2}, config={"integrations": {"frameworks": ["batch/job", "pod"]}}) as fleet:
        manager, east = fleet.manager, fleet["east"]
        saved = dict(create(parts, {SUBMISSION: "first"}, {}))
        assert len(east.pods()) == sum(resource != WORKLOAD for resource, _ in parts)
        for pod in east.pods():
            east.kubelets.end(pod, "Succeeded")
        fleet.advance(30)
        for resource in (WORKLOAD, JOB, POD):
            for obj in manager.list(resource):
                manager.server.storage.remove(resource, key_of(obj))
        fleet.advance(30)
        restore = {names.VELERO_RESTORE_LABEL: "monday"} if by_velero else {}
        dict(
            create(parts[::-1] if parts[0][0] == POD else parts, restore | {SUBMISSION: "2"}, saved)
        )
        [workload] = manager.list(WORKLOAD)
        assert conditions.is_true(workload, "Finished") == by_velero
        assert bool(east.pods()) != by_velero


@pytest.mark.parametrize("has_finished", [False, True])
def test_a_job_that_velero_restores_waits_for_an_unreachable_worker(has_finished):
    with Fleet({"east": 2, "west": 4}) as fleet:
        saved = waiting_in_a_snapshot(fleet)
        if has_finished:
            fleet.end_pods("train")
            fleet.settle()
        pods = pod_uids(fleet)
        fleet.link("east").cut()
        lose(fleet)
        create_again(fleet, saved[JOB][0], "monday")
        [old] = saved[WORKLOAD]  # it comes back too, without its owner and status
        metadata = {field: old["metadata"][field] for field in ("labels", "annotations")}
        fleet.manager.create(WORKLOAD.new(key_of(old), metadata=metadata, spec=old["spec"]))
        fleet.advance(60)
        assert "`fleetqueue evacuate east`" in why(fleet)
        fleet.link("east").mend()
        fleet.advance(60)
        assert pod_uids(fleet) == pods
        assert conditions.is_true(fleet.manager.job("train"), "Complete") == has_finished
        assert has_finished or winner_of(fleet.manager.workload("train")) == "east"


def test_a_job_that_velero_restores_is_not_placed_while_its_adoption_is_slow():
    with Fleet({"east": 2, "west": 4}) as fleet:
        [job] = waiting_in_a_snapshot(fleet)[JOB]
        pods = pod_uids(fleet)
        lose(fleet)
        fleet.link("east").latency = lambda: 2
        create_again(fleet, job, "monday")
        assert (winner_of(fleet.manager.workload("train")), pod_uids(fleet)) == ("east", pods)


def test_a_job_waits_for_no_worker_that_its_queue_has_dropped():
    with Fleet({"east": 2, "west": 4}, config=ELECTED) as fleet:
        set_quota(fleet, 0)
        fleet.submit("train")
        fleet.settle()
        restore_while_east_is_away(fleet, snapshot(fleet))
        set_quota(fleet, 6)
        fleet.manager.edit(
            MULTIKUEUE_CONFIG, "fleet", lambda c: c["spec"].update(clusters=["west"])
        )
        fleet.settle()
        assert fleet.running_on("train") == ["west"]


def test_a_later_run_is_kept_though_another_worker_would_admit_the_job_sooner():
    with Fleet({"east": 2, "west": 4}, config=ELECTED) as fleet:
        saved = waiting_in_a_snapshot(fleet)
        fleet.drain("east")
        fleet.wait_until(lambda: fleet.running_on("train") == ["west"], 60)
        fleet.settle()
        pods = pod_uids(fleet)
        fleet.link("west").latency = lambda: 0.2
        restore(fleet, saved)
        fleet.advance(60)
        assert (pod_uids(fleet), winner_of(fleet.manager.workload("train"))) == (pods, "west")
