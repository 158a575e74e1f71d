"""Finding room in one ClusterQueue: which flavors, how many pods, and at whose cost."""

import bisect
from functools import cache

from fleetqueue.scheduler.cache import Demand, Site
from fleetqueue.scheduler.choices import Choice
from fleetqueue.scheduler.flavor_assigner import Fit, Misfit
from fleetqueue.scheduler.preemption import search
from fleetqueue.scheduler.preemption.search import Elsewhere, Preemption


def find(
    site: Site, demand: Demand, now: float, elsewhere: Elsewhere | None = None
) -> Preemption | Misfit:
    """For all its pods, even by preemption; failing that, for as many as will do."""
    whole = _for_all(site, demand, now, elsewhere)
    if not demand.slack or isinstance(whole, Preemption):
        return whole

    @cache
    def without(pods: int) -> Preemption | Misfit:
        return _for_all(site, demand.without(pods), now, elsewhere)

    if isinstance(least := without(demand.slack), Misfit):
        return least

    def is_enough(pods: int) -> bool:
        return isinstance(without(pods), Preemption)

    return without(bisect.bisect_left(range(demand.slack), True, 1, key=is_enough))


def _for_all(
    site: Site, demand: Demand, now: float, elsewhere: Elsewhere | None
) -> Preemption | Misfit:
    fit, queue = site.assign(demand), site.queue_config.cluster_queues[demand.queue]
    if not queue.may_preempt:
        return Preemption(fit, ()) if isinstance(fit, Fit) else fit
    rules = queue.spec.flavor_fungibility
    hasty = rules.when_can_preempt == "MayStopSearch"
    avoids_borrowing = rules.when_can_borrow == "TryNextFlavor"
    owns_first = avoids_borrowing and not hasty and rules.preference == "PreemptionOverBorrowing"
    if isinstance(fit, Fit) and not (hasty or (owns_first and fit.borrows)):
        return Preemption(fit, ())

    choices, found = site.choices(demand), []

    def room_in(choice: Choice) -> Preemption | None:
        if choices.queue.fits(choice.usage):
            return Preemption(Fit.of(choice, choices.queue), ())
        return search.search(site, demand, choice, now, elsewhere)

    for room in filter(None, map(room_in, choices.possible)):
        if (hasty or not room.victims) and not (avoids_borrowing and room.fit.borrows):
            return room
        found.append(room)

    def price(room: Preemption) -> tuple[bool, bool, int, search.Cost]:
        cost = search.cost(room.victims, now)
        # Victims that are already going come first, or a second look would evict others as well.
        if owns_first:
            return bool(room.fit.borrows), bool(cost.victims), room.fit.borrows, cost
        return bool(room.victims), bool(cost.victims), room.fit.borrows, cost

    if found:
        return min(found, key=price)
    return Preemption(fit, ()) if isinstance(fit, Fit) else fit
