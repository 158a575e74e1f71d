import pytest

from fleetqueue.api.config.queueing import WaitForPodsReady
from fleetqueue.api.times import format_time
from fleetqueue.lifecycle import pending_pods, start
from fleetqueue.lifecycle.pending_pods import Cause, Event, Evidence, Severity
from fleetqueue.workload.status import StatusUpdate
from tests.builders import NOW, a_job, a_workload
from tests.table import table

NORMAL, NOTABLE, FAILED, NO_NODE = Severity


def pod(name="a", node="n1", **status):
    metadata = {"name": name, "uid": name, "creationTimestamp": format_time(NOW - 10)}
    obj = {"metadata": metadata, "spec": {"nodeName": node}, "status": status}
    return pending_pods.state_of(obj, NOW)


def waiting(reason, name="a", field="containerStatuses"):
    return pod(name, **{field: [{"state": {"waiting": {"reason": reason}}}]})


def without_node(reason="Unschedulable", name="a", **status):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason}
    return pod(name, "", conditions=[condition], **status)


def events(*reasons, of="a"):
    return {of: [Event(NOW + n, reason, "") for n, reason in enumerate(reasons)]}


def refused(ago):
    return {"lacks_pods": True, "refusals": [Event(NOW - ago, "FailedCreate", "")]}


READY = pod("ready", phase="Running", conditions=[{"type": "Ready", "status": "True"}])
INITIALIZING = pod(
    initContainerStatuses=[{"state": {"running": {}}}],
    containerStatuses=[{"state": {"waiting": {"reason": "PodInitializing"}}}],
)
CRASHING = waiting("CrashLoopBackOff")._replace(phase="Running")
PROVISIONED = {"metadata": {"annotations": {"volume.kubernetes.io/storage-provisioner": "csi"}}}
CREATING, FIXED = waiting("ContainerCreating"), {"fixed_pool": True}
CASES = {
    "no pod yet": ([], {"lacks_pods": True}, NORMAL, "NoPods"),
    "a refusal after the last pod": ([READY], refused(5), FAILED, "FailedCreate"),
    "a refusal before it": ([READY], refused(15), NORMAL, "NoPods"),
    "one bad pod among slow ones": (
        [CREATING, waiting("ImagePullBackOff", "z")], {}, FAILED, "ErrImagePull",
    ),
    "an init container": (
        [waiting("ErrImagePull", field="initContainerStatuses")], {}, FAILED, "ErrImagePull",
    ),
    "a name that no worker could pull": (
        [waiting("InvalidImageName")], {}, NOTABLE, "InvalidImageName",
    ),
    "a volume that is attached at last": (
        [CREATING], {"events": events("FailedAttachVolume", "SuccessfulAttachVolume")},
        NORMAL, "ContainerCreating",
    ),
    "one that then cannot be mounted": (
        [CREATING], {"events": events("SuccessfulAttachVolume", "FailedMount")},
        FAILED, "FailedMount",
    ),
    "a mount that fails to refresh under an init container": (
        [INITIALIZING], {"events": events("Pulled", "FailedMount")}, NORMAL, "PodInitializing",
    ),
    "a failed mount behind a pod that waits for its peer": (
        [INITIALIZING, waiting("PodInitializing", "z")], {"events": events("FailedMount", of="z")},
        FAILED, "FailedMount",
    ),
    "or behind one that crashes for lack of it": (
        [CRASHING, waiting("ContainerCreating", "z")], {"events": events("FailedMount", of="z")},
        FAILED, "FailedMount",
    ),
    "a crash beside a slow pod": (
        [CRASHING, waiting("ContainerCreating", "z")], {}, NOTABLE, "CrashLoopBackOff",
    ),
    "a volume that is being provisioned": (
        [without_node()], FIXED | {"claims": {"data": PROVISIONED | {"spec": {}}}},
        NOTABLE, "WaitingForVolume",
    ),
    "one that has been": (
        [without_node()], FIXED | {"claims": {"data": PROVISIONED | {"spec": {"volumeName": "v"}}}},
        NO_NODE, "Unschedulable",
    ),
    "one that waits for the pod to get a node": (
        [without_node()], FIXED | {"claims": {"data": {"metadata": {}, "spec": {}}}},
        NO_NODE, "Unschedulable",
    ),
    "an autoscaler that has given up": (
        [without_node()],
        {"fixed_pool": False, "events": events("TriggeredScaleUp", "NotTriggerScaleUp")},
        FAILED, "NotTriggerScaleUp",
    ),
    "one that has found room after all": (
        [without_node()], {"events": events("NotTriggerScaleUp", "TriggeredScaleUp")},
        NOTABLE, "WaitingForScaleUp",
    ),
    "one that leaves the pod to Karpenter": (
        [without_node()], {"events": events("Nominated", "NotTriggerScaleUp")},
        NOTABLE, "WaitingForScaleUp",
    ),
    "a probe that fails": ([pod(phase="Running")], {}, NORMAL, "ContainersNotReady"),
    "no node in a fixed pool": ([READY, without_node()], FIXED, NO_NODE, "Unschedulable"),
    "a gate": ([without_node("SchedulingGated")], FIXED, NORMAL, "SchedulingGated"),
    "a node that is being cleared": (
        [without_node(nominatedNodeName="n1")], FIXED, NORMAL, "Nominated",
    ),
    "a pool that grows": (
        [without_node()], {"fixed_pool": False, "events": events()}, NOTABLE, "Unschedulable",
    ),
    "a missing image while others wait for it to grow": (
        [without_node(), waiting("ErrImagePull", "z")], {"fixed_pool": False},
        FAILED, "ErrImagePull",
    ),
    "an unknown pool": ([without_node()], {"events": events()}, FAILED, "Unschedulable"),
    "one whose autoscaler has answered": (
        [without_node()], {"events": events("TriggeredScaleUp")}, NOTABLE, "WaitingForScaleUp",
    ),
    "one whose Events are hidden": (
        [without_node()], {"events": {"a": None}}, NOTABLE, "Unschedulable",
    ),
}  # fmt: skip


