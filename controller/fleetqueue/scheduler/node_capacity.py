"""Nodes as a Capacity: on a fixed pool, a Workload is admitted only if all its pods fit.

kube-scheduler chooses the nodes. So a pod that has quota and no node yet is counted where it would
fit best, and a decision that would be wrong if it went elsewhere waits until it is bound. Only in a
flavor with a Topology are the nodes chosen here, by `topology`.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fleetqueue.api.names import HOSTNAME_LABEL
from fleetqueue.api.objects import split_key
from fleetqueue.api.topology_assignment import DELAYED, with_assignments
from fleetqueue.nodes import devices, diagnosis, packing, pools
from fleetqueue.nodes.allocation import Allocation, Shape
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.model import NodeInfo, PodInfo, Resources, is_accelerator
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.assumed import Assumed
from fleetqueue.scheduler.flavor_assigner import Assignment, Choice, scarcest
from fleetqueue.scheduler.requests import MAX_REMEMBERED_CLASSES, QuotaRequest, requests_of
from fleetqueue.scheduler.status import ANY_EVENT, Code, Status
from fleetqueue.scheduler.topology import diagnosis as topology_diagnosis
from fleetqueue.scheduler.topology import flavors as topology_flavors
from fleetqueue.scheduler.topology.placer import Placer
from fleetqueue.scheduler.topology.reservations import Reservations
from fleetqueue.workload.info import Usage, WorkloadInfo

NAME = "nodes"
# Pods that take longer may never come, as when a JobSet starts its Jobs in turn.
BINDING_SECONDS = 10.0


class _Expected(NamedTuple):
    groups: Sequence[PodGroup]
    since: float
    """When it reserved its quota; infinity if it has yet to."""
    assumed: Assumed | None = None

    @property
    def firm(self) -> bool:
        return self.assumed is None or self.assumed.firm


class Nodes:
    name = NAME

    def __init__(self, cache: NodeCache | None = None) -> None:
        self.cache = cache or NodeCache()
        self.placer = Placer(self.cache)
        self.reservations = Reservations(self.placer)
        self.changed = False
        """True if a job that was refused for nodes may now fit. The scheduler clears it."""
        self._config = QueueConfig()
        self._expected: dict[str, _Expected] = {}
        self._unseen: dict[str, _Expected] = {}
        """Jobs that are ready with no pod known as theirs. The watch of pods may only be behind."""
        self._unbound_of: dict[str, Counter[Shape]] = {}
        self._unbound = Counter[Shape]()
        self._set_aside: set[str] = set()
        self._started: set[str] = set()
        self._fixed: dict[tuple[str, bool], bool] = {}
        self._never: dict[tuple[PodGroup, ...], str] = {}

    def configure(self, config: QueueConfig) -> None:
        self._config = config
        self._fixed.clear()

    def observe_node(self, name: str, node: NodeInfo | None) -> None:
        self.cache.inventory.set(name, node)
        self._fixed.clear()
        self._never.clear()
        self.changed = True
        for key in self.reservations.take_without_nodes():
            self._recount(key)

    def observe_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        self.cache.observe(old, new)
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

    def fits(self, request: QuotaRequest, choice: Choice) -> bool:
        groups = self.checked(choice)
        return not groups or self._fit(self.cache.now, groups, self._unbound)

    def pin(self, assignment: Assignment) -> Assignment:
        """Chooses the domains of the pod sets whose flavors have a Topology. They must fit now."""
        groups = [group for group in self.groups(assignment) if group.topology]
        if not (groups and (spots := self.placer.place(self.cache.now, groups))):
            return assignment
        domains = self.placer.assignments(groups, spots)
        return assignment._replace(
            admission=with_assignments(assignment.admission, domains),
            domains=domains,
            spread=self.placer.spread(groups, spots),
        )

    def assume(self, key: str, queue: str, usage: Usage) -> None:
        self._set_aside.discard(key)
        self._recount(key)

    def forget(self, key: str, queue: str, usage: Usage) -> None:
        self._set_aside.add(key)
        self._recount(key)

    def is_fixed(self, flavor: str, *, for_cpu: bool = False) -> bool:
        """`for_cpu` asks about pods that request no accelerator."""
        if (key := (flavor, for_cpu)) not in self._fixed:
            inventory = self.cache.inventory
            self._fixed[key] = pools.is_fixed(flavor, self._config, inventory, for_cpu=for_cpu)
        return self._fixed[key]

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

    def checked(self, choice: Choice | Assignment) -> list[PodGroup]:
        """Those of its pods that must fit, because no autoscaler would add a node for them."""
        return list(filter(self._must_fit, self.groups(choice)))

    def has_room_for(self, assignment: Assignment) -> bool:
        """True if all its pods fit now, on whatever kind of pool."""
        return packing.fits(self.cache.now, _pods(self.groups(assignment)), self._unbound)

    def why_unattainable(self, choice: Choice) -> Status | None:
        """Why its pods would not fit even if every queued job ended."""
        groups = tuple(self.checked(choice))
        if not groups or self._fit(self.cache.idle, groups, {}):
            return None
        if groups not in self._never:
            if len(self._never) >= MAX_REMEMBERED_CLASSES:
                self._never.clear()
            could_fit = packing.fits(self.cache.empty, _pods(groups), {})
            self._never[groups] = "" if could_fit else diagnosis.never(self.cache, groups)
            if could_fit and not self.placer.fits(self.cache.empty, groups):
                self._never[groups] = topology_diagnosis.never(self.placer, groups)
        message = self._never[groups] or (
            topology_diagnosis.blocked(self.placer, groups)
            if packing.fits(self.cache.idle, _pods(groups), {})
            else diagnosis.blocked(self.cache, groups)
        )
        return Status(Code.UNSCHEDULABLE, NAME, message, ANY_EVENT, never=bool(self._never[groups]))

    def short_of(self, choice: Choice) -> Iterator[str]:
        """For pods that do not fit: their main resource, and any other that costs them a place."""
        fit, charged_as = self.cache.now.fit, devices.quota_names(self._config.settings.resources)
        for shape in _pods(self.checked(choice)):
            yield from (charged_as.get(name, name) for name in _accelerators(shape) or ("cpu",))
            for need in shape.requests:
                rest = shape._replace(requests=tuple(n for n in shape.requests if n != need))
                if need[0] != "pods" and fit(rest).slots > fit(shape).slots:
                    yield need[0]

    def why_full(self, choice: Choice) -> Status:
        groups = self.checked(choice)
        if any(group.topology for group in groups):
            message = topology_diagnosis.full(self.placer, groups)
        else:
            message = diagnosis.full(self.cache, groups)
        return Status(Code.NO_CAPACITY, NAME, message, ANY_EVENT)

    def is_kept_from(self, assignment: Assignment, queue: str, *, has_preempted: bool) -> bool:
        """True if its pods could take the nodes that are being freed for another Workload."""
        pods = _pods(self.groups(assignment))
        held = [
            group
            for _, other in self._near(pods)
            if other.assumed and other.assumed.keeps_nodes_from(queue, has_preempted=has_preempted)
            for group in filter(self._must_fit, other.groups)
        ]
        contested = any(packing.takes_room_of(self.cache.idle, pods, s) for s in _pods(held))
        return contested and (
            packing.may_collide(self.cache.now, pods, self._unbound)
            or not all(self.placer.fits(self.cache.now, [group]) for group in held)
        )

    def settles_at(self, assignment: Assignment, now: float) -> float | None:
        """Until when to wait for pods on whose nodes it depends whether these fit, if for any."""
        pods = _pods(self.checked(assignment))
        near = self._near(pods)
        if not pods:  # they need not fit, but must not take the place of pods that have to
            pods = _pods(self.groups(assignment))
            near = (each for each in self._near(pods) if any(map(self._must_fit, each[1].groups)))
        starts = [self._awaited_since(key, now) for key, other in near if other.firm]
        starts = [start for start in starts if now < start + BINDING_SECONDS]
        unseen = self._newly_unseen(now)
        if starts or unseen:
            others = self._firmly_unbound() + _pods(g for each in unseen for g in each.groups)
            if packing.may_collide(self.cache.now, pods, others):
                return min([*starts, *(each.since for each in unseen)]) + BINDING_SECONDS
        return self._domains_settle_at(assignment, starts, now)

    def _domains_settle_at(
        self, assignment: Assignment, starts: Sequence[float], now: float
    ) -> float | None:
        """A pod that is pinned to a domain of several nodes is counted on one only by a guess."""
        firm = (key for key in self.reservations.guessed() if self._expected[key].firm)
        since = {key: self._awaited_since(key, now) for key in firm}
        since = {key: start for key, start in since.items() if now < start + BINDING_SECONDS}
        is_guess = any(each.levels != (HOSTNAME_LABEL,) for each in assignment.domains.values())
        if not (since or (starts and is_guess)):
            return None
        groups, pinned = self.groups(assignment), Counter[tuple[Shape, tuple[str, ...]]]()
        for group in groups:
            if given := assignment.domains.get(group.pod_set):
                for values, count in given.domains:
                    pinned[group.shape, tuple(self.placer.layout(group).members(values))] += count
        free = _pods(group for group in groups if group.pod_set not in assignment.domains)
        unbound = self._firmly_unbound() if starts else Counter[Shape]()
        with self.reservations.without_guesses(since) as guessed:
            if packing.may_collide_in_domains(self.cache.now, (free, pinned), (unbound, guessed)):
                return min([*starts, *since.values()]) + BINDING_SECONDS
        return None

    def _fit(
        self, allocation: Allocation, groups: Sequence[PodGroup], unbound: packing.Pods
    ) -> bool:
        all_pinned = not unbound and all(group.topology for group in groups)
        has_room = all_pinned or packing.fits(allocation, _pods(groups), unbound)
        return has_room and self.placer.fits(allocation, groups)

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

    def _firmly_unbound(self) -> Counter[Shape]:
        held = (pods for key, pods in self._unbound_of.items() if not self._expected[key].firm)
        return self._unbound - sum(held, Counter())

    def held(self, holder: WorkloadInfo, *, even_if_delayed: bool = False) -> list[PodGroup]:
        assert holder.reservation
        try:
            requests = requests_of(holder.equivalence_key, split_key(holder.key)[0], self._config)
        except ValueError:
            return []  # it can make no pod
        choice = Choice(holder.reservation.admission, {}, requests.pod_sets)
        return self.groups(choice, even_if_delayed=even_if_delayed)

    def _awaits_pods(self, holder: WorkloadInfo) -> bool:
        """A running Job needs its place for its next pod."""
        assert holder.reservation
        return not (self._is_unmarked(holder) or holder.reservation.stopping)

    def _is_unmarked(self, holder: WorkloadInfo) -> bool:
        """True if its pods do not seem to name it. They then count as others'."""
        assert holder.reservation
        is_unseen = holder.reservation.ready and holder.key not in self._started
        return is_unseen and not holder.reservation.is_pinned

    def _must_fit(self, group: PodGroup) -> bool:
        is_pinned = group.topology is not None  # to nodes that exist
        return is_pinned or self.is_fixed(group.flavor, for_cpu=not _accelerators(group.shape))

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
            if unbound := _pods(g._replace(size=g.size - bound[g.pod_set]) for g in groups):
                self._unbound_of[key] = unbound
                self._unbound.update(unbound)


def _pods(groups: Iterable[PodGroup]) -> Counter[Shape]:
    pods = Counter[Shape]()
    for group in groups:
        if group.size > 0:
            pods[group.shape] += group.size
    return pods


def _accelerators(shape: Shape) -> set[str]:
    return {resource for resource, _ in shape.requests if is_accelerator(resource)}
