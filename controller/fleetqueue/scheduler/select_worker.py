"""The admission step for a fleet, with best-fit: quota, a worker and victims in one decision."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from fleetqueue.api.quantity import ratio
from fleetqueue.scheduler import admission, options
from fleetqueue.scheduler.cache import Site
from fleetqueue.scheduler.flavor_assigner import Fit
from fleetqueue.scheduler.framework import Blocked, Entrant, Mode, Plan, Waiting
from fleetqueue.scheduler.options import Objection
from fleetqueue.scheduler.preemption import search
from fleetqueue.scheduler.workers import Place, Target

Strategy = Literal["Pack", "Spread"]

MAX_CAUSES_NAMED = 6
MAX_WORKERS_NAMED = 3


@dataclass(frozen=True)
class _Option:
    place: Place
    target: Target | None
    plan: Plan


def admit(
    entrant: Entrant, local: Site, places: Sequence[Place], strategy: Strategy, now: float
) -> Plan | Blocked:
    reaches = {place: place.reach(entrant.info, entrant.needs, entrant.queue) for place in places}
    objections = {
        p.name: Objection(reach) for p, reach in reaches.items() if isinstance(reach, str)
    }
    eligible = {p: reach for p, reach in reaches.items() if not isinstance(reach, str)}
    undecided = any(place.facts.connected is None for place in places)
    if not eligible:
        return Blocked(None) if undecided else _blocked(entrant, places, objections)

    quota = (
        Plan(Mode.START, None) if entrant.info.reservation else admission.admit(entrant, local, now)
    )
    if isinstance(quota, Blocked):
        return quota
    if (
        not entrant.info.reservation
        and len(local.queue_config.cluster_queues[entrant.queue].spec.checks) > 1
    ):
        return quota  # no room is held, and nobody disturbed on a worker, until the checks pass
    if quota.mode is Mode.HOLD:
        return _hold(entrant, quota.fit, eligible) or quota

    found = []
    with local.without(local.seen_by(entrant.demand)):
        for place, target in eligible.items():
            outcome = options.try_worker(entrant, local, place, target, now)
            if isinstance(outcome, Plan):
                found.append(_Option(place, target, outcome))
            else:
                objections[place.name] = outcome
    found.sort(key=lambda option: _score(entrant, option, strategy), reverse=True)
    if undecided:  # a worker that has yet to answer may have room, so evict nobody and say nothing
        return _choose(entrant, [o for o in found if o.plan.mode is Mode.START], now) or Blocked(
            None
        )
    full = {p: t for p, t in eligible.items() if p.name in objections and objections[p.name].full}
    return (
        _choose(entrant, found, now)
        or (quota.mode is Mode.START and _queue_there(entrant, quota.fit, full))
        or (entrant.overtaken and _hold(entrant, quota.fit, full))
        or _blocked(entrant, places, objections)
    )


def _score(entrant: Entrant, option: _Option, strategy: Strategy) -> tuple[float, ...]:
    place, room = option.place, option.plan.rooms[option.place.name]
    fill = 100 * _fill(place.site, room) if room else 0
    return (
        place.name in entrant.current,
        not place.slow,
        room.pods if room else 0,
        entrant.needs.wishes.prefers(place.facts.member.labels),
        not (room and room.borrows),
        place.facts.member.weight + (fill if strategy == "Pack" else -fill),
    )


def _fill(site: Site, room: Fit) -> float:
    """The share of its scarcest resource that would be in use with the job there."""
    queue, ledger = room.admission["clusterQueue"], site.ledger
    return max(
        (
            min(1 - ratio(ledger.available(queue, slot) - units, ledger.capacity(queue, slot)), 1)
            for slot, units in room.usage.items()
            if units
        ),
        default=0,
    )


def _choose(entrant: Entrant, best_first: Sequence[_Option], now: float) -> Plan | None:
    cost = partial(_cost, now=now)
    fresh = [option for option in best_first if option.place.name not in entrant.shunned]
    starting = [option for option in fresh if option.plan.mode is Mode.START]
    if known := [option for option in starting if option.target]:
        return known[0].plan
    if starting:
        return _race(entrant, starting)
    if fresh:
        return min(fresh, key=cost).plan
    # Every worker with room has let it down once. That is no better than not knowing.
    if not best_first:
        return None
    starting = [option for option in best_first if option.plan.mode is Mode.START]
    plan = _race(entrant, starting) if starting else min(best_first, key=cost).plan
    # Where room is unknown, asking again is worth it only after jobs have come or gone.
    hopeful = (
        o.place.name
        for o in best_first
        if o.target or o.place.turnover != entrant.shunned[o.place.name]
    )
    return replace(plan, passed_over=tuple(name for name in hopeful if name not in plan.rooms))


def _cost(option: _Option, now: float) -> tuple[bool, search.Cost]:
    return option.target is None, search.cost(option.plan.victims + option.plan.displaced, now)


def _race(entrant: Entrant, best_first: Sequence[_Option]) -> Plan:
    """Copies that might preempt go out one at a time, or each worker would evict for the job."""
    safe = [o for o in best_first if not options.might_preempt(entrant, o.place, o.target)]
    rooms = {name: None for option in safe or best_first[:1] for name in option.plan.rooms}
    return replace(best_first[0].plan, rooms=rooms)


def _queue_there(
    entrant: Entrant, fit: Fit | None, full: Mapping[Place, Target | None]
) -> Plan | None:
    contested = {p: t for p, t in full.items() if t and p.has_local_backlog(t.queue)}
    plan = _hold(entrant, fit, contested)
    return replace(plan, mode=Mode.QUEUE_THERE) if plan else None


def _hold(entrant: Entrant, fit: Fit | None, among: Mapping[Place, Target | None]) -> Plan | None:
    """Claim the worker that is nearest to having room, of those that no earlier job waits for."""

    def nearness(place: Place, target: Target) -> tuple[bool, bool, float]:
        ledger, usage = place.site.ledger, target.when_empty.usage
        shares = (ratio(ledger.available(target.queue, s), n) for s, n in usage.items() if n)
        preferred = entrant.needs.wishes.prefers(place.facts.member.labels)
        return place.name in entrant.current, preferred, min(shares, default=1)

    unclaimed = [
        (place, target)
        for place, target in among.items()
        if target and not place.site.has_claim_ahead_of(entrant.info.rank)
    ]
    if not unclaimed:
        return None
    place, target = max(unclaimed, key=lambda pair: nearness(*pair))
    return Plan(Mode.HOLD, fit, {place.name: target.when_empty})


def _blocked(
    entrant: Entrant, places: Sequence[Place], objections: Mapping[str, Objection]
) -> Blocked:
    ordered = {place.name: objections[place.name] for place in places}
    requests = admission.requests_of(entrant.needs)
    return Blocked(
        Waiting("Pending", _explain({n: o.text for n, o in ordered.items()}), requests),
        Waiting("Pending", _explain({n: o.text + o.figures for n, o in ordered.items()}), requests),
        could_fit=any(objection.full for objection in ordered.values()),
        personal=any(objection.personal for objection in ordered.values()),
    )


def _explain(causes: Mapping[str, str]) -> str:
    """Worker by worker for a small fleet; for a large one, by cause, the commonest first."""
    if len(causes) <= MAX_CAUSES_NAMED:
        parts = [f"{name} {cause}" for name, cause in causes.items()]
    else:
        by_cause = defaultdict(list)
        for name, cause in causes.items():
            by_cause[cause].append(name)
        commonest = sorted(by_cause.items(), key=lambda item: -len(item[1]))
        parts = [f"{_some(names)} {cause}" for cause, names in commonest[:MAX_CAUSES_NAMED]]
        if rest := sum(len(names) for _, names in commonest[MAX_CAUSES_NAMED:]):
            parts.append(f"{rest} more for other reasons")
    return f"0/{len(causes)} workers fit: {'; '.join(parts)}"


def _some(names: Sequence[str]) -> str:
    hidden = len(names) - MAX_WORKERS_NAMED
    listed = ", ".join(names[:MAX_WORKERS_NAMED]) + (f" and {hidden} more" if hidden > 0 else "")
    return f"each of {listed}" if len(names) > 1 else listed
