"""One attempt with its job, as the history keeps it."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple, Self

import orjson

from fleetqueue.api import labels, names
from fleetqueue.api.objects import Json, join_key
from fleetqueue.api.resources import POD
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.api.view import HISTORY
from fleetqueue.nodes import gpus
from fleetqueue.workload import attempts
from fleetqueue.workload.model import GROUP_UID, Workload

MAX_NAME = 253
MAX_LABELS = 64
UNKNOWN = "Unknown"


class Charge(NamedTuple):
    """A steady number of GPUs for a time. It is their mean if the pods' times differ."""

    flavor: str
    resource: str
    gpus: float
    start: int
    end: int | None


class Record(NamedTuple):
    name: str
    """Its first Workload's UID, its number and its time, so that saving it again adds nothing."""
    has_ended: bool
    document: bytes
    """An Attempt of the fleet view."""

    @classmethod
    def of(cls, obj: Json) -> Self:
        return cls(obj["metadata"]["name"], "endedAt" in obj["status"], orjson.dumps(obj))

    @property
    def obj(self) -> Json:
        obj: Json = orjson.loads(self.document)
        return obj

    def presumed_over(self, time: float) -> Self:
        """For an attempt whose Workload has gone while it was open. It was last seen at `time`."""
        obj = self.obj
        status = obj["status"]
        start = parse_time(status.get("startedAt", status["admittedAt"]))
        since = max(start, parse_time(status.pop("resizedAt"))) if "resizedAt" in status else start
        end = max(int(time), since)
        for each in status.get("usage", ()):
            used = each.get("seconds", 0) + each.pop("held", each["amount"]) * (end - since)
            each["seconds"] = used if "startedAt" in status else 0
        message = "Its Workload was removed before the end was recorded"
        status.update(endedAt=format_time(end), estimated=True, reason=UNKNOWN, message=message)
        return self.of(obj)


def records_of(workload: Workload, devices: Collection[str] = ()) -> list[Record]:
    """`devices` are the resources that count as GPUs, whatever their names."""
    if workload.is_copy:
        return []  # its job is in the history of its manager
    # A merged entry sums attempts that have been saved one by one.
    listed = (each for each in attempts.as_json(workload) if "merged" not in each)
    return [Record.of(_attempt(workload, each, devices)) for each in listed]


def charges(obj: Json) -> Iterator[Charge]:
    status = obj["status"]
    if "startedAt" not in status:
        return
    start = int(parse_time(status["startedAt"]))
    end = max(int(parse_time(status["endedAt"])), start + 1) if "endedAt" in status else None
    counted = {each["resource"] for each in obj["spec"]["gpus"]}
    # The seconds of one that is running are those until its last change of size.
    summed = end or max(int(parse_time(status.get("resizedAt", status["startedAt"]))), start)
    for each in (each for each in status.get("usage", ()) if each["resource"] in counted):
        if each.get("seconds") and summed > start:
            mean = each["seconds"] / (summed - start)
            yield Charge(each["flavor"], each["resource"], mean, start, summed)
        if end is None and (held := each.get("held", each["amount"])):
            yield Charge(each["flavor"], each["resource"], held, summed, None)


def with_gpu_hours(obj: Json, now: float) -> Json:
    seconds = sum(c.gpus * max((c.end or now) - c.start, 0) for c in charges(obj))
    return obj | {"status": obj["status"] | {"gpuHours": hours(seconds)}}


def hours(seconds: float) -> float:
    return round(seconds / 3600, 6)


def _attempt(workload: Workload, attempt: Json, devices: Collection[str]) -> Json:
    owner = workload.controller or workload.reference
    if workload.owner_uid == GROUP_UID and POD.describes(owner):
        owner = owner | {"name": workload.name}
    spec: Json = {
        "job": {field: owner[field] for field in ("apiVersion", "kind", "name", "uid")},
        "run": {"name": workload.name, "uid": workload.origin_uid},
        "submitter": workload.annotations.get(names.SUBMITTER_ANNOTATION, "")[:MAX_NAME],
        "submitted": format_time(workload.submitted_at),
        "queue": attempt.get("queue", ""),
        "clusterQueue": attempt["clusterQueue"],
        "gpus": [
            {"flavor": each["flavor"], "resource": each["resource"], "count": each["amount"]}
            for each in attempt.get("usage", ())
            if each["resource"] in devices or gpus.among([each["resource"]])
        ],
    }
    # A restore of etcd makes a Workload use a number again.
    name = f"{workload.origin_uid}-{attempt['number']}-{int(parse_time(attempt['admittedAt']))}"
    return HISTORY.new(
        join_key(workload.namespace, name),
        metadata={"creationTimestamp": attempt["admittedAt"], "labels": _labels(workload)},
        spec=spec,
        status=attempt,
    )


def _labels(workload: Workload) -> dict[str, str]:
    """The job's. A hand-written Workload can hold anything in their place."""
    try:
        noted = orjson.loads(workload.annotations[names.JOB_LABELS_ANNOTATION])
        kept = dict(islice(noted.items(), MAX_LABELS))
        return {} if any(labels.faults("", kept)) else kept
    except (KeyError, ValueError, TypeError, AttributeError):
        return {}
