"""What is kept in memory of a queued job's pod, ended or not, for the record of its attempt."""

import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.models.attempts import Failure
from fleetqueue.api.objects import Json, annotations_of, controller_of, dig, join_key, labels_of
from fleetqueue.api.times import parse_time
from fleetqueue.workload.attempts import MAX_MESSAGE
from fleetqueue.workload.model import AnyWorkload, first_workload_of

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_STOPPED_BY_SIGNAL = (137, 143)
_LAST_DELETION = 5
# Longer than the time-outs by which the peers of a failed pod give up, such as Gloo's 30 minutes.
_BREAKS_OTHERS_WITHIN = 3600


class Crash(NamedTuple):
    ended: float
    started: float
    failure: Failure
    restarted: bool = False


class PodRun(NamedTuple):
    name: str
    has_generated_name: bool
    uid: str
    workload: str
    """The key of the Workload that it says it runs for; of an elastic job, the first."""
    owner: str
    """The UID of its controller."""
    pod_set: str
    node: str
    container: str
    """Its default container."""
    indexes: Mapping[str, int]
    """Its labels that are numbers, less any offset. Its Workload says which give its rank."""
    created: float
    started: float | None
    ended: float | None
    crash: Crash | None
    is_deleting: bool

    @classmethod
    def of(cls, pod: Json) -> "PodRun":
        metadata, labels, status = pod["metadata"], labels_of(pod), pod.get("status") or {}
        created = parse_time(metadata["creationTimestamp"])
        started = parse_time(status["startTime"]) if status.get("startTime") else None
        ended = None
        if status.get("phase") in ("Succeeded", "Failed"):
            ended = max(_end_of(status), started or created)
        workload = first_workload_of(pod)
        offset = _number(annotations_of(pod).get(names.POD_INDEX_OFFSET_ANNOTATION, "")) or 0
        return cls(
            metadata["name"],
            "generateName" in metadata,
            metadata["uid"],
            join_key(metadata["namespace"], workload) if workload else "",
            dig(controller_of(pod), "uid") or "",
            sys.intern(labels.get(names.POD_SET_LABEL, "")),
            sys.intern(pod["spec"].get("nodeName", "")),
            sys.intern(containers(pod)[0]),
            {sys.intern(k): n - offset for k, v in labels.items() if (n := _number(v)) is not None},
            created,
            started,
            ended,
            _crash_of(pod, started or created, ended),
            "deletionTimestamp" in metadata,
        )

    def rank(self, workload: AnyWorkload) -> int | None:
        """Pods are numbered through the pod sets in turn, so a launcher or master has rank 0."""
        before = 0
        for pod_set in workload.pod_sets:
            if pod_set["name"] == self.pod_set or len(workload.pod_sets) == 1:
                index = self._index(pod_set)
                return None if index is None else before + index
            before += pod_set["count"]
        return None

    def _index(self, pod_set: Json) -> int | None:
        indexing, size = pod_set.get("topologyRequest") or {}, int(pod_set["count"])
        groups = int(indexing.get("subGroupCount") or 1)
        index = self.indexes.get(indexing.get("podIndexLabel", ""), 0 if size == groups else None)
        group = self.indexes.get(indexing.get("subGroupIndexLabel", ""), 0)
        return None if index is None else group * (size // groups) + index


def containers(pod: Json) -> list[str]:
    """List the names of a pod's containers, the default one first."""
    spec = pod["spec"]
    listed = [c["name"] for c in (*spec["containers"], *spec.get("initContainers", ()))]
    return sorted(listed, key=lambda name: name != annotations_of(pod).get(DEFAULT_CONTAINER))


def first_cause(one: Crash | None, other: Crash | None) -> Crash | None:
    """Of two that ran together the first to fail, which broke the other. Else the latest try."""
    if not (one and other):
        return one or other
    earlier, later = sorted((one, other), key=lambda crash: (crash.ended, crash.failure.pod))
    together = later.started < earlier.ended or later.ended == earlier.ended
    return earlier if together and later.ended - earlier.ended < _BREAKS_OTHERS_WITHIN else later


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _end_of(status: Json) -> float:
    ends = [parse_time(end["finishedAt"]) for _, end, _ in _terminations(status)]
    statuses = status.get("containerStatuses") or ()
    if ends and all(dig(each, "state", "terminated", "finishedAt") for each in statuses):
        return max(ends)
    # No kubelet saw the containers end, as when their node is gone.
    times = (each.get("lastTransitionTime") for each in status.get("conditions") or ())
    return max((*ends, *map(parse_time, filter(None, times))), default=0)


def _terminations(status: Json) -> Iterator[tuple[str, Json, bool]]:
    """Of each container the last two, and whether it has been restarted since."""
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        for field in ("lastState", "state"):
            if (end := dig(each, field, "terminated")) and end.get("finishedAt"):
                yield each["name"], end, field == "lastState"


def _crash_of(pod: Json, started: float, ended: float | None) -> Crash | None:
    metadata, status = pod["metadata"], pod.get("status") or {}
    if status.get("phase") == "Succeeded" and "deletionTimestamp" not in metadata:
        return None
    where = {"pod": metadata["name"], "node": pod["spec"].get("nodeName")}
    if ended is not None and status.get("reason"):  # the kubelet has evicted or refused it
        message = status.get("message", "")[:MAX_MESSAGE] or None
        return Crash(ended, started, Failure(**where, reason=status["reason"], message=message))
    found = None
    for name, end, restarted in _terminations(status):
        time = parse_time(end["finishedAt"])
        if end.get("exitCode") and not _was_stopped(metadata, end, time):
            failure = Failure(
                **where,
                container=name,
                exit_code=end["exitCode"],
                reason=end.get("reason", "Error")[:MAX_MESSAGE],
                message=end.get("message", "").strip()[-MAX_MESSAGE:] or None,
            )
            # A container that could not be run has started in 1970.
            began = max(parse_time(end.get("startedAt") or end["finishedAt"]), started)
            same = found and found.failure.container == name
            found = first_cause(None if same else found, Crash(time, began, failure, restarted))
    return found


def _was_stopped(metadata: Json, end: Json, time: float) -> bool:
    """True if the container ended because its pod was deleted."""
    if "deletionTimestamp" not in metadata or end.get("reason") == "OOMKilled":
        return False
    grace: int = metadata.get("deletionGracePeriodSeconds") or 0
    asked = parse_time(metadata["deletionTimestamp"]) - grace
    # The kubelet's own deletion, just after the end, moves that time.
    return time > asked - (_LAST_DELETION if end["exitCode"] in _STOPPED_BY_SIGNAL else 0)
