"""Nodes as a Capacity: on a fixed pool, a Workload is admitted only if all its pods fit.

A pod that has no node yet is counted where it would fit best, and a decision that would be wrong if
it went elsewhere waits until it is bound.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from fleetqueue.api.names import HOSTNAME_LABEL
from fleetqueue.api.topology_assignment import with_assignments
from fleetqueue.nodes import devices, diagnosis, packing, pools
from fleetqueue.nodes.allocation import Allocation, PodShape
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.model import NodeInfo, is_accelerator
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.expected_pods import BINDING_SECONDS, ExpectedPods, pods_of
from fleetqueue.scheduler.flavor_assigner import Assignment, Choice
from fleetqueue.scheduler.requests import MAX_REMEMBERED_CLASSES, QuotaRequest
from fleetqueue.scheduler.status import ANY_EVENT, Code, Status
from fleetqueue.scheduler.topology import diagnosis as topology_diagnosis

NAME = "nodes"


class Nodes(ExpectedPods):
    name = NAME

    def __init__(self, cache: NodeCache | None = None) -> None:
        super().__init__(cache)
        self._fixed: dict[tuple[str, bool], bool] = {}
        self._never: dict[tuple[PodGroup, ...], str] = {}

    def configure(self, config: QueueConfig) -> None:
        super().configure(config)
        self._fixed.clear()

    def observe_node(self, name: str, node: NodeInfo | None) -> None:
        self._fixed.clear()
        self._never.clear()
        super().observe_node(name, node)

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

    def is_fixed(self, flavor: str, *, for_cpu: bool = False) -> bool:
        """`for_cpu` asks about pods that request no accelerator."""
        if (key := (flavor, for_cpu)) not in self._fixed:
            inventory = self.cache.inventory
            self._fixed[key] = pools.is_fixed(flavor, self._config, inventory, for_cpu=for_cpu)
        return self._fixed[key]

    def checked(self, choice: Choice | Assignment) -> list[PodGroup]:
        """Those of its pods that must fit, because no autoscaler would add a node for them."""
        return list(filter(self._must_fit, self.groups(choice)))

    def has_room_for(self, assignment: Assignment) -> bool:
        """True if all its pods fit now, on whatever kind of pool."""
        return packing.fits(self.cache.now, pods_of(self.groups(assignment)), self._unbound)

    def why_unattainable(self, choice: Choice) -> Status | None:
        """Why its pods would not fit even if every queued job ended."""
        groups = tuple(self.checked(choice))
        if not groups or self._fit(self.cache.idle, groups, {}):
            return None
        if groups not in self._never:
            if len(self._never) >= MAX_REMEMBERED_CLASSES:
                self._never.clear()
            could_fit = packing.fits(self.cache.empty, pods_of(groups), {})
            self._never[groups] = "" if could_fit else diagnosis.never(self.cache, groups)
            if could_fit and not self.placer.fits(self.cache.empty, groups):
                self._never[groups] = topology_diagnosis.never(self.placer, groups)
        message = self._never[groups] or (
            topology_diagnosis.blocked(self.placer, groups)
            if packing.fits(self.cache.idle, pods_of(groups), {})
            else diagnosis.blocked(self.cache, groups)
        )
        return Status(Code.UNSCHEDULABLE, NAME, message, ANY_EVENT, never=bool(self._never[groups]))

    def short_of(self, choice: Choice) -> Iterator[str]:
        """For pods that do not fit: their main resource, and any other that costs them a place."""
        fit, charged_as = self.cache.now.fit, devices.quota_names(self._config.settings.resources)
        for shape in pods_of(self.checked(choice)):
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

        def keeps(key: str) -> bool:
            assumed = self._expected[key].assumed
            return bool(assumed and assumed.keeps_nodes_from(queue, has_preempted=has_preempted))

        guessed = list(filter(keeps, self.reservations.guessed()))
        if guessed and self._may_collide_in_domains(assignment, {}, guessed):
            return True
        pods = pods_of(self.groups(assignment))
        held = [
            group
            for key, other in self._near(pods)
            if keeps(key)
            for group in filter(self._must_fit, other.groups)
        ]
        contested = any(packing.takes_room_of(self.cache.idle, pods, s) for s in pods_of(held))
        return contested and (
            packing.may_collide(self.cache.now, pods, self._unbound)
            or not all(self.placer.fits(self.cache.now, [group]) for group in held)
        )

    def may_overtake_until(self, assignment: Assignment, now: float) -> float | None:
        """Copies reach a worker in any order, so this one could take the nodes of an earlier."""
        ends = [
            other.assumed.leads_until
            for other in map(self._expected.__getitem__, self._unbound_of)
            if other.assumed and now < other.assumed.leads_until
        ]
        pods = pods_of(self.groups(assignment)) if ends else {}
        collides = pods and packing.may_collide(self.cache.now, pods, self._firmly_unbound())
        return min(ends) if collides else None

    def settles_at(self, assignment: Assignment, now: float) -> float | None:
        """Until when to wait for pods on whose nodes it depends whether these fit, if for any."""
        pods = pods_of(self.checked(assignment))
        near = self._near(pods)
        if not pods:  # they need not fit, but must not take the place of pods that have to
            pods = pods_of(self.groups(assignment))
            near = (each for each in self._near(pods) if any(map(self._must_fit, each[1].groups)))
        starts = [self._awaited_since(key, now) for key, other in near if other.firm]
        starts = [start for start in starts if now < start + BINDING_SECONDS]
        unseen = self._newly_unseen(now)
        if starts or unseen:
            others = self._firmly_unbound() + pods_of(g for each in unseen for g in each.groups)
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
        unbound = self._firmly_unbound() if starts else Counter[PodShape]()
        if self._may_collide_in_domains(assignment, unbound, since):
            return min([*starts, *since.values()]) + BINDING_SECONDS
        return None

    def _may_collide_in_domains(
        self, assignment: Assignment, unbound: packing.Pods, guesses: Collection[str]
    ) -> bool:
        groups, pinned = self.groups(assignment), Counter[tuple[PodShape, tuple[str, ...]]]()
        for group in groups:
            if given := assignment.domains.get(group.pod_set):
                for values, count in given.domains:
                    pinned[group.shape, tuple(self.placer.layout(group).members(values))] += count
        free = pods_of(group for group in groups if group.pod_set not in assignment.domains)
        with self.reservations.without_guesses(guesses) as guessed:
            now = self.cache.now
            return packing.may_collide_in_domains(now, (free, pinned), (unbound, guessed))

    def _fit(
        self, allocation: Allocation, groups: Sequence[PodGroup], unbound: packing.Pods
    ) -> bool:
        all_pinned = not unbound and all(group.topology for group in groups)
        has_room = all_pinned or packing.fits(allocation, pods_of(groups), unbound)
        return has_room and self.placer.fits(allocation, groups)

    def _must_fit(self, group: PodGroup) -> bool:
        is_pinned = group.topology is not None  # to nodes that exist
        return is_pinned or self.is_fixed(group.flavor, for_cpu=not _accelerators(group.shape))


def _accelerators(shape: PodShape) -> set[str]:
    return {resource for resource, _ in shape.requests if is_accelerator(resource)}