@table("pods, more, severity, reason", CASES)
def test_the_gravest_cause_is_found_without_any_message(pods, more, severity, reason):
    assert pending_pods.diagnose(Evidence(pods, **more))[:2] == (severity, reason)


def test_a_pull_that_is_being_tried_again_may_yet_succeed():
    def retrying(*reasons):
        evidence = Evidence([waiting("ImagePullBackOff")], events=events(*reasons))
        return pending_pods.diagnose(evidence).retrying

    assert retrying("Pulling", "Failed", "BackOff", "Pulling")
    assert not retrying("Pulling", "Failed")


def test_a_pull_that_ended_in_the_same_second_is_over():
    pulls = [Event(NOW, "Pulling", "Pulling image"), Event(NOW, "Pulled", "")]
    cause = pending_pods.diagnose(Evidence([INITIALIZING], events={"a": pulls}))
    assert cause.message == "Pod a is starting: PodInitializing"


def test_a_pod_that_has_failed_is_named_while_its_replacement_is_delayed():
    state = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    failed = pod(phase="Failed", containerStatuses=[{"name": "main", "state": state}])
    cause = pending_pods.diagnose(Evidence([failed], lacks_pods=True))
    assert cause.message == "Pod a has failed and is not replaced yet: OOMKilled, exit code 137"


def ran(started, finished=None, **status):
    times = {"startedAt": format_time(started), "finishedAt": finished and format_time(finished)}
    state = {"terminated" if finished else "running": times}
    return pod(containerStatuses=[{"state": state}], **status)


WORK = {
    "half a gang that has just started": (ran(NOW - 40, phase="Running"), False),
    "a pod that has run for minutes": (ran(NOW - 300, phase="Running"), True),
    "one that has failed after minutes": (ran(NOW - 300, NOW, phase="Failed"), True),
    "one that could not be started": (ran(0, NOW, phase="Failed"), False),
    "a success": (pod(phase="Succeeded"), True),
    "a success in an earlier attempt": (pod(phase="Succeeded")._replace(created=0), False),
}


@table("state, is_work", WORK)
def test_what_counts_as_work(state, is_work):
    assert start.shows_work([state], admitted_at=NOW - 600) is is_work


def test_a_message_that_keeps_changing_is_taken_ever_less_often():
    seen, messages = start.Observation("uid/0", NOW), set()
    for second in range(0, 1800, 10):
        seen = seen.after_reading(Cause(FAILED, "FailedCreate", str(second)), NOW + second)
        messages.add(int(seen.cause.message))
    assert sorted(messages) == [0, 60, 120, 240, 480, 960]


@pytest.mark.parametrize(
    ("severity", "seconds", "is_evicted"),
    [(FAILED, 1790, False), (FAILED, 1810, True), (NORMAL, 1810, False)],
)
def test_a_job_that_is_ready_with_one_pod_of_many_times_out(severity, seconds, is_evicted):
    workload = a_workload().admitted(ago=0).condition("PodsReady", True, "Started").build()
    seen = start.Observation(workload.attempt, NOW, has_worked=True, is_idle=False)
    for now in (NOW, NOW + seconds):
        seen = seen.after_reading(Cause(severity, "Any", "Pod worker-1 has not started"), now)
    update = StatusUpdate(workload, NOW + seconds)
    start.supervise(update, a_job(), start.Start(seen), WaitForPodsReady())
    assert update.workload.is_true("Evicted") == is_evicted
