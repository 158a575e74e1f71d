"""One cluster as it will be when some of its Workloads have ended."""

import heapq
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from fleetqueue.nodes import packing
from fleetqueue.nodes.allocation import PodShape
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.model import Resources
from fleetqueue.queues.quota_tree import QuotaTree
from fleetqueue.scheduler.backfill.options import Need
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.topology.placer import Placer
from fleetqueue.scheduler.workers import WorkerInfos
from fleetqueue.workload.info import Rank, Usage, WorkloadInfo

# A job that is still there this long after its limit is not being stopped.
OVERDUE_SECONDS = 60.0


class Holder(NamedTuple):
    end: float
    key: str
    queue: str
    usage: Usage
    placed: Sequence[tuple[str, Resources]] = ()
    """What it takes of each node."""
    unbound: Mapping[PodShape, int] = {}


def has_domain(group: PodGroup) -> bool:
    """True if it matters which of the nodes with room it gets."""
    request = group.topology and group.topology.request
    return bool(request and (request.required or request.slices))


def rank_of(info: WorkloadInfo) -> Rank:
    return info.rank


def pods_of(groups: Iterable[PodGroup]) -> dict[PodShape, int]:
    pods: dict[PodShape, int] = {}
    for group in groups:
        pods[group.shape] = pods.get(group.shape, 0) + group.size
    return pods


class Projection(ABC):
    def __init__(self, quota: QuotaTree, placer: Placer | None, unbound: packing.Pods) -> None:
        self.quota, self.placer, self.unbound = quota, placer, Counter(unbound)
        self.is_exact = True
        """False if the nodes of some pods are a guess."""
        self.protected: Mapping[str, float] = {}
        """Until when each holder cannot be preempted."""
        self._guessed: dict[str, Mapping[PodShape, int]] = {}
        """The pods that are counted on some node of a domain, and may get another."""
        self._rooms: dict[PodShape, tuple[int, dict[str, int]]] = {}
        self._released: dict[str, Holder] = {}

    @abstractmethod
    def holder(self, key: str) -> Holder | None: ...

    @abstractmethod
    def ends(self) -> Iterable[tuple[float, str]]:
        """Of the holders that have a limit, the soonest first."""

    @abstractmethod
    def lowest_first(self, queue: str) -> Iterable[WorkloadInfo]:
        """The queue's holders that could be preempted."""

    @abstractmethod
    def running_since(self, holder: WorkloadInfo) -> float:
        """From when a minimum run time counts, for one of `lowest_first`."""

    @abstractmethod
    def admitted(self) -> Iterable[tuple[float, Rank]]:
        """When each holder got its quota, but for those that may never leave."""

    def fits(self, need: Need) -> bool:
        return self.quota[need.queue].fits(need.usage) and self.has_nodes_for(need.checked)

    def has_nodes_for(self, groups: Sequence[PodGroup]) -> bool:
        if not (groups and self.placer):
            return True
        nodes = self.placer.cache.now
        if len(groups) == 1 and not any(self.unbound.values()) and self.is_plain(groups[0]):
            return nodes.fit(groups[0].shape).slots >= groups[0].size
        all_pinned = not any(self.unbound.values()) and all(group.topology for group in groups)
        has_room = all_pinned or packing.fits(nodes, pods_of(groups), self.unbound)
        return has_room and self.placer.fits(nodes, groups)

    def is_plain(self, group: PodGroup) -> bool:
        """True if its pods can have any node with room, which needs no look at the domains."""
        if not (group.topology and self.placer):
            return True
        in_domains, nodes = self.placer.layout(group).paths, self.placer.cache.inventory.nodes
        return len(in_domains) == len(nodes) and not has_domain(group)

    def unsettled(self) -> Counter[PodShape]:
        """The pods that may yet go to any node."""
        guessed = (pods for key, pods in self._guessed.items() if key not in self._released)
        return sum(map(Counter, guessed), +self.unbound)

    def charge(self, holder: Holder, sign: int = 1) -> None:
        self.quota[holder.queue].charge(holder.usage, sign)
        if self.placer:
            for node, requests in holder.placed:
                self.placer.cache.now.charge(node, requests, sign)
        for shape, count in holder.unbound.items():
            self.unbound[shape] += sign * count

    @contextmanager
    def dry_run(self, reserved: Sequence[Holder]) -> Iterator[Iterator[Holder]]:
        """With these holders added. Gives all that have a limit, to `release` in that order."""
        for holder in reserved:
            self.charge(holder)
        ending = filter(None, (self.holder(key) for _, key in self.ends()))
        limited = sorted(holder for holder in reserved if holder.end < math.inf)
        try:
            yield heapq.merge(ending, limited) if limited else ending
        finally:
            while self._released:
                self.charge(self._released.popitem()[1])
            for holder in reserved:
                self.charge(holder, -1)

    def release(self, holder: Holder | None) -> bool:
        """Until the dry run ends. False if that changes nothing."""
        if not holder or holder.key in self._released:
            return False
        self._released[holder.key] = holder
        self.charge(holder, -1)
        return True

    def room(self, shape: PodShape) -> Mapping[str, int]:
        """The nodes that have room for such pods, and for how many. It follows their changes."""
        assert self.placer
        nodes = self.placer.cache.now
        fit, (version, room) = nodes.fit(shape), self._rooms.get(shape, (None, {}))
        changed = None if version is None else nodes.changed_since(version)
        for name in fit.nodes if changed is None else changed & fit.nodes.keys():
            if slots := nodes.free(name).slots(fit.needs):
                room[name] = slots
            else:
                room.pop(name, None)
        self._rooms[shape] = nodes.version, room
        return room


