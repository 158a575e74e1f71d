"""A StatefulSet's life, on one cluster and through a manager."""

import json

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import (
    annotations_of,
    clone,
    controller_of,
    dig,
    is_deleting,
    key_of,
    with_metadata,
)
from fleetqueue.api.resources import POD, SERVICE, WORKLOAD
from fleetqueue.webhooks import registration
from tests.apiserver.errors import Refused
from tests.apiserver.kinds import STATEFUL_SET
from tests.scenarios.lab import PREEMPTS, Lab, merge
from tests.simulation import stateful_sets
from tests.simulation.manifests import GPU
from tests.simulation.objects import uid_of

pytestmark = pytest.mark.usefixtures("patient_watches")

KEY = "ml/db"
READY_TIMEOUT = 40
CONFIG = {
    "integrations": {"frameworks": ["batch/job", "statefulset"]},
    "waitForPodsReady": {"timeout": f"{READY_TIMEOUT}s"},
}


class Served(Lab):
    """The StatefulSet "db" is submitted to `home`. Each worker has 4 GPUs, on two nodes."""

    def __init__(self, home, workers=("east",)):
        gpus = dict.fromkeys(workers, 4)
        super().__init__(
            gpus, 4 * len(gpus), config=CONFIG, on_manager=PREEMPTS, on_workers=PREEMPTS
        )
        self.home = self[home]
        for worker in self.workers:
            worker.add_nodes(f"{worker.name}-a", f"{worker.name}-b", gpus=2)
            worker.kubelets.seconds_to_stop = lambda pod: 2

    def serve(self, replicas, **options):
        obj = stateful_sets.manifest("db", replicas, **options)
        self.home.create(self.time.run(self.home.routes.admit(STATEFUL_SET, obj)))
        self.settle()

    def apply(self, change):
        """An edit that passes the webhook."""
        old = self.home.get(STATEFUL_SET, KEY)
        change(new := clone(old))
        new = self.time.run(self.home.review(registration.MARK_TEMPLATES, new, old))
        self.home.server.update(STATEFUL_SET, new)
        self.settle()

    def scale(self, replicas):
        """As while the webhook for `kubectl scale` does not answer."""
        merge(self.home, STATEFUL_SET, KEY, replicas=replicas)
        self.settle()

    def set_active(self, active):
        merge(self.home, WORKLOAD, key_of(self.own_workload), active=active)
        self.settle()

    @property
    def own_workload(self):
        own = (w for w in self.home.list(WORKLOAD) if "statefulset-db" in key_of(w))
        return next(own, None)

    @property
    def running(self):
        """Its pods that have a node, by UID."""
        return {
            uid_of(pod): pod
            for worker in self.workers
            for pod in worker.pods()
            if key_of(pod).startswith(KEY) and pod["spec"].get("nodeName") and not is_deleting(pod)
        }

    @property
    def state(self):
        """The pods that run, those that it shows as ready, and the GPUs that are reserved."""
        ready = dig(self.home.get(STATEFUL_SET, KEY), "status", "readyReplicas") or 0
        return len(self.running), ready, self.reserved(self.home.name)


@pytest.fixture(params=["east", "hub"], ids=["on one cluster", "through a manager"])
def lab(request):
    with Served(request.param) as lab:
        yield lab


def test_all_its_pods_have_one_workload_which_goes_with_it(lab):
    lab.serve(3)
    assert lab.state == (3, 3, 3)
    [workload] = lab.home.list(WORKLOAD)
    assert controller_of(workload)["kind"] == "StatefulSet"
    lifted = {"name": names.POD_GATE, "is_group": "true"}
    assert lab["east"].metric("kueue_pod_scheduling_gate_removal_seconds_count", **lifted) == 3
    run = lab.runs(lab.home.name)["db"]
    assert (run["spec"]["job"]["kind"], run["status"]["state"]) == ("StatefulSet", "Running")
    lab.home.delete(STATEFUL_SET, KEY)
    lab.settle()
    assert not any(c.list(kind) for c in lab.clusters.values() for kind in (WORKLOAD, POD))


def test_no_pod_starts_until_all_fit(lab):
    job = lab.add("train", on=lab.home.name, gpus=2)
    lab.serve(3)
    assert lab.state == (0, 0, 2)
    job.complete("east")
    assert lab.state == (3, 3, 3)


def test_after_a_preemption_it_waits_in_its_place_and_comes_back(lab):
    lab.serve(3)
    before = uid_of(lab.own_workload)
    urgent = lab.add("urgent", on=lab.home.name, gpus=2, priority="high")
    assert (urgent.runs_on[-1], lab.state) == ("east", (0, 0, 2))
    urgent.complete("east")
    assert (lab.state, uid_of(lab.own_workload)) == ((3, 3, 3), before)


