"""A dry run of one worker for one job: what would have to happen for it to run there?"""

from collections.abc import Sequence
from dataclasses import dataclass

from fleetqueue.api.quantity import format_units
from fleetqueue.scheduler import room
from fleetqueue.scheduler.cache import Demand, Site
from fleetqueue.scheduler.flavor_assigner import Fit, Misfit
from fleetqueue.scheduler.framework import Entrant, Mode, Plan
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.scheduler.preemption.search import Elsewhere, Preemption
from fleetqueue.scheduler.workers import Place, Target
from fleetqueue.workload.model import WorkloadInfo


@dataclass(frozen=True)
class Objection:
    text: str
    """Follows the worker's name."""
    figures: str = ""
    """Follows the text, and changes as jobs come and go."""
    full: bool = False
    """Time alone would cure it."""
    personal: bool = False


def try_worker(
    entrant: Entrant, local: Site, place: Place, target: Target | None, now: float
) -> Plan | Objection:
    """The caller has set aside what the entrant need not count at home."""
    conflicts = [
        other
        for other in place.conflicts(entrant.info)
        if other.reservation or other.rank < entrant.info.rank or local.is_granted(other.key)
    ]
    if kept := [
        other for other in conflicts if not _may_evict(entrant, other, local, place, target)
    ]:
        text = f"has {kept[0].key.partition('/')[2]}, which it must not share a worker with"
        return Objection(text, personal=any(other.avoid for other in kept))
    forced = tuple(
        Victim(other, "InClusterQueue", bool(other.reservation and other.reservation.stopping))
        for other in conflicts
    )
    demand = Demand(target.needs, target.queue, entrant.info.rank) if target else None
    unseen = [*_keys(forced), *(place.site.seen_by(demand) if demand else ())]
    with local.without(_keys(forced)), place.site.without(unseen):
        quota = _quota(entrant, local, place, demand, now)
        if quota is None:
            return Objection("cannot be cleared within the queue's quota")
        fit, for_quota = quota
        with place.site.without(_keys(for_quota)):
            there = room.find(place.site, demand, now) if demand else None
    if isinstance(there, Misfit):
        return _short(there)
    ours, displaced = forced + for_quota, there.victims if there else ()
    if ours and target is None and place.ruled_out.is_on_trial(entrant.info):
        return Objection("has refused it before, so nobody is evicted for another try")
    mode = Mode.EVICT if ours else Mode.DISPLACE if displaced else Mode.START
    return Plan(mode, fit, {place.name: there.fit if there else None}, ours, displaced)


def might_preempt(entrant: Entrant, place: Place, target: Target | None) -> bool:
    if target:
        return place.site.queue_config.cluster_queues[target.queue].may_preempt
    return any(holder.priority < entrant.info.priority for holder in place.site.holders.values())


def _may_evict(
    entrant: Entrant, other: WorkloadInfo, local: Site, place: Place, target: Target | None
) -> bool:
    if other.reservation is None:
        return False
    queues = [local.queue_config.cluster_queues[entrant.queue]]
    queues += [place.site.queue_config.cluster_queues[target.queue]] if target else []
    allowed = any(queue.spec.preemption.within_cluster_queue != "Never" for queue in queues)
    return allowed and (other.reservation.stopping or other.priority < entrant.info.priority)


def _quota(
    entrant: Entrant, local: Site, place: Place, there: Demand | None, now: float
) -> tuple[Fit | None, tuple[Victim, ...]] | None:
    if entrant.info.reservation:
        return None, ()
    # Best are victims whose room the job can use. Failing that, the worker must make the room.
    found = room.find(local, entrant.demand, now)
    if there and isinstance(found, Preemption) and found.victims:
        both = room.find(
            local, entrant.demand, now, Elsewhere(place.site, there, place.residents())
        )
        found = both if isinstance(both, Preemption) else found
    return found if isinstance(found, Preemption) else None


def _short(misfit: Misfit) -> Objection:
    if (short := misfit.shortage) is None:
        return Objection("has no room", full=True)
    needed, free = (format_units(short.resource, units) for units in (short.needed, short.free))
    return Objection(f"needs {needed} {short.resource}", f", {free} free", full=True)


def _keys(chosen: Sequence[Victim]) -> list[str]:
    return [victim.info.key for victim in chosen]