class Live(Projection):
    """Works on the scheduler's own state, so it holds only until that changes."""

    def __init__(
        self,
        state: ClusterState,
        local: ClusterState,
        workloads: Mapping[str, WorkloadInfo],
        workers: WorkerInfos,
        now: float,
    ) -> None:
        nodes = state.nodes
        super().__init__(state.quota, *((nodes.placer, nodes.unbound) if nodes else (None, {})))
        self.protected = state.protected.until
        self.is_exact = not (nodes and nodes.has_guesses)
        if nodes:
            pinned = nodes.reservations
            self._guessed = {key: pods_of(pinned.groups(key)) for key in pinned.guessed()}
        self._state, self._local, self._now = state, local, now
        self._workloads, self._workers = workloads, workers
        self._holders: dict[str, Holder | None] = {}

    def holder(self, key: str) -> Holder | None:
        if key not in self._holders:
            charge, nodes = self._state.counted(key), self._state.nodes
            on_nodes = nodes.footprint(key) if nodes else ((), {})
            self._holders[key] = charge and Holder(self._end_of(key), key, *charge, *on_nodes)
        return self._holders[key]

    def ends(self) -> Iterator[tuple[float, str]]:
        others = sorted((end, key) for key, end in self._unsorted.items())
        listed = (
            (self._end_of(key), key) for _, key in self._state.ends if key not in self._unsorted
        )
        return heapq.merge(
            *((each for each in some if each[0] < math.inf) for some in (listed, others))
        )

    def lowest_first(self, queue: str) -> Iterable[WorkloadInfo]:
        assumed = self._state.assumed.items()
        granted = [
            self._workloads[key]
            for key, each in assumed
            if each.firm and each.queue == queue
            if key in self._workloads and key not in self._state.holders
        ]
        granted.sort(key=rank_of, reverse=True)
        return heapq.merge(self._state.lowest_first(queue), granted, key=rank_of, reverse=True)

    def running_since(self, holder: WorkloadInfo) -> float:
        held = holder.reservation
        if held and held.stopping:
            return -math.inf
        return held.admitted_at if held and held.admitted else self._now

    def admitted(self) -> Iterator[tuple[float, Rank]]:
        for info in self._state.holders.values():
            if info.reservation and not (info.serves or self._is_out_of_reach(info)):
                yield info.reservation.since, info.rank
        for key, each in self._state.assumed.items():
            if each.firm and not (key in self._workloads and self._workloads[key].serves):
                yield self._now, each.rank

    @cached_property
    def _unsorted(self) -> dict[str, float]:
        """The ends that the cluster's own list lacks, or has wrong."""
        state, infos = self._state, self._workloads
        keys = [key for key in state.assumed if key in infos and infos[key].limit < math.inf]
        if state is not self._local:
            keys += filter(self._has_less_time, state.holders)
        return {key: self._end_of(key) for key in (*keys, *state.unadmitted)}

    def _has_less_time(self, key: str) -> bool:
        """Than its copy says. Only the manager knows what its earlier attempts have used."""
        ours = self._local.holders.get(key)
        if ours is None or ours.limit >= self._state.holders[key].limit or not ours.winner:
            return False
        return self._workers[ours.winner].cluster is self._state

    def _end_of(self, key: str) -> float:
        if (info := self._state.holders.get(key)) is None:
            assumed, info = self._state.assumed[key], self._workloads.get(key)
            queue = self._state.queue_config.cluster_queues.get(assumed.queue)
            checks = [rule.name for rule in queue.spec.checks] if queue else ()
            # One that waits for victims or for pods to be bound starts soon; one in a worker's
            # own queue may not.
            is_near = assumed.firm or not assumed.starving_in
            starts = is_near and all(map(self._local.queue_config.is_multikueue, checks))
            return self._now + info.limit if info and starts else math.inf
        end = self._enforced_end(info)
        if self._state is not self._local and self._has_less_time(key):
            end = min(end, self._enforced_end(self._local.holders[key]))
        return end

    def _is_out_of_reach(self, info: WorkloadInfo) -> bool:
        is_lost = info.winner and self._workers[info.winner].status.connected is False
        return bool(is_lost or (info.reservation and info.reservation.stuck))

    def _enforced_end(self, info: WorkloadInfo) -> float:
        reservation = info.reservation
        assert reservation
        if self._is_out_of_reach(info):
            return math.inf
        if not reservation.admitted:
            starts = all(map(self._local.queue_config.is_multikueue, reservation.unready_checks))
            is_late = self._now > reservation.since + OVERDUE_SECONDS
            return self._now + info.limit if starts and not is_late else math.inf
        return max(info.end, self._now) if self._now < info.end + OVERDUE_SECONDS else math.inf