def test_a_hold_outlasts_the_pods_and_lets_it_be_resized(lab):
    lab.serve(2)
    with pytest.raises(Refused, match="it has quota for 2 pods"):
        lab.apply(lambda obj: obj["spec"].update(replicas=4))
    lab.set_active(False)
    lab.apply(lambda obj: obj["spec"].update(replicas=4))
    lab.advance(3 * READY_TIMEOUT)
    assert lab.state == (0, 0, 0)
    lab.set_active(True)
    assert lab.state == (4, 4, 4)


def test_a_rollout_replaces_each_pod_and_keeps_the_quota(lab):
    lab.serve(3)
    rival = lab.add("rival", on=lab.home.name, gpus=2)
    lab.apply(lambda obj: obj["spec"]["template"]["spec"]["containers"][0].update(image="v2"))
    assert [pod["spec"]["containers"][0]["image"] for pod in lab.running.values()] == ["v2"] * 3
    assert not dig(lab.own_workload, "status", "schedulingStats") and not rival.holds("Admitted")


def test_a_rollout_of_a_single_pod_ends_too(lab):
    lab.serve(1)
    lab.apply(lambda obj: obj["spec"]["template"]["spec"]["containers"][0].update(image="v2"))
    lab.advance(30)
    assert [pod["spec"]["containers"][0]["image"] for pod in lab.running.values()] == ["v2"]


def test_a_pod_that_fails_is_replaced_and_the_others_stay(lab):
    lab.serve(3)
    before = lab.running
    lab["east"].kubelets.end(lab["east"].get(POD, f"{KEY}-1"), "Failed")
    lab.settle()
    assert lab.state == (3, 3, 3) and len(before.keys() & lab.running.keys()) == 2


def test_at_zero_its_workload_is_on_hold_and_it_may_come_back_larger(lab):
    lab.serve(2)
    lab.scale(0)
    state = conditions.state_of(lab.own_workload, "QuotaReserved")
    assert (lab.state, state.reason) == ((0, 0, 0), "OnHold")
    assert lab.home.metric("kueue_pending_workloads") == 0
    assert sum(len(cluster.list(WORKLOAD)) for cluster in lab.clusters.values()) == 1
    limits = {"limits": {"nvidia.com/gpu": "2"}}
    lab.apply(lambda obj: obj["spec"]["template"]["spec"]["containers"][0].update(resources=limits))
    lab.scale(2)
    assert lab.state == (2, 2, 4)


def test_a_hold_outlasts_a_time_at_zero_and_the_workload_goes_with_its_owner(lab):
    lab.serve(2)
    lab.set_active(False)
    lab.scale(0)
    lab.scale(2)
    assert not lab.running
    lab.set_active(True)
    assert lab.state == (2, 2, 2)
    lab.scale(0)
    lab.home.delete(STATEFUL_SET, KEY)
    lab.settle()
    assert lab.own_workload is None


@pytest.mark.parametrize("replicas, left", [(4, 2), (1, 1)])
def test_scaling_past_the_webhook_stops_no_other_pod_and_passes_no_quota(lab, replicas, left):
    lab.serve(2)
    before = lab.running
    lab.scale(replicas)
    lab.advance(3 * READY_TIMEOUT)
    assert lab.state == (left, left, 2) and lab.running.keys() <= before.keys()
    assert ("NoPlaceInGroup" in lab.home.events("db-2")) is (replicas > 2)


def test_a_restart_of_the_operators_disturbs_nothing(lab):
    lab.serve(3)
    before = lab.running
    for cluster in lab.clusters.values():
        cluster.kill_operator()
        cluster.start_operator()
    lab.advance(3 * READY_TIMEOUT)
    assert (lab.running, lab.state) == (before, (3, 3, 3))


def test_one_that_ran_before_the_upgrade_is_left_alone_until_it_is_at_zero():
    with Served("east") as lab:
        lab.home.create(stateful_sets.manifest("db", 2))
        lab.settle()
        before = lab.running
        lab.apply(lambda obj: obj["spec"].update(minReadySeconds=1))
        assert (lab.running, len(before), lab.own_workload) == (before, 2, None)
        lab.scale(0)
        lab.apply(lambda obj: obj["spec"].update(replicas=2))
        assert lab.state == (2, 2, 2)


