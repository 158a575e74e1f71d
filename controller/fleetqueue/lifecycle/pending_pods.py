"""Why a job's pods do not run, from the pods and their Events.

Only reasons and fields decide. Messages are passed on to the user.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import partial
from typing import NamedTuple

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Json, annotations_of, dig, labels_of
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
_SCALE_UP, _NO_SCALE_UP = "TriggeredScaleUp", "NotTriggerScaleUp"  # Cluster Autoscaler's
_KARPENTER_SCALE_UP = "Nominated"
# Kubernetes sets this on a claim when it asks for the volume.
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"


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
    """More about that, or how it has failed."""
    claims: tuple[str, ...]
    ran_for: float
    is_set_up: bool
    """True once it has its volumes and its network."""

    @property
    def needs_events(self) -> bool:
        return self.phase == "Pending" and self.reason not in _SAME_EVERYWHERE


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
    claims: Mapping[str, Json | None] = field(default_factory=dict)
    """The PersistentVolumeClaims of the suspect without a node. None for one that is missing."""
    fixed_pool: bool | None = None
    """Whether the nodes that it may use are all that there will be, if that is known."""


def state_of(pod: Json, now: float) -> PodState:
    metadata, spec = pod["metadata"], pod["spec"]
    claims = (
        f"{metadata['name']}-{volume['name']}"
        if "ephemeral" in volume
        else dig(volume, "persistentVolumeClaim", "claimName")
        for volume in spec.get("volumes") or ()
    )
    has_begun = any(not dig(each, "state", "waiting") for each in _containers(pod))
    return PodState(
        metadata["name"],
        metadata["uid"],
        labels_of(pod).get(names.POD_SET_LABEL, ""),
        parse_time(metadata["creationTimestamp"]),
        dig(pod, "status", "phase") or "Pending",
        bool(spec.get("nodeName")),
        *_wait_of(pod),
        tuple(filter(None, claims)),
        _longest_run(pod, now),
        has_begun or conditions.is_true(pod, "PodReadyToStartContainers"),
    )


def event_of(obj: Json) -> Event:
    times = dig(obj, "series", "lastObservedTime"), obj.get("lastTimestamp"), obj.get("eventTime")
    time = next(filter(None, times), obj["metadata"]["creationTimestamp"])
    return Event(parse_time(time), obj.get("reason", ""), obj.get("message", ""))


def suspects(pods: Sequence[PodState]) -> list[PodState]:
    """The pods to look into: at most three, for a job of any size.

    A pod may crash, or wait in an init container, only because a peer is missing.
    """

    def rank(pod: PodState) -> tuple[bool, bool, bool, str]:
        known = pod.reason in (*_CONTAINER_FAILURES, UNSCHEDULABLE)
        return not known, pod.phase != "Pending", pod.is_set_up, pod.name

    waiting = sorted((pod for pod in pods if pod.reason), key=rank, reverse=True)
    return list({(pod.scheduled, pod.reason in _SAME_EVERYWHERE): pod for pod in waiting}.values())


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
    if failed := [pod for pod in evidence.pods if pod.phase == "Failed"]:
        last = max(failed, key=lambda pod: pod.created)
        message = _about(last, "has failed and is not replaced yet", last.message)
        return Cause(Severity.NORMAL, "PodFailed", message)
    return Cause(Severity.NORMAL, "NoPods", missing)


def _of_scheduling(pod: PodState, evidence: Evidence) -> Cause:
    message = _about(pod, "has no node", pod.message)
    if pod.reason != UNSCHEDULABLE:
        return Cause(Severity.NORMAL, pod.reason, message)
    failed = Severity.NO_NODE if evidence.fixed_pool else Severity.FAILED
    for name, claim in sorted(evidence.claims.items(), key=lambda pair: pair[1] is not None):
        if claim is None:
            message = f'Pod {pod.name} needs PersistentVolumeClaim "{name}", which does not exist'
            return Cause(failed, "VolumeClaimNotFound", message)
        if _PROVISIONER in annotations_of(claim) and not claim["spec"].get("volumeName"):
            message = f'Pod {pod.name} waits for PersistentVolumeClaim "{name}" to be provisioned'
            return Cause(Severity.NOTABLE, "WaitingForVolume", message)
    events = evidence.events.get(pod.name)
    answer = _latest(events, _KARPENTER_SCALE_UP) or _latest(events, _SCALE_UP, _NO_SCALE_UP)
    if answer and answer.reason != _NO_SCALE_UP:
        message = _about(pod, "waits for a node that an autoscaler is adding", pod.message)
        return Cause(Severity.NOTABLE, "WaitingForScaleUp", message)
    if answer and not evidence.fixed_pool:
        return Cause(failed, _NO_SCALE_UP, f"{message} Cluster Autoscaler says: {answer.message}")
    if evidence.fixed_pool:
        return Cause(Severity.NO_NODE, UNSCHEDULABLE, message)
    # Of an unknown pool, only the silence of its autoscaler says that it has none.
    may_grow = evidence.fixed_pool is False or events is None
    return Cause(Severity.NOTABLE if may_grow else Severity.FAILED, UNSCHEDULABLE, message)


def _of_containers(pod: PodState, evidence: Evidence) -> Cause:
    latest = partial(_latest, evidence.events.get(pod.name))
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
    # A kubelet also reports a failure to refresh a volume, which stops nothing.
    if failure and not (pod.is_set_up or (progress and progress.time >= failure.time)):
        return Cause(Severity.FAILED, failure.reason, _about(pod, "cannot start", failure.message))
    pulled = latest("Pulled")  # times are in whole seconds
    step = pull.message if pull and not (pulled and pulled.time >= pull.time) else pod.reason
    return Cause(Severity.NORMAL, pod.reason, _about(pod, "is starting", step))


def _latest(events: Sequence[Event] | None, *reasons: str) -> Event | None:
    return max((event for event in events or () if event.reason in reasons), default=None)


def _about(pod: PodState, what: str, detail: str) -> str:
    return f"Pod {pod.name} {what}: {detail}" if detail else f"Pod {pod.name} {what}"


def _wait_of(pod: Json) -> tuple[str, str]:
    status = pod.get("status") or {}
    if status.get("phase") == "Failed":
        ends = (dig(each, "state", "terminated") or {} for each in _containers(pod))
        exits = (f"{e.get('reason')}, exit code {e['exitCode']}" for e in ends if e.get("exitCode"))
        return "", status.get("message") or next(exits, "")
    if status.get("phase") == "Succeeded" or conditions.is_true(pod, "Ready"):
        return "", ""
    if not pod["spec"].get("nodeName"):
        if node := status.get("nominatedNodeName"):
            return "Nominated", f"kube-scheduler is making room on {node}"
        state = conditions.state_of(pod, "PodScheduled")
        return (state.reason, state.message) if state and state.reason else ("NotScheduled", "")
    waits = [wait for each in _containers(pod) if (wait := dig(each, "state", "waiting"))]
    for wait in waits:
        # The two alternate for as long as the image is missing.
        reason = IMAGE_PULL if wait.get("reason") == "ImagePullBackOff" else wait.get("reason")
        if reason in (*_CONTAINER_FAILURES, *_SAME_EVERYWHERE):
            return reason, wait.get("message", "")
    if status.get("phase") == "Running":
        return "ContainersNotReady", dig(conditions.find(pod, "Ready"), "message") or ""
    return (waits and waits[0].get("reason")) or "ContainerCreating", ""


def _containers(pod: Json) -> list[Json]:
    status = pod.get("status") or {}
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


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
