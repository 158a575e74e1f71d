"""The state machine, for all the members of one kind at once.

    Idle --asks--> (waiting) --takes a slot--> Draining --is empty--> DrainComplete
      ^                |                           |                         |
      +----------------+-------asks for Idle-------+-------------------------+

The budget spans many objects, and Kubernetes guards a write to one only. So a slot is first
taken in a single ConfigMap, for one version of the member; the member starts by a write
guarded by that version. A slot counts against the budget until its member is seen in service
at a later version, when that write can no longer land. Whoever decides from a stale cache, or has
lost the Lease without knowing, therefore finds the slot taken or has its write refused.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetqueue.api.actions import WakeAt
from fleetqueue.api.times import format_time
from fleetqueue.drain.members import Answer, Member
from fleetqueue.drain.occupants import EvictPod, EvictWorkload, Occupant
from fleetqueue.drain.pools import Pool

# Time for a placement that was decided just before the cordon to show up.
SETTLE = 1.0
# This long after the grace period, whatever is left is reported as blocking.
OVERDUE_AFTER = 60.0
# Only the front of a line is told who holds the slots, or each turn would rewrite every member.
FRONT_OF_LINE = 10
MAX_NAMED = 3
_TICK = 1e-5


class Slot(NamedTuple):
    uid: str
    version: int


@dataclass(frozen=True)
class Snapshot:
    pools: Sequence[Pool]
    slots: Mapping[str, Slot] = field(default_factory=dict)
    """By member. One whose member is not in `pools` must be known to be for a deleted member."""
    occupants: Mapping[str, Sequence[Occupant]] = field(default_factory=dict)
    """Of every member that is Draining."""


@dataclass(frozen=True)
class RecordSlots:
    """Replace the stored slots, if they are still those that were seen."""

    slots: Mapping[str, Slot]


@dataclass(frozen=True)
class Alert:
    """Something that a person may have to see to. It is repeated for as long as it is true."""

    member: str
    reason: str
    message: str


Step = RecordSlots | Answer | Alert | EvictWorkload | EvictPod | WakeAt


def decide(snapshot: Snapshot, now: float) -> list[Step]:
    """The steps are independent: any may fail, or land late, without harm to the others."""
    members = {name: m for pool in snapshot.pools for name, m in pool.members.items()}
    slots = {name: slot for name, slot in snapshot.slots.items() if _holds(slot, members.get(name))}
    steps: list[Step] = []
    waiting = []
    for member in members.values():
        if member.fault:
            steps.append(Alert(member.name, "UnknownDrainRequest", member.fault))
        if member.stage == "Waiting" and member.name not in slots:
            waiting.append(member)
        else:
            steps += _advance(member, snapshot, now)
    granted, queueing = _serve(waiting, snapshot.pools, slots, now)
    steps += queueing
    if slots | granted != snapshot.slots:
        steps.append(RecordSlots(slots | granted))
    return [step for step in steps if not isinstance(step, Answer) or step.is_news]


def _holds(slot: Slot, member: Member | None) -> bool:
    if member is None or member.uid != slot.uid:
        return False
    return member.unavailable or member.version <= slot.version


def _advance(member: Member, snapshot: Snapshot, now: float) -> Iterable[Step]:
    if member.asks_for_idle:
        return [Answer(member, "Idle")] if member.request or member.state else []
    if not member.unavailable:
        has_slot = snapshot.slots.get(member.name) == (member.uid, member.version)
        return [Answer(member, "Draining", now)] if has_slot else []
    if member.schedulable or member.since is None:
        return [Answer(member, "Draining", now)]  # someone lifted the cordon; pods may have come
    if member.state == "DrainComplete":
        return []  # and it stays so while the maintenance makes it unreachable
    grace = max(pool.grace_period for pool in snapshot.pools if member.name in pool.members)
    return _empty(member, member.since, grace, snapshot.occupants[member.name], now)


def _empty(
    member: Member, since: float, grace: float, occupants: Sequence[Occupant], now: float
) -> Iterator[Step]:
    if not occupants:
        settled = now >= since + SETTLE
        yield Answer(member, "DrainComplete", now) if settled else WakeAt(since + SETTLE)
        return
    deadline = since + grace
    jobs = [o for o in occupants if isinstance(o.eviction, EvictWorkload)]
    if jobs and now < deadline:
        # Other pods stay that long too, as the jobs may depend on them.
        message = f"Jobs may finish until {format_time(deadline)}: {_describe(jobs)}"
        yield from (Answer(member, "Draining", since, message), WakeAt(deadline))
        return
    yield from dict.fromkeys(o.eviction for o in occupants if o.eviction)
    yield Answer(member, "Draining", since, _describe(occupants))
    overdue = now >= deadline + OVERDUE_AFTER
    if blocking := [o for o in occupants if o.stuck or overdue]:
        yield Alert(member.name, "DrainBlocked", _describe(blocking))
    if not overdue:
        yield WakeAt(deadline + OVERDUE_AFTER)


def _serve(
    waiting: Sequence[Member], pools: Sequence[Pool], slots: Mapping[str, Slot], now: float
) -> tuple[dict[str, Slot], list[Step]]:
    """Hand out the free slots, oldest request first, and tell the rest why they wait."""
    holders = {
        pool.name: [name for name, m in pool.members.items() if m.unavailable or name in slots]
        for pool in pools
    }
    passed_over = dict.fromkeys(holders, 0)
    granted: dict[str, Slot] = {}
    steps: list[Step] = []
    for since, member in _in_order(waiting, now):
        pool, *others = (pool for pool in pools if member.name in pool.members)
        if others:
            listed = _some([f'"{each.name}"' for each in (pool, *others)], ", ")
            reason = "DrainPoolConflict"
            message = f"It is in more than one DrainPool ({listed}); change the selectors or labels"
        elif len(holders[pool.name]) >= pool.budget:
            reason = "DrainWaiting"
            message = _why_full(pool, holders[pool.name], passed_over[pool.name])
            passed_over[pool.name] += 1
        else:
            holders[pool.name].append(member.name)
            if member.since is None:
                steps.append(Answer(member, "Idle", since))  # its place first, in case it loses
            else:
                granted[member.name] = Slot(member.uid, member.version)
            continue
        steps += Answer(member, "Idle", since, message), Alert(member.name, reason, message)
    return granted, steps


def _in_order(waiting: Sequence[Member], now: float) -> list[tuple[float, Member]]:
    """New requests go last whatever the clock says, in the order that they were written."""
    placed = [(member.since, member) for member in waiting if member.since is not None]
    line, last = list(placed), max([now, *(since for since, _ in placed)])
    for member in sorted(waiting, key=lambda m: (m.asked_in, m.version)):
        if member.since is None:
            # The write of its place may have met a conflict, while those of later requests landed.
            later = [since for since, other in placed if other.asked_in > member.asked_in]
            last += _TICK
            line.append((min(later) - _TICK if later else last, member))
    return sorted(line, key=lambda entry: (entry[0], entry[1].asked_in, entry[1].version))


def _why_full(pool: Pool, holders: Sequence[str], ahead: int) -> str:
    if pool.paused:
        return f"{pool} is paused; raise its maxUnavailable to resume"
    if ahead >= FRONT_OF_LINE:
        return f"Waiting for a slot in {pool}, behind {FRONT_OF_LINE} or more older requests"
    held = _some([f'"{name}"' for name in sorted(holders)], ", ")
    return f"Waiting for a slot in {pool}, which allows {pool.budget} at a time: held by {held}"


def _describe(occupants: Sequence[Occupant]) -> str:
    ranked = sorted({(not o.stuck, o.description) for o in occupants})
    return _some([description for _, description in ranked], "; ")


def _some(items: Sequence[str], separator: str) -> str:
    hidden = len(items) - MAX_NAMED
    return separator.join([*items[:MAX_NAMED], *([f"and {hidden} more"] if hidden > 0 else [])])
