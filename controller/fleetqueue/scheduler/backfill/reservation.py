"""A reservation: when and where the first waiting job of a queue will fit, and who may pass it.

Nothing is stored. A job that passes it leaves it fitting at the same time, so working it out again,
as after a restart, gives no later start.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from fleetqueue.scheduler.backfill import owners, passers
from fleetqueue.scheduler.backfill.kept import Kept
from fleetqueue.scheduler.backfill.options import LOCAL, Contender, Need, Option
from fleetqueue.scheduler.backfill.projection import OVERDUE_SECONDS, Holder, Projection, pods_of
from fleetqueue.scheduler.preemption.candidates import outranks
from fleetqueue.workload.info import WorkloadInfo

# So many reservations bind the jobs of every queue. A further one binds only those of its own.
MAX_SHARED = 8
# From a decision to the admission, at which a job's limit begins to run.
DISPATCH_SECONDS = 10.0
# A promise allows this long for victims to stop, so no job that needs longer may pass as one.
VICTIM_STOP_SECONDS = 305.0

Clusters = Callable[[str], Projection]


class Nearest(NamedTuple):
    """Where capacity is kept for a job whose start is unknown."""

    options: Sequence[Option] = ()
    awaited: Sequence[str] = ()
    """The jobs that have passed it, and after whose end it fits."""
    until: float = math.inf
    """When the first of them is no longer counted on to end."""


class Reservation:
    def __init__(
        self,
        head: Contender,
        options: Sequence[Option],
        start: float,
        clusters: Clusters,
        earlier: Sequence["Reservation"],
        nearest: Nearest | None = None,
    ) -> None:
        self.head, self.options = head, options
        self.start = start
        """When it fits if every job runs to its limit; infinity if it waits for one with none."""
        self.awaits_victims = False
        """True if it will preempt as soon as other jobs have had their minimum run time."""
        self._clusters, self._earlier = clusters, earlier
        self._kept: dict[tuple[int, bool], Kept] = {}
        self._nearest = nearest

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
    def is_sure(self) -> bool:
        """True if it will have its quota whatever the other owners in its cohort take."""
        return self.kept(self.options[0].needs[0]).is_sure

    @cached_property
    def fallback(self) -> "Reservation | None":
        """A later start that is sure. It may have been promised before this one opened."""
        quota = self._clusters(LOCAL).quota
        needs = (option.needs[0] for option in self.head.options if self.start < math.inf)
        if not any(owners.could_be_sure(quota, need) for need in needs) or self.is_sure:
            return None
        return soonest(self.head, self._clusters, self._earlier, self.start, surely=True)

    @property
    def end(self) -> float:
        return self.start + self._victims_stop_in + self.head.limit

    @property
    def promised(self) -> float:
        """The latest start. Its victims must stop first, and more may yet be let in."""
        more = 0 if self.head.preempts == "Never" else VICTIM_STOP_SECONDS
        return self.start + max(self._victims_stop_in, more)

    @property
    def _victims_stop_in(self) -> float:
        return max((victim.stop_seconds for victim in self.victims), default=0)

    def lets_pass(self, info: WorkloadInfo, queue: str, limit: float, now: float) -> bool:
        """True if a later job may take what is kept, because it will have left by then."""
        return limit <= self.window(now) or (
            self.preempts_in_time(now)
            and self.may_preempt(info, queue)
            and self._can_wait_for(info)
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
        passes_at = passes_at if passes_at > now and not self.head.is_strict else math.inf
        return min(passes_at, self._nearest.until) if self._nearest else passes_at

    def preempts_in_time(self, now: float) -> bool:
        """False if a job that starts now would still be within its minimum run time."""
        return not self.head.min_run_time or self.head.min_run_time <= self.window(now)

    def may_preempt(self, info: WorkloadInfo, queue: str) -> bool:
        head = self.head
        return queue == head.queue and outranks(head.info.rank, info.rank, head.preempts)

    def in_cluster(self, name: str, queue: str, now: float) -> Iterator[tuple[Kept, Kept | None]]:
        """What it keeps there from the jobs of this queue: of the quota, and of the nodes."""
        if self.start < math.inf or queue == self.head.queue:
            for kept in map(self.kept, _needs_in(name, self.options)):
                yield kept, kept
            return
        if self.awaits_victims and name == LOCAL:
            for kept in map(self.kept, _needs_in(name, self.options)):
                yield kept, None
        if self._nearest is None:  # a queue is strict only towards its own jobs
            head = self.head._replace(is_strict=False)
            self._nearest = nearest(head, self._clusters, self._earlier, now)
        options = self._nearest.options
        if name != LOCAL:  # no worker is of use to it until it has its own quota
            options = [option for option in options if self.kept(option.needs[0]).has_quota]
        for need in _needs_in(name, options):
            # Other teams give up only the nodes that it waits for, and only once it lacks no more.
            kept = self.kept(need)
            yield kept, self.kept(need, self._nearest.awaited) if kept.has_quota else None

    def kept(self, need: Need, awaited: Sequence[str] = ()) -> Kept:
        if (key := (id(need), bool(awaited))) not in self._kept:
            self._kept[key] = Kept(
                self._clusters(need.cluster),
                need,
                self.start,
                (*(victim.key for victim in self.victims), *awaited),
                _as_holders(self._earlier, need.cluster),
            )
        return self._kept[key]

    def outdate(self) -> None:
        """Another job has started, and will still be there."""
        self._kept.clear()
        for name in ("victims", "fallback"):
            vars(self).pop(name, None)

    def _can_wait_for(self, victim: WorkloadInfo) -> bool:
        return self.start == math.inf or victim.stop_seconds <= VICTIM_STOP_SECONDS


def first_to_pass(
    jobs: Sequence[WorkloadInfo], queue: str, ahead: Sequence[Reservation], now: float
) -> WorkloadInfo | None:
    """Of jobs in their order, the first that all these reservations let pass."""
    for each in ahead:
        if jobs and each.preempts_in_time(now) and each.may_preempt(jobs[-1], queue):
            jobs = [info for info in jobs if each.lets_pass(info, queue, info.limit, now)]
        else:
            window = each.window(now)
            jobs = [info for info in jobs if info.limit <= window]
    return next(iter(jobs), None)


def soonest(
    head: Contender,
    clusters: Clusters,
    earlier: Sequence[Reservation],
    now: float,
    *,
    surely: bool = False,
) -> Reservation | None:
    """None if the jobs that have a limit do not free enough."""
    victims, times = _victims(head, clusters), dict[int, float]()
    best, start = None, math.inf
    protected = _protected(head, victims, clusters, now)
    for option in head.options:
        latest = now
        for need in option.needs:
            if latest < start and id(need) not in times:
                cluster = clusters(need.cluster)
                with cluster.dry_run(_as_holders(earlier, need.cluster)) as ending:
                    ending = _preempting(cluster, ending, victims, protected)
                    times[id(need)] = _time_to_fit(cluster, need, ending, start, surely=surely)
            latest = max(latest, times.get(id(need), math.inf))
        if latest < start:
            best, start = option, latest
    return best and Reservation(head, [best], start, clusters, earlier)


def nearest(
    head: Contender, clusters: Clusters, earlier: Sequence[Reservation], now: float
) -> Nearest:
    """For a job that waits for some without a limit: where capacity is to be kept for it.

    That is nowhere until the jobs that have passed it are all that is in its way.
    """
    if now < head.info.rank.queued_at + passers.RESERVE_AFTER_SECONDS:
        return Nearest()
    victims = _victims(head, clusters)
    found: dict[int, Mapping[str, float] | None] = {}
    for need in (need for option in head.options for need in option.needs):
        if id(need) not in found:
            cluster = clusters(need.cluster)
            with cluster.dry_run(_as_holders(earlier, need.cluster)) as ending:
                for holder in (*ending, *(cluster.holder(victim.key) for victim in victims)):
                    cluster.release(holder)
                found[id(need)] = passers.in_the_way(cluster, need, head.info.rank, now)

    def distance(option: Option) -> tuple[float, float]:
        in_each = (found[id(need)] for need in option.needs)
        counts = [math.inf if keys is None else len(keys) for keys in in_each]
        return max(counts), sum(counts)

    best = min(head.options, key=distance, default=None)
    if not (best and 0 < distance(best)[0] < math.inf):
        return Nearest()
    awaited = {key: end for need in best.needs for key, end in (found[id(need)] or {}).items()}
    return Nearest([best], list(awaited), min(awaited.values()))


def without_a_start(
    head: Contender,
    clusters: Clusters,
    earlier: Sequence[Reservation],
    find_nearest: Callable[[], Nearest],
) -> Reservation | None:
    """For a job that `soonest` gives none. A strict queue keeps all that it could use."""
    if head.is_strict:
        return (
            Reservation(head, head.options, math.inf, clusters, earlier) if head.options else None
        )
    found = find_nearest()
    if not found.options:
        return None
    return Reservation(head, found.options, math.inf, clusters, earlier, found)


def _needs_in(cluster: str, options: Iterable[Option]) -> Iterable[Need]:
    return {id(n): n for option in options for n in option.needs if n.cluster == cluster}.values()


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


def _preempting(
    cluster: Projection,
    ending: Iterator[Holder],
    victims: Sequence[WorkloadInfo],
    protected: Mapping[str, float],
) -> Iterator[Holder]:
    """Releases the victims. One that is protected is added to those that end, at its time."""
    later = []
    for holder in (cluster.holder(victim.key) for victim in victims):
        if holder and holder.key in protected:
            later.append(holder._replace(end=protected[holder.key]))
        else:
            cluster.release(holder)
    return heapq.merge(ending, sorted(later), key=lambda holder: holder.end) if later else ending


def _time_to_fit(
    cluster: Projection, need: Need, ending: Iterator[Holder], before: float, *, surely: bool
) -> float:
    time, surely = -math.inf, surely and need.cluster == LOCAL
    while not cluster.fits(need) or (surely and not owners.is_sure(cluster.quota, need)):
        if (holder := next(ending, None)) is None or holder.end >= before:
            return math.inf
        cluster.release(holder)
        time = holder.end
    return time
