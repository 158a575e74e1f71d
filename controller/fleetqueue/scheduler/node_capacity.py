"""Nodes as a Capacity: on a fixed pool, a Workload is admitted only if all its pods fit.

kube-scheduler chooses the nodes. So a pod that has quota and no node yet is counted where it would
fit best, and a decision that would be wrong if it went elsewhere waits until it is bound.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.api.objects import split_key
from fleetqueue.api.times import parse_time
from fleetqueue.nodes import diagnosis, packing, pools, summary
from fleetqueue.nodes.allocation import Shape
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.model import NodeInfo, PodInfo, is_accelerator
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.assumed import Assumed
from fleetqueue.scheduler.flavor_assigner import Assignment, Choice, scarcest
from fleetqueue.scheduler.requests import MAX_REMEMBERED_CLASSES, QuotaRequest, requests_of
from fleetqueue.scheduler.status import ANY_EVENT, Code, Status
from fleetqueue.workload.info import Usage, WorkloadInfo

NAME = "nodes"
# Pods that take longer may never come, as when a JobSet starts its Jobs in turn.
BINDING_SECONDS = 10.0


class _Expected(NamedTuple):
    groups: Sequence[PodGroup]
    since: float
    """When it reserved its quota; infinity if it has yet to."""
    firm: bool = True
    preempting: bool = False


class Nodes:
    name = NAME

    def __init__(self, cache: NodeCache | None = None) -> None:
        self.cache = cache or NodeCache()
        self._config = QueueConfig()
        self._expected: dict[str, _Expected] = {}
        self._unbound_of: dict[str, Counter[Shape]] = {}
        self._unbound = Counter[Shape]()
        self._set_aside: set[str] = set()
        self._fixed: dict[str, bool] = {}
        self._never: dict[tuple[PodGroup, ...], str] = {}

    def configure(self, config: QueueConfig) -> None:
        self._config = config
        self._fixed.clear()

    def observe_node(self, name: str, node: NodeInfo | None) -> None:
        self.cache.inventory.set(name, node)
        self._fixed.clear()
        self._never.clear()

    def observe_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        self.cache.observe(old, new)
        for key in {pod.workload for pod in (old, new) if pod and pod.workload}:
            self._recount(key)

    def expect(self, key: str, holder: WorkloadInfo | None, assumed: Assumed | None) -> None:
        """Take a change to the quota that a Workload holds, or that is assumed for it."""
        self._set_aside.discard(key)
        self._expected.pop(key, None)
        if holder and holder.reservation:
            if self._awaits_pods(holder):
                self._expected[key] = _Expected(self._held(holder), holder.reservation.since)
        elif assumed:
            self._expected[key] = _Expected(
                self.groups(assumed.assignment), math.inf, assumed.firm, bool(assumed.victims)
            )
        self._recount(key)

    def fits(self, request: QuotaRequest, choice: Choice) -> bool:
        pods = _pods(self.checked(choice))
        return not pods or packing.fits(self.cache.now, pods, self._unbound)

    def assume(self, key: str, queue: str, usage: Usage) -> None:
        self._set_aside.discard(key)
        self._recount(key)

    def forget(self, key: str, queue: str, usage: Usage) -> None:
        self._set_aside.add(key)
        self._recount(key)

    def is_fixed(self, flavor: str) -> bool:
        if flavor not in self._fixed:
            self._fixed[flavor] = pools.is_fixed(flavor, self._config, self.cache.inventory)
        return self._fixed[flavor]

    def is_placed(self, key: str) -> bool:
        return key not in self._unbound_of

    def groups(self, choice: Choice | Assignment) -> list[PodGroup]:
        """The pods that it would run on this cluster."""
        if self._config.multikueue_check(choice.admission.get("clusterQueue", "")):
            return []
        pod_sets, found = {each.name: each for each in choice.pod_sets}, []
        for assignment in choice.admission.get("podSetAssignments", ()):
            pod_set, flavors = pod_sets.get(assignment["name"]), assignment.get("flavors")
            if pod_set and flavors and pod_set.count:
                shape = pod_set.shape_in(flavors.values(), self._config.flavors)
                count = min(assignment.get("count") or pod_set.count, pod_set.count)
                flavor, _ = scarcest((name, resource) for resource, name in sorted(flavors.items()))
                found.append(PodGroup(pod_set.name, shape, count, flavor))
        return found

    def checked(self, choice: Choice | Assignment) -> list[PodGroup]:
        """Those of its pods that must fit, because no autoscaler would add a node for them."""
        return [group for group in self.groups(choice) if self.is_fixed(group.flavor)]

    def has_room_for(self, assignment: Assignment) -> bool:
        """True if all its pods fit now, on whatever kind of pool."""
        return packing.fits(self.cache.now, _pods(self.groups(assignment)), self._unbound)

    def why_unattainable(self, choice: Choice) -> Status | None:
        """Why its pods would not fit even if every queued job ended."""
        groups = tuple(self.checked(choice))
        if not groups or packing.fits(self.cache.idle, _pods(groups), {}):
            return None
        if groups not in self._never:
            if len(self._never) >= MAX_REMEMBERED_CLASSES:
                self._never.clear()
            could_fit = packing.fits(self.cache.empty, _pods(groups), {})
            self._never[groups] = "" if could_fit else diagnosis.never(self.cache, groups)
        message = self._never[groups] or diagnosis.blocked(self.cache, groups)
        return Status(Code.UNSCHEDULABLE, NAME, message, ANY_EVENT, never=bool(self._never[groups]))

    def why_full(self, choice: Choice) -> Status:
        message = diagnosis.full(self.cache, self.checked(choice))
        return Status(Code.NO_CAPACITY, NAME, message, ANY_EVENT)

    def is_kept_from(self, assignment: Assignment, *, has_preempted: bool) -> bool:
        """True if its pods could take the nodes that are being freed for another Workload.

        One that has preempted waits only for preemptors. A mere hold might need its quota.
        """
        pods = _pods(self.checked(assignment))
        wanted = {resource for shape in pods for resource, _ in shape.requests}
        held = (
            self._unbound_of[key]
            for key, other in self._near(pods)
            if not other.firm and (other.preempting or not has_preempted)
        )
        contested = any(_accelerators(shape) <= wanted for shapes in held for shape in shapes)
        return contested and packing.may_collide(self.cache.now, pods, self._unbound)

    def settles_at(self, assignment: Assignment, now: float) -> float | None:
        """Until when to wait for pods on whose nodes it depends whether these fit, if for any."""
        pods = _pods(self.checked(assignment))
        starts = [
            now if expected.since == math.inf else expected.since
            for _, expected in self._near(pods)
            # A worker's clock may be ahead, and the wait must end all the same.
            if expected.firm
            and (expected.since == math.inf or abs(now - expected.since) < BINDING_SECONDS)
        ]
        if starts and packing.may_collide(self.cache.now, pods, self._firmly_unbound()):
            return min(starts) + BINDING_SECONDS
        return None

    def _near(self, pods: packing.Pods) -> Iterator[tuple[str, _Expected]]:
        """The Workloads with unbound pods that could go to the same nodes as these."""
        fit = self.cache.now.fit
        shapes = {s for s in self._unbound if any(packing.competes(fit(s), fit(p)) for p in pods)}
        for key, unbound in self._unbound_of.items() if shapes else ():
            if not shapes.isdisjoint(unbound):
                yield key, self._expected[key]

    def _firmly_unbound(self) -> Counter[Shape]:
        held = (pods for key, pods in self._unbound_of.items() if not self._expected[key].firm)
        return self._unbound - sum(held, Counter())

    def _held(self, holder: WorkloadInfo) -> list[PodGroup]:
        assert holder.reservation
        try:
            requests = requests_of(holder.equivalence_key, split_key(holder.key)[0], self._config)
        except ValueError:
            return []  # it can make no pod
        return self.groups(Choice(holder.reservation.admission, {}, requests.pod_sets))

    def _awaits_pods(self, holder: WorkloadInfo) -> bool:
        assert holder.reservation
        return not (holder.reservation.ready or holder.reservation.stopping)

    def _counts_pods_of(self, key: str) -> bool:
        return True

    def _bound(self, key: str) -> Counter[str]:
        return Counter(pod.pod_set for pod in self.cache.workloads.get(key, {}).values())

    def _recount(self, key: str) -> None:
        self.cache.hide(key, key in self._set_aside or not self._counts_pods_of(key))
        for shape, count in self._unbound_of.pop(key, {}).items():
            self._unbound[shape] -= count
            if not self._unbound[shape]:
                del self._unbound[shape]
        if key in self._expected and key not in self._set_aside:
            bound = self._bound(key)
            groups = self._expected[key].groups
            if unbound := _pods(g._replace(size=g.size - bound[g.pod_set]) for g in groups):
                self._unbound_of[key] = unbound
                self._unbound.update(unbound)


class WorkerNodes(Nodes):
    """A worker's nodes, from its summary. The Workloads that have come or gone since are known."""

    def __init__(self, published: NodeSummary, key_here: Callable[[str], str]) -> None:
        super().__init__(summary.load(published, key_here))
        self._fixed_flavors = frozenset(published.fixed_flavors)
        before = published.unlisted_before
        self._unlisted_before = parse_time(before) if before else -math.inf
        self._holders: set[str] = set()
        for key in list(self.cache.workloads):
            self._recount(key)

    def expect(self, key: str, holder: WorkloadInfo | None, assumed: Assumed | None) -> None:
        (self._holders.add if holder else self._holders.discard)(key)
        super().expect(key, holder, assumed)

    def is_fixed(self, flavor: str) -> bool:
        return flavor in self._fixed_flavors

    def _awaits_pods(self, holder: WorkloadInfo) -> bool:
        assert holder.reservation
        is_listed = holder.key in self.cache.workloads
        return not is_listed and holder.reservation.since >= self._unlisted_before

    def _counts_pods_of(self, key: str) -> bool:
        return key in self._holders

    def _bound(self, key: str) -> Counter[str]:
        return Counter()


def _pods(groups: Iterable[PodGroup]) -> Counter[Shape]:
    pods = Counter[Shape]()
    for group in groups:
        if group.size > 0:
            pods[group.shape] += group.size
    return pods


def _accelerators(shape: Shape) -> set[str]:
    return {resource for resource, _ in shape.requests if is_accelerator(resource)}
