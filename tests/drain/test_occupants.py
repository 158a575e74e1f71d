"""What counts as being left on a member, and how it is made to go."""

import pytest

from fleetqueue.api.resources import POD, WORKLOAD
from fleetqueue.drain import occupants
from fleetqueue.drain.occupants import EvictPod, EvictWorkload, Pod
from fleetqueue.workload.model import Workload

QUEUED = {"annotations": {"kueue.x-k8s.io/workload": "train"}}
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
WAITED_FOR, LEFT = type(None), "left"


def a_pod(phase="Running", **metadata):
    return Pod.of(POD.new("ml/p", metadata={"uid": "u", **metadata}, status={"phase": phase}))


def a_workload(*true, **status):
    status["conditions"] = [{"type": kind, "status": "True"} for kind in true]
    status["admission"] = {"clusterQueue": "q"}
    return Workload(WORKLOAD.new("ml/train", spec={}, status=status))


PODS = {
    "an ordinary pod is evicted": (a_pod(), None, EvictPod),
    "a DaemonSet's is left": (
        a_pod(ownerReferences=[{"kind": "DaemonSet", "controller": True}]),
        None,
        LEFT,
    ),
    "a mirror pod is left": (a_pod(annotations={"kubernetes.io/config.mirror": ""}), None, LEFT),
    "one that has ended is left": (a_pod("Succeeded"), None, LEFT),
    "one that terminates is waited for": (a_pod("Failed", **DELETED), None, WAITED_FOR),
    "a queued job goes as a whole": (a_pod(**QUEUED), a_workload(), EvictWorkload),
    "and is then waited for": (a_pod(**QUEUED), a_workload("Evicted"), WAITED_FOR),
    "a pod whose Workload is gone is ordinary": (a_pod(**QUEUED), None, EvictPod),
    "or has finished": (a_pod(**QUEUED), a_workload("Evicted", "Finished"), EvictPod),
}


@pytest.mark.parametrize("pod, workload, want", PODS.values(), ids=PODS)
def test_each_pod_on_a_node_is_dealt_with_by_what_it_is(pod, workload, want):
    occupant = occupants.on_node("n", pod, workload)
    assert (type(occupant.eviction) if occupant else LEFT) == want


def test_a_pod_that_only_bears_a_workloads_name_does_not_get_it_evicted_twice():
    occupant = occupants.on_node("n", a_pod(**QUEUED), a_workload(), outlived=True)
    assert occupant.eviction == EvictPod("ml/p", "u")


WORKLOADS = {
    "a winner is evicted, even before its job exists": (a_workload(clusterName="w"), [], True),
    "once": (a_workload("Evicted", clusterName="w"), ["ml/train"], False),
    "a nominee may yet win, so it is waited for": (
        a_workload(nominatedClusterNames=["w"]),
        [],
        False,
    ),
    "so is what the manager has forgotten": (None, ["ml/train"], False),
}


@pytest.mark.parametrize("workload, found, evicted", WORKLOADS.values(), ids=WORKLOADS)
def test_a_worker_is_occupied_by_what_either_side_knows_of(workload, found, evicted):
    [occupant] = occupants.on_worker("w", {"ml/train": workload} if workload else {}, found)
    assert bool(occupant.eviction) == evicted
