"""The attempts of a Workload, which are stored in its `status.attempts`.

An attempt opens with an admission, and is closed once its pods have gone. A closed attempt never
changes, except that its last lines may come late, and that it is shortened as later ones come.
"""

from collections import Counter
from collections.abc import Sequence

from fleetqueue.api import names
from fleetqueue.api.conditions import ADMITTED
from fleetqueue.api.models.attempts import Attempt, ResourceUsage
from fleetqueue.api.objects import Json, dig, join_key
from fleetqueue.api.resources import POD
from fleetqueue.workload.model import GROUP_UID, AnyWorkload, Workload
from fleetqueue.workload.sealing import SEALED

FIELD = "attempts"
MAX_ATTEMPTS = 50
IN_FULL = 3
"""Earlier attempts lose their log lines, their messages, and all but one of their nodes."""
MAX_NODES = 16
MAX_MESSAGE = 300

SUCCEEDED, FAILED, PREEMPTED = "Succeeded", "Failed", "Preempted"

_SHOWN = frozenset(field.alias for field in Attempt.model_fields.values())


def as_json(workload: AnyWorkload) -> list[Json]:
    """As in a Run's `status.attempts`: the oldest first. Log text is still sealed."""
    return [{k: v for k, v in each.items() if k in _SHOWN} for each in stored(workload)]


def of(workload: AnyWorkload) -> list[Attempt]:
    return [Attempt.model_validate(each) for each in stored(workload)]


def stored(workload: AnyWorkload) -> list[Json]:
    return workload.status.get(FIELD) or []


def current(workload: AnyWorkload) -> Json | None:
    """The attempt that has yet to be closed, as it is stored."""
    listed = stored(workload)
    return listed[-1] if listed and "endedAt" not in listed[-1] else None


def is_closed(workload: AnyWorkload) -> bool:
    """True if it has a record, and the last attempt in it has ended."""
    return bool(stored(workload)) and current(workload) is None


def running_number(workload: Workload) -> int | None:
    """One that was admitted by a release that kept no record is in its first attempt."""
    if attempt := current(workload):
        return int(attempt["number"])
    runs = workload.is_true(ADMITTED) and workload.is_reserved and not workload.is_finished
    return 1 if runs and not stored(workload) else None


def cause(reason: str, message: str) -> Json:
    return {"reason": reason, "message": message[:MAX_MESSAGE]}


def with_cause(workload: Workload, reason: str, message: str, **fields: Json) -> Workload:
    """For a controller that evicts it, and knows more than the Evicted condition can hold."""
    attempt = current(workload)
    if attempt is None or "reason" in attempt:
        return workload
    listed = [*stored(workload)[:-1], attempt | cause(reason, message) | fields]
    return workload.with_status(workload.status | {FIELD: listed})


def carried_over(successor: Workload, predecessor: Workload) -> Workload | None:
    """An elastic job grows within its attempt, so the record moves on to the next slice."""
    if stored(successor) or not stored(predecessor):
        return None
    listed = stored(predecessor)
    if attempt := current(predecessor):
        # An assignment for no pods does not tell what each of the earlier ones is charged.
        earlier = attempt.get("emptied", {}) | _assignments_with_pods(predecessor)
        left = _assignments_with_pods(successor)
        emptied = {name: each for name, each in earlier.items() if name not in left}
        listed = [*listed[:-1], attempt | {"emptied": emptied}]
    return successor.with_status(successor.status | {FIELD: listed})


def _assignments_with_pods(workload: Workload) -> dict[str, Json]:
    return {
        each["name"]: {k: v for k, v in each.items() if k in ("count", "flavors", "resourceUsage")}
        for each in dig(workload.admission, "podSetAssignments") or ()
        if each.get("count")
    }


def without_record(workload: Workload) -> Workload:
    return workload.with_status({k: v for k, v in workload.status.items() if k != FIELD})


def pods_key(workload: AnyWorkload) -> str:
    """The key that its pods name. It stays the same as an elastic job grows."""
    return join_key(workload.namespace, workload.slice_name)


def job_of(workload: AnyWorkload) -> Json:
    """As its user names it. A copy has no job yet when it preempts, so its manager says."""
    kind, _, name = workload.annotations.get(names.JOB_ANNOTATION, "").partition("/")
    if not (workload.is_copy and name):
        owner = workload.controller or workload.reference
        is_group = workload.owner_uid == GROUP_UID and POD.describes(owner)
        kind, name = owner["kind"], workload.name if is_group else owner["name"]
    return {"kind": kind, "namespace": workload.namespace, "name": name}


def summary(attempt: Json) -> str:
    """One line on an attempt that has ended, without any text from its containers."""
    where = f' on worker "{attempt["cluster"]}"' if "cluster" in attempt else ""
    reason, message = attempt["reason"], attempt.get("message", "")
    causes = [reason, message] if not message.startswith(reason) else [message]
    if failure := attempt.get("failure"):
        causes = [*(causes[:1] if reason == FAILED else causes), failure_text(failure)]
    return f"Attempt {attempt['number']}{where} ended: {'. '.join(filter(None, causes))}"


def failure_text(failure: Json) -> str:
    pod = f'pod "{failure["pod"]}"'
    if "exitCode" not in failure:
        return f"The {pod} failed ({failure['reason']})"
    return (
        f'Container "{failure["container"]}" of {pod} exited with code {failure["exitCode"]} '
        f"({failure['reason']})"
    )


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
        short["failure"] = {k: v for k, v in failure.items() if k not in (SEALED, "message")}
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
