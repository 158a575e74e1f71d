"""A forecast in the fields of a Run, and when a new one is worth telling watchers."""

import math
from collections.abc import Callable

from fleetqueue.api.objects import Json, put
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.api.view import Certainty
from fleetqueue.scheduler.backfill.forecast import Estimate, Unknown
from fleetqueue.workload.info import WorkloadInfo

FIELDS = ("estimatedStart", "estimatedEnd", "estimate")
MIN_SHIFT = 60
SHIFT_SHARE = 0.05
_YEAR_10000 = 253_402_300_800

_CAUSES = {
    Unknown.NO_LIMIT: "It waits for {job}, whose end is unknown: "
    "that job has no time limit, is past it, or is on a lost worker",
    Unknown.NOWHERE: "It could not start even if no other job ran",
    Unknown.BLOCKED: "It is behind {job}, which fits nowhere, in a StrictFIFO queue",
    Unknown.CHECKS: "An admission check, a dispatcher or a worker of unknown capacity decides",
}


def describe(estimate: Estimate, name_of: Callable[[str], str | None]) -> Json:
    """`name_of` gives a Workload's job's name, or None if the reader may not know it."""
    if estimate.start is None or not (start := _time(estimate.start)):
        reason = estimate.unknown or Unknown.NO_LIMIT
        name = name_of(estimate.waits_for) if estimate.waits_for else None
        return unknown(reason, _CAUSES[reason].format(job=f'"{name}"' if name else "another job"))
    about: Json = {"certainty": Certainty.RESERVED if estimate.reserved else Certainty.LIKELY}
    put(about, "cluster", estimate.worker)
    put(about, "flavors", sorted({flavor for flavor, _ in estimate.usage}))
    fields = {"estimatedStart": start, "estimate": about}
    put(fields, "estimatedEnd", _time(estimate.end))
    return fields


def unknown(reason: str, message: str) -> Json:
    return {"estimate": {"certainty": Certainty.UNKNOWN, "reason": reason, "message": message}}


def end_of(info: WorkloadInfo) -> str | None:
    """By when an admitted job's limit frees its capacity."""
    return _time(info.end) if info.reservation and info.reservation.admitted else None


def still_holds(shown: Json, new: Json, now: float) -> bool:
    """Times that count from now move with every forecast, which would be an event for each job."""
    if shown.keys() != new.keys() or shown["estimate"] != new["estimate"]:
        return False
    if shown == new:
        return True
    start = parse_time(new["estimatedStart"])
    later = start - parse_time(shown["estimatedStart"])
    if later > 0 and new["estimate"]["certainty"] == Certainty.RESERVED:
        return False  # it would promise too much
    return _length(shown) == _length(new) and abs(later) <= max(
        MIN_SHIFT, SHIFT_SHARE * (start - now)
    )


def _length(fields: Json) -> float:
    end = fields.get("estimatedEnd")
    return parse_time(end) - parse_time(fields["estimatedStart"]) if end else math.inf


def _time(seconds: float) -> str | None:
    """Rounded up, so that a promise holds. A limit can be too long for RFC 3339."""
    return format_time(math.ceil(seconds)) if seconds < _YEAR_10000 - 1 else None
