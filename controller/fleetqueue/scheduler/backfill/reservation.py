"""A reservation: when and where the first waiting job of a queue will fit, and who may pass it.

Nothing is stored. A job that passes it leaves it fitting at the same time, so working it out again,
as after a restart, gives no later start.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from fleetqueue.scheduler.backfill.kept import Kept
from fleetqueue.scheduler.backfill.options import LOCAL, Contender, Need, Option
from fleetqueue.scheduler.backfill.projection import OVERDUE_SECONDS, Holder, Projection, pods_of
from fleetqueue.scheduler.preemption.candidates import outranks
from fleetqueue.workload.info import WorkloadInfo

# So many reservations bind the jobs of every queue. A further one binds only those of its own.
MAX_SHARED = 8
# From a decision to the admission, at which a job's limit begins to run.
DISPATCH_SECONDS = 10.0
# Without limits nothing is kept for a job that has waited less, as under Kueue's BestEffortFIFO.
PATIENCE_SECONDS = 300.0

Clusters = Callable[[str], Projection]


class Reservation:
    def __init__(
        self,
        head: Contender,
        options: Sequence[Option],
        start: float,
        clusters: Clusters,
        earlier: Sequence["Reservation"],
    ) -> None:
        self.head, self.options = head, options
        self.start = start
        """When it fits if every job runs to its limit; infinity if it waits for one with none."""
        self._clusters, self._earlier = clusters, earlier
        self._kept: dict[int, Kept] = {}
        self._nearest: tuple[float, Sequence[Option]] | None = None

    @cached_property
    def victims(self) -> list[WorkloadInfo]:
        victims = _victims(self.head, self._clusters)
        protected = _protected(self.head, victims, self._clusters, self.start)
        return [victim for victim in victims if victim.key not in protected]

    @property
    def borrows(self) -> bool:
        """True if it will need more than its queue's own quota."""
        return self.kept(self.options[0].needs[0]).borrows

    @property
    def promised(self) -> float:
        """The latest start, which includes the time that its victims take to stop."""
        return self.start + max((victim.stop_seconds for victim in self.victims), default=0)

    @property
    def end(self) -> float:
        return self.promised + self.head.limit

    def lets_pass(self, info: WorkloadInfo, queue: str, limit: float, now: float) -> bool:
        """True if a later job may take what is kept, because it will have left by then."""
        return limit <= self.window(now) or (
            self.preempts_in_time(now) and self.may_preempt(info, queue)
        )

    def window(self, now: float) -> float:
        """The longest limit with which a job passes."""
        if self.start < math.inf:
            return self.start - now - DISPATCH_SECONDS
        # Its wait is at most doubled.
        return -math.inf if self.head.is_strict else now - self.head.info.rank.queued_at

    def next_change(self, limit: float, now: float) -> float:
        """When a job with this limit is worth another try, even if nothing happens."""
        if self.start < math.inf:
            return self.start + OVERDUE_SECONDS
        passes_at = self.head.info.rank.queued_at + limit
        return passes_at if passes_at > now and not self.head.is_strict else math.inf

    def preempts_in_time(self, now: float) -> bool:
        """False if a job that starts now would still be within its minimum run time."""
        return not self.head.min_run_time or self.head.min_run_time <= self.window(now)

    def may_preempt(self, info: WorkloadInfo, queue: str) -> bool:
        head = self.head
        return queue == head.queue and outranks(head.info.rank, info.rank, head.preempts)

    def in_cluster(self, name: str, queue: str, now: float) -> Iterator[Kept]:
        """What it keeps there from the jobs of this queue."""
        options = self.options
        if self.start == math.inf and queue != self.head.queue:
            options = self._kept_from_others(now)
            if name != LOCAL:  # no worker is of use to it until it has its own quota
                options = [option for option in options if self.kept(option.needs[0]).has_quota]
        needs = {id(n): n for option in options for n in option.needs if n.cluster == name}
        return map(self.kept, needs.values())

    def kept(self, need: Need) -> Kept:
        if id(need) not in self._kept:
            self._kept[id(need)] = Kept(
                self._clusters(need.cluster),
                need,
                self.start,
                (victim.key for victim in self.victims),
                _as_holders(self._earlier, need.cluster),
            )
        return self._kept[id(need)]

    def outdate(self) -> None:
        """Another job has started, and will still be there."""
        self._kept.clear()
        vars(self).pop("victims", None)

    def _kept_from_others(self, now: float) -> Sequence[Option]:
        """A queue is strict only towards its own jobs."""
        if not self.head.is_strict:
            return self.options
        if self._nearest is None or self._nearest[0] != now:
            head = self.head._replace(is_strict=False)
            self._nearest = now, nearest(head, self._clusters, self._earlier, now)
        return self._nearest[1]


