"""A copy of one cluster, in which the forecast starts and ends jobs."""

import bisect
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from fleetqueue.nodes.allocation import PodShape
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.model import Resources
from fleetqueue.queues.quota_tree import QuotaTree
from fleetqueue.scheduler.backfill.options import Need
from fleetqueue.scheduler.backfill.projection import Holder, Live, Projection, pods_of, rank_of
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.topology.placer import Placer
from fleetqueue.workload.info import Rank, WorkloadInfo


class Snapshot(Projection):
    def __init__(self, state: ClusterState, live: Live) -> None:
        quota = QuotaTree()
        quota.reshape(state.queue_config)
        cache, names = _copy(state.nodes.cache) if state.nodes else (None, {})
        super().__init__(quota, Placer(cache) if cache else None, {})
        self.config = state.queue_config
        self.holders: dict[str, Holder] = {}
        self.planned = [each.rank for each in state.assumed.values() if not each.firm]
        """The jobs that have left their queue to wait for victims or pods, and may come back."""
        self._ends = sorted(live.ends())
        self._admitted = {rank.key: (since, rank) for since, rank in live.admitted()}
        self._by_queue: dict[str, list[WorkloadInfo]] = defaultdict(list)
        for name, queue in state.queue_config.cluster_queues.items():
            if queue.may_preempt:
                self._by_queue[name] = list(live.lowest_first(name))[::-1]
        self._ranks = {info.key: info.rank for each in self._by_queue.values() for info in each}
        self.protected = dict(live.protected)
        self._since = {
            i.key: live.running_since(i) for each in self._by_queue.values() for i in each
        }
        for holder in filter(None, map(live.holder, {**state.holders, **state.assumed})):
            quota[holder.queue].charge(holder.usage)
            placed = [
                (each, taken) for node, taken in holder.placed for each in names.get(node, ())
            ]
            for shape, count in holder.unbound.items():
                placed += self._spread(shape, count)
            self.holders[holder.key] = holder._replace(placed=placed, unbound={})

    def holder(self, key: str) -> Holder | None:
        return self.holders.get(key)

    def ends(self) -> Sequence[tuple[float, str]]:
        return self._ends

    def lowest_first(self, queue: str) -> Iterator[WorkloadInfo]:
        return reversed(self._by_queue[queue])

    def running_since(self, holder: WorkloadInfo) -> float:
        return self._since[holder.key]

    def admitted(self) -> Iterator[tuple[float, Rank]]:
        return iter(self._admitted.values())

    def start(self, info: WorkloadInfo, need: Need, now: float, end: float) -> None:
        placed: list[tuple[str, Resources]] = []
        if self.placer:
            nodes, pinned = self.placer.cache.now, [g for g in need.groups if g.topology]
            pinned = [] if all(map(self.is_plain, pinned)) else pinned
            spots = (self.placer.place(nodes, pinned) or {}) if pinned else {}
            for group in pinned:
                for spot in spots.get(group.pod_set, ()):
                    placed.append(self._take(spot.node, group.shape, spot.pods))
            others = pods_of(group for group in need.groups if group.pod_set not in spots)
            for shape in sorted(others, key=lambda shape: nodes.fit(shape).slots):
                packs = any(group.topology for group in need.groups)
                placed += (self._pack if packs else self._spread)(shape, others[shape])
        self.quota[need.queue].charge(need.usage)
        self.holders[info.key] = Holder(end, info.key, need.queue, need.usage, placed)
        if not info.serves:
            self._admitted[info.key] = now, info.rank
        self._ranks[info.key] = info.rank
        self._since[info.key] = now
        bisect.insort(self._by_queue[need.queue], info, key=rank_of)
        if end < math.inf:
            bisect.insort(self._ends, (end, info.key))

    def end(self, key: str) -> None:
        if (holder := self.holders.pop(key, None)) is None:
            return
        self.charge(holder, -1)
        if holder.end < math.inf:
            del self._ends[bisect.bisect_left(self._ends, (holder.end, key))]
        self._admitted.pop(key, None)
        if rank := self._ranks.pop(key, None):
            listed = self._by_queue[holder.queue]
            index = bisect.bisect_left(listed, rank, key=rank_of)
            if index < len(listed) and listed[index].key == key:
                del listed[index]

    def _spread(self, shape: PodShape, count: int) -> list[tuple[str, Resources]]:
        """As kube-scheduler does by default. Pods that find no node wait for an autoscaler."""
        emptiest = [(-slots, name) for name, slots in self.room(shape).items()]
        heapq.heapify(emptiest)
        pods = Counter[str]()
        while emptiest and count:
            negated, name = heapq.heappop(emptiest)
            pods[name], count = pods[name] + 1, count - 1
            if negated < -1:
                heapq.heappush(emptiest, (negated + 1, name))
        return [self._take(name, shape, number) for name, number in pods.items()]

    def _pack(self, shape: PodShape, count: int) -> list[tuple[str, Resources]]:
        """The fullest nodes first, much as pinned pods are placed."""
        room, placed = self.room(shape), []
        for name in heapq.nsmallest(count, room, key=room.__getitem__):
            if pods := min(room[name], count):
                placed.append(self._take(name, shape, pods))
                count -= pods
        return placed

    def _take(self, node: str, shape: PodShape, pods: int) -> tuple[str, Resources]:
        assert self.placer
        requests = {resource: units * pods for resource, units in shape.requests}
        self.placer.cache.now.charge(node, requests)
        return node, requests


def _copy(cache: NodeCache) -> tuple[NodeCache, dict[str, list[str]]]:
    """Each of the alike nodes behind a name of a worker's summary gets a name of its own."""
    copy, names = NodeCache(), {}
    copy.inventory.unknown_labels = cache.inventory.unknown_labels
    for name, node in cache.inventory.nodes.items():
        names[name] = [name, *(f"{name}/{n}" for n in range(1, cache.inventory.counts[name]))]
        for each in names[name]:
            copy.inventory.set(each, node)
            copy.now.charge(each, cache.now.used(name))
            copy.idle.charge(each, cache.idle.used(name))
    return copy, names