def test_its_pods_stay_and_stay_charged_when_it_is_deleted_without_them():
    with Served("east") as lab:
        lab.serve(2)
        before = lab.running.keys()
        lab.home.delete(STATEFUL_SET, KEY, "Orphan")
        lab.advance(3 * READY_TIMEOUT)
        assert (lab.running.keys(), lab.reserved("east")) == (before, 2)


def test_they_also_stay_while_the_garbage_collector_has_orphaned_only_the_workload():
    with Served("east") as lab:
        lab.serve(2)
        before = lab.running.keys()
        key = key_of(lab.own_workload)
        lab.home.edit(WORKLOAD, key, lambda obj: obj["metadata"].pop("ownerReferences"))
        lab.settle()
        assert (lab.running.keys(), lab.reserved("east")) == (before, 2)


def rolls_out(lab, image):
    lab.apply(lambda obj: obj["spec"]["template"]["spec"]["containers"][0].update(image=image))
    lab.advance(10)
    return {pod["spec"]["containers"][0]["image"] for pod in lab.running.values()} == {image}


def test_one_that_is_created_again_over_its_pods_has_their_quota_and_no_second():
    with Served("east") as lab:
        lab.serve(3)
        before = lab.running.keys()
        for _ in range(2):
            lab.home.delete(STATEFUL_SET, KEY, "Orphan")
            lab.settle()
            lab.serve(3)
            assert (lab.running.keys(), lab.state) == (before, (3, 3, 3))
            assert len(lab.home.list(WORKLOAD)) == 1
            assert lab.runs("east")["db"]["status"]["state"] == "Running"
        lab.apply(lambda obj: obj["metadata"].update(annotations={}))  # as `kubectl replace` does
        assert (rolls_out(lab, "newer"), lab.state) == (True, (3, 3, 3))
        lab.home.delete(STATEFUL_SET, KEY)
        lab.settle()
        assert lab.home.list(WORKLOAD) == []


def test_one_that_differs_from_the_pods_that_it_would_adopt_is_refused_until_they_are_deleted():
    with Served("east") as lab:
        lab.serve(2)
        lab.home.delete(STATEFUL_SET, KEY, "Orphan")
        lab.settle()
        for other in ({"replicas": 3}, {"gpus": 2}, {"queue": "other"}):
            with pytest.raises(Refused, match="delete those pods"):
                lab.serve(**{"replicas": 2} | other)
        for pod in lab.running.values():
            lab.home.delete(POD, key_of(pod))
        lab.settle()
        assert lab.reserved("east") == 0
        lab.serve(3)
        assert lab.state == (3, 3, 3)


