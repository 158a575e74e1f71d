"""What each Workload takes of a cluster's nodes: its bound pods, and those that are expected.

kube-scheduler chooses the nodes, so a pod that has quota and no node yet is counted apart. Only in
a flavor with a Topology are the nodes chosen here, by `topology`.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fleetqueue.api.objects import split_key
from fleetqueue.api.topology_assignment import DELAYED
from fleetqueue.nodes import packing
from fleetqueue.nodes.allocation import PodShape
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.model import NodeInfo, PodInfo, Resources
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.assumed import Assumed
from fleetqueue.scheduler.flavor_assigner import Assignment, Choice, scarcest
from fleetqueue.scheduler.requests import requests_of
from fleetqueue.scheduler.topology import flavors as topology_flavors
from fleetqueue.scheduler.topology.placer import Placer
from fleetqueue.scheduler.topology.reservations import Reservations
from fleetqueue.workload.info import Usage, WorkloadInfo

# Pods that take longer may never come, as when a JobSet starts its Jobs in turn.
BINDING_SECONDS = 10.0
MAX_REMEMBERED_CHOICES = 256


class _Expected(NamedTuple):
    groups: Sequence[PodGroup]
    since: float
    """When it reserved its quota; infinity if it has yet to."""
    assumed: Assumed | None = None

    @property
    def firm(self) -> bool:
        return self.assumed is None or self.assumed.firm


class ExpectedPods:
    def __init__(self, cache: NodeCache | None = None) -> None:
        self.cache = cache or NodeCache()
        self.placer = Placer(self.cache)
        self.reservations = Reservations(self.placer)
        self.changed = False
        """True if a job that was refused for nodes may now fit. The scheduler clears it."""
        self.version = 0
        """It rises with each change to a node or a pod."""
        self._config = QueueConfig()
        self._groups: dict[tuple[int, int, bool], tuple[object, list[PodGroup]]] = {}
        """One attempt asks a dozen times. Each entry holds its choice, so that no id is reused."""
        self._expected: dict[str, _Expected] = {}
        self._unseen: dict[str, _Expected] = {}
        """Jobs that are ready with no pod known as theirs. The watch of pods may only be behind."""
        self._unbound_of: dict[str, Counter[PodShape]] = {}
        self._unbound = Counter[PodShape]()
        self._set_aside: set[str] = set()
        self._started: set[str] = set()

    def configure(self, config: QueueConfig) -> None:
        self._config = config
        self._groups.clear()

    def observe_node(self, name: str, node: NodeInfo | None) -> None:
        self.cache.inventory.set(name, node)
        self.version += 1
        self.changed = True
        for key in self.reservations.take_without_nodes():
            self._recount(key)

    def observe_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        self.cache.observe(old, new)
        self.version += 1
        self.changed |= any(pod and pod.footprint for pod in (old, new))
        for key in {pod.workload for pod in (old, new) if pod and pod.workload}:
            if key in self.cache.workloads and (late := self._unseen.pop(key, None)):
                self._expected[key] = late
                self._started.add(key)
            self._recount(key)

    def expect(self, key: str, holder: WorkloadInfo | None, assumed: Assumed | None) -> None:
        """Take a change to the quota that a Workload holds, or that is assumed for it."""
        self._set_aside.discard(key)
        self._unseen.pop(key, None)
        before = self._expected.pop(key, None)
        has_started = key in self._started or key in self.cache.workloads
        self._started.discard(key)
        if holder and holder.reservation:
            if holder.reservation.ready and has_started:
                self._started.add(key)
            if self._awaits_pods(holder):
                self._expected[key] = _Expected(self.held(holder), holder.reservation.since)
            elif not holder.reservation.stopping and self._is_unmarked(holder):
                self._unseen[key] = _Expected(self.held(holder), holder.reservation.since)
        elif assumed:
            self._expected[key] = _Expected(self.groups(assumed.assignment), math.inf, assumed)
        after = self._expected.get(key)
        if before and key in self._unbound_of:
            self.changed |= not after or (before.groups, before.firm) != (after.groups, after.firm)
        if after and after.assumed:
            # A starving job takes whichever domain comes free, so none is chosen for it yet.
            groups = () if after.assumed.starving_in else after.groups
            self.reservations.pin_assumed(key, groups, after.assumed.assignment.domains)
        else:
            admission = holder.reservation.admission if holder and holder.reservation else {}
            self.changed |= self.reservations.pin_held(
                key, after.groups if after else (), admission
            )
        self._recount(key)

    def assume(self, key: str, queue: str, usage: Usage) -> None:
        self._set_aside.discard(key)
        self._recount(key)

    def forget(self, key: str, queue: str, usage: Usage) -> None:
        self._set_aside.add(key)
        self._recount(key)

    def is_placed(self, key: str) -> bool:
        is_awaited = key in self._unbound_of or self.reservations.awaits_pods(key)
        return not is_awaited or key in self._started

    @property
    def unbound(self) -> packing.Pods:
        return self._unbound

    @property
    def has_guesses(self) -> bool:
        return bool(self._unbound) or self.reservations.has_unfilled_places

    def footprint(self, key: str) -> tuple[list[tuple[str, Resources]], packing.Pods]:
        """What a Workload takes of each node, and its pods that have none."""
        pods = self.cache.workloads.get(key, {}).values() if self._counts_pods_of(key) else ()
        placed = [*((pod.node, pod.requests) for pod in pods), *self.reservations.unfilled(key)]
        return placed, self._unbound_of.get(key, {})

    def groups(
        self, choice: Choice | Assignment, *, even_if_delayed: bool = False
    ) -> list[PodGroup]:
        """The pods that it would run here. Those whose nodes are yet to come have no topology."""
        key = id(choice.admission), id(choice.pod_sets), even_if_delayed
        if key not in self._groups:
            if len(self._groups) >= MAX_REMEMBERED_CHOICES:
                self._groups.clear()
            self._groups[key] = choice, self._groups_of(choice, even_if_delayed)
        return self._groups[key][1]

    def _groups_of(self, choice: Choice | Assignment, even_if_delayed: bool) -> list[PodGroup]:
        if self._config.multikueue_check(choice.admission.get("clusterQueue", "")):
            return []
        pod_sets, found = {each.name: each for each in choice.pod_sets}, []
        for assignment in choice.admission.get("podSetAssignments", ()):
            pod_set, flavors = pod_sets.get(assignment["name"]), assignment.get("flavors")
            flavors = flavors or topology_flavors.of_group(pod_set, pod_sets, choice.admission)
            if pod_set and flavors and pod_set.count:
                shape = pod_set.shape_in(flavors.values(), self._config.flavors)
                count = min(assignment.get("count") or pod_set.count, pod_set.count)
                flavor, _ = scarcest((name, resource) for resource, name in sorted(flavors.items()))
                pinned = topology_flavors.pinning(pod_set.topology, flavors, self._config)
                if pinned and assignment.get(DELAYED) == "Pending" and not even_if_delayed:
                    pinned = None
                found.append(PodGroup(pod_set.name, shape, count, *(pinned or (flavor,))))
        return found

    def held(self, holder: WorkloadInfo, *, even_if_delayed: bool = False) -> list[PodGroup]:
        assert holder.reservation
        try:
            requests = requests_of(holder.equivalence_key, split_key(holder.key)[0], self._config)
        except ValueError:
            return []  # it can make no pod
        choice = Choice(holder.reservation.admission, {}, requests.pod_sets)
        return self.groups(choice, even_if_delayed=even_if_delayed)

    def _near(self, pods: packing.Pods) -> Iterator[tuple[str, _Expected]]:
        """The Workloads with unbound pods that could go to the same nodes as these."""
        fit = self.cache.now.fit
        shapes = {s for s in self._unbound if any(packing.competes(fit(s), fit(p)) for p in pods)}
        for key, unbound in self._unbound_of.items() if shapes else ():
            if not shapes.isdisjoint(unbound):
                yield key, self._expected[key]

    def _newly_unseen(self, now: float) -> list[_Expected]:
        return [
            each
            for key, each in self._unseen.items()
            if now < each.since + BINDING_SECONDS and key not in self._set_aside
        ]

    def _firmly_unbound(self) -> Counter[PodShape]:
        held = (pods for key, pods in self._unbound_of.items() if not self._expected[key].firm)
        return self._unbound - sum(held, Counter())

    def _awaits_pods(self, holder: WorkloadInfo) -> bool:
        """A running Job needs its place for its next pod."""
        assert holder.reservation
        return not (self._is_unmarked(holder) or holder.reservation.stopping)

    def _is_unmarked(self, holder: WorkloadInfo) -> bool:
        """True if its pods do not seem to name it. They then count as others'."""
        assert holder.reservation
        is_unseen = holder.reservation.ready and holder.key not in self._started
        return is_unseen and not holder.reservation.is_pinned

    def _awaited_since(self, key: str, now: float) -> float:
        return min(self._expected[key].since, now)

    def _counts_pods_of(self, key: str) -> bool:
        return True

    def _bound(self, key: str) -> Counter[str]:
        return Counter(pod.pod_set for pod in self.cache.workloads.get(key, {}).values())

    def _recount(self, key: str) -> None:
        self.cache.hide(key, key in self._set_aside or not self._counts_pods_of(key))
        self.reservations.count(key, hidden=key in self._set_aside)
        for shape, count in self._unbound_of.pop(key, {}).items():
            self._unbound[shape] -= count
            if not self._unbound[shape]:
                del self._unbound[shape]
        if key in self._expected and key not in self._set_aside:
            bound = self._bound(key)
            pinned = self.reservations.assignments(key)
            groups = [group for group in self._expected[key].groups if group.pod_set not in pinned]
            if unbound := pods_of(g._replace(size=g.size - bound[g.pod_set]) for g in groups):
                self._unbound_of[key] = unbound
                self._unbound.update(unbound)


def pods_of(groups: Iterable[PodGroup]) -> Counter[PodShape]:
    pods = Counter[PodShape]()
    for group in groups:
        if group.size > 0:
            pods[group.shape] += group.size
    return pods