def first_to_pass(
    jobs: Sequence[WorkloadInfo], queue: str, ahead: Sequence[Reservation], now: float
) -> WorkloadInfo | None:
    """Of jobs in their order, the first that all these reservations let pass."""
    for each in ahead:
        window = each.window(now)
        if jobs and each.preempts_in_time(now) and each.may_preempt(jobs[-1], queue):
            jobs = [info for info in jobs if info.limit <= window or each.may_preempt(info, queue)]
        else:
            jobs = [info for info in jobs if info.limit <= window]
    return next(iter(jobs), None)


def soonest(
    head: Contender, clusters: Clusters, earlier: Sequence[Reservation], now: float
) -> Reservation | None:
    """None if the jobs that have a limit do not free enough."""
    victims, times = _victims(head, clusters), dict[int, float]()
    best, start = None, math.inf
    protected = _protected(head, victims, clusters, now)
    for option in head.options:
        latest = now
        for need in option.needs:
            if latest < start and id(need) not in times:
                times[id(need)] = _time_to_fit(need, clusters, earlier, victims, protected, start)
            latest = max(latest, times.get(id(need), math.inf))
        if latest < start:
            best, start = option, latest
    return best and Reservation(head, [best], start, clusters, earlier)


def nearest(
    head: Contender, clusters: Clusters, earlier: Sequence[Reservation], now: float
) -> Sequence[Option]:
    """For a job that waits for some without a limit: where capacity is to be kept for it.

    That is nowhere until the jobs that have passed it are all that is in its way.
    """
    if head.is_strict:
        return head.options
    if now < head.info.rank.queued_at + PATIENCE_SECONDS:
        return ()
    victims, counts = _victims(head, clusters), dict[int, float]()
    for need in (need for option in head.options for need in option.needs):
        if id(need) not in counts:
            counts[id(need)] = _passers_in_the_way(head, need, clusters, earlier, victims)

    def distance(option: Option) -> tuple[float, float]:
        return max(each := [counts[id(need)] for need in option.needs]), sum(each)

    best = min(head.options, key=distance, default=None)
    return [best] if best and 0 < distance(best)[0] < math.inf else ()


def _victims(head: Contender, clusters: Clusters) -> list[WorkloadInfo]:
    holders = () if head.preempts == "Never" else clusters(LOCAL).lowest_first(head.queue)
    rank, policy = head.info.rank, head.preempts
    return list(itertools.takewhile(lambda holder: outranks(rank, holder.rank, policy), holders))


def _protected(
    head: Contender, victims: Sequence[WorkloadInfo], clusters: Clusters, time: float
) -> dict[str, float]:
    """The victims whose minimum run time is not up at this time, and when it will be."""
    names = {need.cluster for option in head.options for need in option.needs} if victims else ()
    known = [clusters(name).protected for name in names if clusters(name).protected]
    found, local = {}, clusters(LOCAL)
    for victim in victims if known or head.min_run_time else ():
        until = local.running_since(victim) + head.min_run_time if head.min_run_time else -math.inf
        if (until := max([until, *(each.get(victim.key, until) for each in known)])) > time:
            found[victim.key] = until
    return found


def _as_holders(reservations: Iterable[Reservation], cluster: str) -> list[Holder]:
    """They count from now on, so that a later reservation needs nothing of theirs."""
    return [
        Holder(
            each.end,
            each.head.info.key,
            need.queue,
            need.usage,
            unbound=pods_of(need.groups),
        )
        for each in reservations
        if each.start < math.inf
        for need in each.options[0].needs
        if need.cluster == cluster
    ]


def _time_to_fit(
    need: Need,
    clusters: Clusters,
    earlier: Sequence[Reservation],
    victims: Sequence[WorkloadInfo],
    protected: Mapping[str, float],
    before: float,
) -> float:
    cluster = clusters(need.cluster)
    with cluster.dry_run(_as_holders(earlier, need.cluster)) as ending:
        later = []
        for holder in (cluster.holder(victim.key) for victim in victims):
            if holder and holder.key in protected:
                later.append(holder._replace(end=protected[holder.key]))
            else:
                cluster.release(holder)
        if later:
            ending = heapq.merge(ending, sorted(later), key=lambda holder: holder.end)
        time = -math.inf
        while not cluster.fits(need):
            if (holder := next(ending, None)) is None or holder.end >= before:
                return math.inf
            cluster.release(holder)
            time = holder.end
        return time


def _passers_in_the_way(
    head: Contender,
    need: Need,
    clusters: Clusters,
    earlier: Sequence[Reservation],
    victims: Sequence[WorkloadInfo],
) -> float:
    """How many must end, the oldest first. Infinity if an earlier job is in its way too."""
    cluster, ours = clusters(need.cluster), head.info.rank
    passers = sorted(
        (since, rank)
        for since, rank in cluster.admitted()
        if rank > ours and (since > ours.queued_at or rank[1:3] > ours[1:3])
    )
    with cluster.dry_run(_as_holders(earlier, need.cluster)) as ending:
        for holder in (*ending, *(cluster.holder(victim.key) for victim in victims)):
            cluster.release(holder)
        for count, (_, rank) in enumerate(passers):
            if cluster.fits(need):
                return count
            cluster.release(cluster.holder(rank.key))
        return len(passers) if cluster.fits(need) else math.inf
