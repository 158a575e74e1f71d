"""The attempts of a Workload, which are stored in its `status.attempts`.

An attempt opens with an admission, and is closed once its pods have gone. A closed attempt never
changes, except that it is shortened as later ones come.
"""

from collections import Counter
from collections.abc import Sequence

from fleetqueue.api.models.attempts import Attempt, ResourceUsage
from fleetqueue.api.objects import Json
from fleetqueue.workload.model import AnyWorkload

FIELD = "attempts"
MAX_ATTEMPTS = 50
IN_FULL = 3
"""Earlier attempts lose their log lines, their messages, and all but one of their nodes."""
MAX_NODES = 16
MAX_MESSAGE = 300

SUCCEEDED, FAILED, PREEMPTED = "Succeeded", "Failed", "Preempted"

_SHOWN = frozenset(field.alias for field in Attempt.model_fields.values())


def as_json(workload: AnyWorkload) -> list[Json]:
    """As in a Run's `status.attempts`: the oldest first, and the one that runs last."""
    return [{k: v for k, v in each.items() if k in _SHOWN} for each in stored(workload)]


def of(workload: AnyWorkload) -> list[Attempt]:
    return [Attempt.model_validate(each) for each in stored(workload)]


def stored(workload: AnyWorkload) -> list[Json]:
    return workload.status.get(FIELD) or []


def current(workload: AnyWorkload) -> Json | None:
    """The attempt that has yet to be closed, as it is stored."""
    listed = stored(workload)
    return listed[-1] if listed and "endedAt" not in listed[-1] else None


def dump(attempt: Attempt) -> Json:
    return attempt.model_dump(by_alias=True, exclude_none=True)


def bounded(listed: Sequence[Json]) -> list[Json]:
    kept = [*map(_shortened, listed[:-IN_FULL]), *listed[-IN_FULL:]]
    while len(kept) > MAX_ATTEMPTS:
        kept[:2] = [dump(_merged(*map(Attempt.model_validate, kept[:2])))]
    return kept


def _shortened(attempt: Json) -> Json:
    short = {key: value for key, value in attempt.items() if key != "message"}
    if failure := short.get("failure"):
        short["failure"] = {k: v for k, v in failure.items() if k not in ("lastLines", "message")}
    return short | ({"nodes": short["nodes"][:1]} if "nodes" in short else {})


def _merged(older: Attempt, newer: Attempt) -> Attempt:
    amounts, seconds = {}, Counter[tuple[str, str]]()
    for each in (*(older.usage or ()), *(newer.usage or ())):
        amounts[each.flavor, each.resource] = each.amount
        seconds.update({(each.flavor, each.resource): each.seconds or 0})
    usage = [
        ResourceUsage(flavor=key[0], resource=key[1], amount=amount, seconds=seconds[key])
        for key, amount in sorted(amounts.items())
    ]
    return newer.model_copy(
        update={
            "admitted_at": older.admitted_at,
            "started_at": older.started_at or newer.started_at,
            "usage": usage,
            "estimated": older.estimated or newer.estimated,
            "merged": (older.merged or 1) + 1,
        }
    )
