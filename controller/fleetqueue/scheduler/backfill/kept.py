"""What a reservation keeps of one cluster, and whether another Workload could take from that.

kube-scheduler chooses the nodes of most pods. So a Workload is harmless only if the reserved job
still fits wherever its pods may go.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext

from fleetqueue.nodes import packing
from fleetqueue.nodes.allocation import Allocation, Fit, Free, PodShape
from fleetqueue.nodes.model import Resources
from fleetqueue.scheduler.backfill import owners
from fleetqueue.scheduler.backfill.options import LOCAL, Need
from fleetqueue.scheduler.backfill.projection import Holder, Projection, has_domain, pods_of


class Kept:
    def __init__(
        self,
        cluster: Projection,
        need: Need,
        start: float,
        victims: Iterable[str],
        earlier: Sequence[Holder],
    ) -> None:
        """Records the cluster as it will be at `start`, after the `earlier` reservations."""
        self._cluster, self._need = cluster, need
        self._pods = pods_of(need.checked)
        self._then: dict[str, Free] = {}
        """The nodes that will have room for some of its pods."""
        self._spare: int | None = None
        """How many more pods those have room for. None unless one place is as good as another."""
        self._left: dict[str, Free] | None = None
        """What it leaves of the nodes that it would get. None if it would get none."""
        with cluster.dry_run(earlier) as ending:
            for key in victims:
                cluster.release(cluster.holder(key))
            for holder in ending:
                if holder.end > start:
                    break
                cluster.release(holder)
            self.is_sure = (
                need.cluster == LOCAL and start < math.inf and owners.is_sure(cluster.quota, need)
            )
            """True if its cohort will have the quota whatever the owners take. That is kept so."""
            leaves = map(cluster.quota.__getitem__, cluster.quota.relatives(need.queue))
            with owners.returned(cluster.quota, need) if self.is_sure else nullcontext() as added:
                self._used = {node: dict(node.used) for leaf in leaves for node in leaf.path}
            self._counted_already = added or {}
            self.borrows = bool(cluster.quota[need.queue].borrowing_depth(need.usage))
            self.has_quota = cluster.quota[need.queue].fits(need.usage)
            self._unbound = cluster.unsettled()
            self.has_nodes = cluster.has_nodes_for(need.checked)
            if self._pods and cluster.placer and self.has_nodes:
                self._record_nodes(cluster.placer.cache.now)

    def loses_quota_to(self, other: Need) -> bool:
        ours, theirs = (self._cluster.quota[each.queue] for each in (self._need, other))
        shared = self._need.usage.keys() & other.usage.keys()
        if not shared or theirs not in self._used:
            return False
        now = {node: node.used for node in (*ours.path, *theirs.path)}
        for node in now:
            node.used = dict(self._used[node])
        try:
            before = {fr: min(ours.available(fr), self._need.usage[fr]) for fr in shared}
            counted = self._counted_already.get(theirs, {})
            theirs.charge({fr: max(other.usage[fr] - counted.get(fr, 0), 0) for fr in shared})
            if self.is_sure and ours.borrowing_depth(self._need.usage):
                return True
            return any(ours.available(fr) < units for fr, units in before.items())
        finally:
            for node, used in now.items():
                node.used = used

    def loses_nodes_to(self, other: Need, room: Mapping[PodShape, Mapping[str, int]]) -> bool:
        """`room` has how many of the other's pods each node might get."""
        placer = self._cluster.placer
        if not (placer and self._pods and other.groups):
            return False
        cache, pods = placer.cache, pods_of(other.groups)
        if not self.has_nodes:
            return any(packing.takes_room_of(cache.idle, pods, shape) for shape in self._pods)
        fits = {shape: cache.now.fit(shape) for shape in pods}

        def with_theirs(name: str, free: Free) -> Free:
            for shape, count in pods.items():
                if landing := min(room[shape].get(name, 0), count):
                    free = free.less(fits[shape].needs, landing)
            return free

        if self._spare is None:
            pairs = ((free, with_theirs(name, free)) for name, free in self._places().items())
            return any(after[r] < min(free[r], 0) for free, after in pairs for r in after)
        [fit] = map(cache.now.fit, self._pods)
        lost = 0
        for name, free in self._then.items():
            if (after := with_theirs(name, free)) is not free:
                lost += (free.slots(fit.needs) - after.slots(fit.needs)) * fit.nodes[name]
        return min(lost, _most_lost(cache.now, fit, pods)) > max(self._spare, 0)

    def closed_parts(self) -> Iterator[tuple[str, Resources]]:
        """What is free now of the nodes that it would get, and must stay so."""
        assert self._cluster.placer
        for name, left in self._places().items():
            free = self._cluster.placer.cache.now.free(name)
            yield name, {r: free[r] - units for r, units in left.items() if free[r] > units}

    def _record_nodes(self, nodes: Allocation) -> None:
        cluster, groups = self._cluster, self._need.checked
        assert cluster.placer
        self._then = {name: nodes.free(name) for s in self._pods for name in cluster.room(s)}
        if pinned := [group for group in groups if has_domain(group)]:
            spots = cluster.placer.place(nodes, [group for group in groups if group.topology]) or {}
            self.has_nodes, self._left = bool(spots), {}
            for group in (group for group in groups if group.pod_set in spots):
                needs = nodes.fit(group.shape).needs
                # A name in a worker's summary stands for several nodes, and the fullest counts.
                most: dict[str, int] = {}
                for spot in spots[group.pod_set]:
                    most[spot.node] = max(most.get(spot.node, 0), spot.pods)
                for name, count in most.items():
                    self._left[name] = self._left.get(name, self._then[name]).less(needs, count)
            self._fill(self._left, pods_of(g for g in groups if not g.topology))
        if len(self._pods) == 1 and not pinned:
            [(shape, count)] = self._pods.items()
            room, fit = cluster.room(shape), nodes.fit(shape)
            slots = sum(slots * fit.nodes[name] for name, slots in room.items())
            self._spare = slots - count - _most_lost(nodes, fit, self._unbound)
            self._pods_to_place = {shape: slots - max(self._spare, 0)}
        else:
            self._pods_to_place = self._pods

    def _places(self) -> dict[str, Free]:
        if self._left is None:
            self._left = {}
            self._fill(self._left, self._pods_to_place)
        return self._left

    def _fill(self, left: dict[str, Free], pods: packing.Pods) -> None:
        """The nodes that are fullest now go first, which leaves most for others meanwhile."""
        assert self._cluster.placer
        nodes = self._cluster.placer.cache.now
        for shape in sorted(pods, key=lambda shape: nodes.fit(shape).slots):
            fit, count = nodes.fit(shape), pods[shape]
            shares = {
                name: min(nodes.free(name)[r] / units for r, units in fit.needs)
                for name in self._then
                if name in fit.nodes
            }
            for name in sorted(shares, key=lambda name: (shares[name], name)):
                free = left.get(name, self._then[name])
                if taken := min(free.slots(fit.needs), max(count, 0)):
                    left[name] = free.less(fit.needs, taken)
                    count -= taken * fit.nodes[name]
            if count > 0:  # only a search finds their places, so all that they could use is kept
                left.update({name: Free(dict.fromkeys(self._then[name], 0)) for name in shares})


def _most_lost(nodes: Allocation, fit: Fit, pods: packing.Pods) -> int:
    """How many places these pods can take from those of `fit`, wherever they go."""
    needs, lost = dict(fit.needs), 0
    for shape, count in pods.items():
        if packing.competes(other := nodes.fit(shape), fit):
            lost += count * max(-(-units // needs[r]) for r, units in other.needs if r in needs)
    return lost
