"""Why a job's pods do not run, from the pods and their Events.

Only reasons and fields decide. Messages are passed on to the user.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Json, dig, labels_of
from fleetqueue.api.times import parse_time

UNSCHEDULABLE = "Unschedulable"
IMAGE_PULL = "ErrImagePull"
# What the controllers of Job, Kubeflow, MPIJob, JobSet and Ray record if they are refused.
REFUSALS = frozenset(
    {
        *("FailedCreate", "FailedCreatePod", "MPIJobFailed", "JobCreationFailed"),
        *("FailedToCreateHeadPod", "FailedToCreateWorkerPod"),
        *("FailedToCreateRayCluster", "FailedToCreateRayJobSubmitter"),
    }
)
_CONTAINER_FAILURES = (
    *(IMAGE_PULL, "ErrImageNeverPull", "ImageInspectError", "RegistryUnavailable"),
    *("SignatureValidationFailed", "CreateContainerConfigError", "CreateContainerError"),
)
_SAME_EVERYWHERE = ("InvalidImageName", "CrashLoopBackOff", "RunContainerError")
_SET_UP_FAILURES = (
    *("FailedMount", "FailedMapVolume", "FailedAttachVolume"),
    *("FailedCreatePodSandBox", "FailedPrepareDynamicResources"),
)
_PROGRESS = ("SuccessfulAttachVolume", "Pulling", "Pulled")
_SCALE_UPS = ("TriggeredScaleUp", "Nominated")  # Cluster Autoscaler's and Karpenter's


class Severity(IntEnum):
    NORMAL = auto()
    """Any start goes through this."""
    NOTABLE = auto()
    """The user should know, but another worker would do no better."""
    FAILED = auto()
    """Another worker may do better."""
    NO_NODE = auto()
    """A pod fits on no node, and none will be added."""


class Cause(NamedTuple):
    severity: Severity
    reason: str
    message: str
    retrying: bool = False
    """True while another try is under way, which may succeed."""


class PodState(NamedTuple):
    name: str
    uid: str
    pod_set: str
    created: float
    phase: str
    scheduled: bool
    reason: str
    """What it waits for. Empty if it is ready or has ended."""
    message: str
    claims: tuple[str, ...]
    ran_for: float


class Event(NamedTuple):
    time: float
    reason: str
    message: str


@dataclass(frozen=True)
class Evidence:
    pods: Sequence[PodState]
    lacks_pods: bool = False
    refusals: Sequence[Event] | None = ()
    """Of the job and its children. None if Events may not be read."""
    events: Mapping[str, Sequence[Event] | None] = field(default_factory=dict)
    """Those of the `suspects`, by their names."""
    missing_claim: str = ""
    """A PersistentVolumeClaim that the suspect without a node names."""
    fixed_pool: bool | None = None
    """Whether the nodes that it may use are all that there will be, if that is known."""


def state_of(pod: Json, now: float) -> PodState:
    metadata, spec = pod["metadata"], pod["spec"]
    volumes = (dig(v, "persistentVolumeClaim", "claimName") for v in spec.get("volumes") or ())
    return PodState(
        metadata["name"],
        metadata["uid"],
        labels_of(pod).get(names.POD_SET_LABEL, ""),
        parse_time(metadata["creationTimestamp"]),
        dig(pod, "status", "phase") or "Pending",
        bool(spec.get("nodeName")),
        *_wait_of(pod),
        tuple(filter(None, volumes)),
        _longest_run(pod, now),
    )


def event_of(obj: Json) -> Event:
    times = dig(obj, "series", "lastObservedTime"), obj.get("lastTimestamp"), obj.get("eventTime")
    time = next(filter(None, times), obj["metadata"]["creationTimestamp"])
    return Event(parse_time(time), obj.get("reason", ""), obj.get("message", ""))


def suspects(pods: Sequence[PodState]) -> list[PodState]:
    """The pods to look into: one that has a node and one that has none, for a job of any size."""

    def rank(pod: PodState) -> tuple[bool, bool, str]:
        known = pod.reason in (*_CONTAINER_FAILURES, *_SAME_EVERYWHERE, UNSCHEDULABLE)
        return not known, pod.phase != "Pending", pod.name

    waiting = sorted((pod for pod in pods if pod.reason), key=rank, reverse=True)
    return list({pod.scheduled: pod for pod in waiting}.values())


def diagnose(evidence: Evidence) -> Cause | None:
    """The gravest cause. None if every pod is there and ready."""
    causes = [
        (_of_containers if pod.scheduled else _of_scheduling)(pod, evidence)
        for pod in sorted(suspects(evidence.pods))
    ]
    if evidence.lacks_pods:
        causes.append(_of_missing_pods(evidence))
    return max(causes, key=lambda cause: cause.severity, default=None)


def _of_missing_pods(evidence: Evidence) -> Cause:
    missing = "Not all of its pods have been created"
    if evidence.refusals is None and not evidence.pods:
        remedy = "Events there would say why, but may not be listed; run `fleetqueue doctor`"
        return Cause(Severity.NOTABLE, "NoPods", f"{missing}. {remedy}")
    refusal = max(evidence.refusals or (), default=None)
    # An Event outlasts its cause. A newer pod shows that this one is over.
    if refusal and all(pod.created <= refusal.time for pod in evidence.pods):
        return Cause(Severity.FAILED, "FailedCreate", f"Its pods are refused: {refusal.message}")
    return Cause(Severity.NORMAL, "NoPods", missing)


def _of_scheduling(pod: PodState, evidence: Evidence) -> Cause:
    message = _about(pod, "has no node", pod.message)
    if pod.reason != UNSCHEDULABLE:
        return Cause(Severity.NORMAL, pod.reason, message)
    if claim := evidence.missing_claim:
        severity = Severity.NO_NODE if evidence.fixed_pool else Severity.FAILED
        message = f'Pod {pod.name} needs PersistentVolumeClaim "{claim}", which does not exist'
        return Cause(severity, "VolumeClaimNotFound", message)
    events = evidence.events.get(pod.name)
    if any(event.reason in _SCALE_UPS for event in events or ()):
        message = _about(pod, "waits for a node that an autoscaler is adding", pod.message)
        return Cause(Severity.NOTABLE, "WaitingForScaleUp", message)
    if evidence.fixed_pool:
        return Cause(Severity.NO_NODE, UNSCHEDULABLE, message)
    # Of an unknown pool, only the silence of its autoscaler says that it has none.
    may_grow = evidence.fixed_pool is False or events is None
    return Cause(Severity.NOTABLE if may_grow else Severity.FAILED, UNSCHEDULABLE, message)


def _of_containers(pod: PodState, evidence: Evidence) -> Cause:
    events = evidence.events.get(pod.name) or ()

    def latest(*reasons: str) -> Event | None:
        return max((event for event in events if event.reason in reasons), default=None)

    message, pull = _about(pod, "cannot start", pod.message or pod.reason), latest("Pulling")
    if pod.reason in _CONTAINER_FAILURES:
        # A pod shows its last error for as long as the next pull takes.
        ended = latest("Failed", "BackOff", "Pulled")
        retrying = bool(pod.reason == IMAGE_PULL and pull and ended and pull.time > ended.time)
        return Cause(Severity.FAILED, pod.reason, message, retrying)
    if pod.reason in _SAME_EVERYWHERE:
        return Cause(Severity.NOTABLE, pod.reason, message)
    if pod.phase != "Pending":
        return Cause(Severity.NORMAL, pod.reason, _about(pod, "is not ready", pod.message))
    failure, progress = latest(*_SET_UP_FAILURES), latest(*_PROGRESS)
    if failure and not (progress and progress.time >= failure.time):
        return Cause(Severity.FAILED, failure.reason, _about(pod, "cannot start", failure.message))
    step = pull.message if pull and pull == progress else pod.reason
    return Cause(Severity.NORMAL, pod.reason, _about(pod, "is starting", step))


def _about(pod: PodState, what: str, detail: str) -> str:
    return f"Pod {pod.name} {what}: {detail}" if detail else f"Pod {pod.name} {what}"


def _wait_of(pod: Json) -> tuple[str, str]:
    status = pod.get("status") or {}
    if status.get("phase") in ("Succeeded", "Failed") or conditions.is_true(pod, "Ready"):
        return "", ""
    if not pod["spec"].get("nodeName"):
        if node := status.get("nominatedNodeName"):
            return "Nominated", f"kube-scheduler is making room on {node}"
        state = conditions.state_of(pod, "PodScheduled")
        return (state.reason, state.message) if state and state.reason else ("NotScheduled", "")
    containers = *status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())
    waits = [wait for each in containers if (wait := dig(each, "state", "waiting"))]
    for wait in waits:
        # The two alternate for as long as the image is missing.
        reason = IMAGE_PULL if wait.get("reason") == "ImagePullBackOff" else wait.get("reason")
        if reason in (*_CONTAINER_FAILURES, *_SAME_EVERYWHERE):
            return reason, wait.get("message", "")
    if status.get("phase") == "Running":
        return "ContainersNotReady", dig(conditions.find(pod, "Ready"), "message") or ""
    return (waits and waits[0].get("reason")) or "ContainerCreating", ""


def _longest_run(pod: Json, now: float) -> float:
    runs = (
        dig(container, state, phase)
        for container in dig(pod, "status", "containerStatuses") or ()
        for state, phase in (
            ("state", "running"),
            ("state", "terminated"),
            ("lastState", "terminated"),
        )
    )
    # A container that could not be started has the epoch as its start.
    spans = (
        (parse_time(run["finishedAt"]) if run.get("finishedAt") else now) - start
        for run in runs
        if run and run.get("startedAt") and (start := parse_time(run["startedAt"])) > 0
    )
    return max(spans, default=0)