def shrink(obj):
    obj["spec"]["replicas"] = 2
    obj["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {GPU: "1"}


def partition(obj):
    obj["spec"]["updateStrategy"] = {"rollingUpdate": {"partition": 2}}


def test_a_partition_cannot_keep_larger_pods_than_are_charged(lab):
    lab.serve(0, gpus=2)
    with pytest.raises(Refused, match=r"spec\.updateStrategy\.rollingUpdate\.partition"):
        lab.apply(lambda obj: (shrink(obj), partition(obj)))


def test_nor_can_one_that_is_set_before_the_smaller_pods_have_ever_run(lab):
    job = lab.add("train", on=lab.home.name, gpus=2, pods=2)
    lab.serve(0, gpus=2)
    lab.apply(shrink)
    lab.apply(partition)
    lab.home.delete(POD, f"{KEY}-0")
    job.complete()
    assert [pod["spec"]["containers"][0]["resources"] for pod in lab.running.values()] == []
    lab.apply(lambda obj: obj["spec"].pop("updateStrategy"))
    lab.advance(10)
    assert lab.state == (2, 2, 2)


def test_a_partition_still_holds_back_a_new_image(lab):
    lab.serve(0, gpus=2)
    lab.apply(shrink)
    lab.apply(partition)
    assert not rolls_out(lab, "newer")
    lab.home.delete(POD, f"{KEY}-1")
    lab.advance(10)
    assert lab.state == (2, 2, 2)


def test_it_moves_whole_with_its_service_when_its_worker_is_drained():
    with Served("hub", ("east", "west")) as lab:
        lab.home.create(SERVICE.new(KEY, spec={"clusterIP": "None", "selector": {"app": "db"}}))
        lab.serve(3, serviceName="db")
        first = lab.own_workload["status"]["clusterName"]
        lab.evacuate(first)
        lab.settle()
        [other] = (worker for worker in lab.workers if worker.name != first)
        assert (len(other.pods()), lab.state) == (3, (3, 3, 3)) and other.get(SERVICE, KEY)
        assert names.PARENT_ANNOTATION not in json.dumps(other.pods())


def test_claims_that_would_be_made_on_the_manager_are_refused():
    with Served("hub") as lab, pytest.raises(Refused, match="volumeClaimTemplates"):
        lab.serve(1, volumeClaimTemplates=[{"metadata": {"name": "data"}}])


def test_a_kueue_managers_copy_covers_it():
    with Served("east") as lab:
        name = names.workload_name(STATEFUL_SET, "db", "uid-there")
        origin = {names.ORIGIN_LABEL: "kueue"}
        template = stateful_sets.manifest("db", 2)["spec"]["template"]
        spec = {
            "queueName": "team",
            "podSets": [{"name": "main", "count": 2, "template": template}],
        }
        marks = {"labels": origin, "annotations": {names.GROUP_WORKLOAD_ANNOTATION: "true"}}
        lab.home.create(WORKLOAD.new(f"ml/{name}", metadata=marks, spec=spec))
        lab.settle()
        sent = {names.ORIGIN_UID_ANNOTATION: "uid-there", names.PREBUILT_WORKLOAD: name}
        lab.serve(2, labels=origin, annotations=sent)
        assert (lab.state, len(lab.home.list(WORKLOAD))) == ((2, 2, 2), 1)


def test_a_workload_that_kueue_made_is_taken_over_with_its_running_pods():
    with Served("east") as lab:
        lab.serve(2)
        before, stored = lab.running, lab.own_workload
        lab.home.kill_operator()
        owners = [{k: v for k, v in controller_of(stored).items() if k != "controller"}]
        owners += [{"apiVersion": "v1", "kind": "Pod", "name": "db-0", "uid": next(iter(before))}]
        annotations = {
            names.GROUP_WORKLOAD_ANNOTATION: annotations_of(stored)[names.GROUP_WORKLOAD_ANNOTATION]
        }
        kueues = with_metadata(stored, ownerReferences=owners, annotations=annotations)
        lab.home.server.update(WORKLOAD, kueues)
        lab.home.start_operator()
        lab.settle()
        assert lab.running == before and conditions.is_true(lab.own_workload, "Admitted")
        assert lab.own_workload["metadata"]["ownerReferences"] == [controller_of(stored)]


def test_pods_that_start_one_by_one_each_have_the_whole_time_out(lab):
    lab["east"].kubelets.seconds_to_start = lambda pod: READY_TIMEOUT * 0.6
    lab.serve(4)
    lab.advance(3 * READY_TIMEOUT)
    assert lab.state == (4, 4, 4) and not dig(lab.own_workload, "status", "schedulingStats")
    lab.apply(lambda obj: obj["spec"]["template"]["spec"]["containers"][0].update(image="v2"))
    lab.advance(4 * READY_TIMEOUT)
    assert lab.state == (4, 4, 4) and not dig(lab.own_workload, "status", "schedulingStats")


def test_one_pod_that_never_starts_gives_the_quota_back(lab):
    lab["east"].kubelets.seconds_to_start = lambda pod: 10**6 if key_of(pod) == f"{KEY}-1" else 1
    lab.serve(2)
    lab.advance(READY_TIMEOUT + 15)
    assert lab.state == (0, 0, 0)


def lose_the_manager(lab):
    lab.manager.kill_operator()
    for kind in (STATEFUL_SET, WORKLOAD, POD):
        for obj in lab.manager.list(kind):
            lab.manager.server.storage.remove(kind, key_of(obj))
    lab.manager.start_operator()


def test_one_that_is_created_again_on_a_rebuilt_manager_adopts_its_pods_and_rolls_them_out():
    with Served("hub") as lab:
        lab.serve(3)
        assert rolls_out(lab, "v2")  # its oldest pod is now its last, which is created last
        before, spec = set(lab.running), lab.home.get(STATEFUL_SET, KEY)["spec"]
        lose_the_manager(lab)
        lab.advance(10)
        lab.serve(3, template=spec["template"])
        assert (set(lab.running), lab.state) == (before, (3, 3, 3))
        assert (rolls_out(lab, "v3"), lab.state) == (True, (3, 3, 3))


def test_one_that_is_placed_just_before_it_adopts_its_pods_keeps_them():
    with Served("hub") as lab:
        lab.serve(2)
        before, link = set(lab.running), lab.link("east")
        link.cut()
        lose_the_manager(lab)
        lab.advance(10)
        lab.serve(2)
        lab.advance(35)
        link.latency = lambda: 0.3
        link.mend()
        lab.advance(30)
        assert (set(lab.running), lab.state) == (before, (2, 2, 2))
