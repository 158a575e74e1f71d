"""One cluster of a replay: its own scheduler, its Workloads and its machines."""

from collections.abc import Iterator
from dataclasses import replace

from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.nodes import pools, summary
from fleetqueue.nodes.model import HOSTNAME
from fleetqueue.sandbox.replay.clusters import ClusterSpec
from fleetqueue.sandbox.replay.machines import Machines
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.plan import Verdict
from fleetqueue.scheduler.scheduler import Scheduler
from fleetqueue.scheduler.worker_nodes import WorkerNodes
from fleetqueue.workload.info import QuotaReservation, WorkloadInfo


class Cluster:
    def __init__(
        self, spec: ClusterSpec, scheduler: Scheduler, *, packs: bool, sees_nodes: bool
    ) -> None:
        self.spec, self.scheduler = spec, scheduler
        self.workloads: dict[str, WorkloadInfo] = {}
        self.has_changed = True
        self.moved: set[str] = set()
        """The Workloads that have got nodes since its last summary."""
        self.machines = Machines(
            spec.nodes, scheduler.observe_pod if sees_nodes else lambda old, new: None, packs=packs
        )
        self._nodes = scheduler.own_nodes()
        for name, node in spec.nodes.items() if sees_nodes else ():
            scheduler.observe_node(name, node)
        scheduler.configure(spec.queues)
        flavors = spec.queues.flavors
        wanted = {key for flavor in flavors.values() for key in flavor.node_labels or ()}
        wanted |= {key for name in flavors for key in spec.queues.levels_of(name)} - {HOSTNAME}
        self._classes = summary.classify(self._nodes.cache.inventory, wanted)

    def set(self, key: str, info: WorkloadInfo | None) -> None:
        if info:
            self.workloads[key] = info
        else:
            self.workloads.pop(key, None)
        if not (info and info.reservation):
            self.machines.delete(key)
            self.moved.discard(key)
        self.scheduler.observe(key, info)
        self.has_changed = True

    def decide(self, now: float) -> Iterator[tuple[str, Verdict | None]]:
        self.has_changed = False
        for key in dict.fromkeys(key for step in self.scheduler.run(now) for key in step):
            if key in self.workloads:
                yield key, self.scheduler.verdict(key)

    def reserve(self, key: str, assignment: Assignment, now: float, *, admits: bool) -> None:
        queue, usage, admission = assignment.queue, assignment.usage, assignment.admission
        held = QuotaReservation(queue, usage, admits, now, admission=admission, admitted_at=now)
        self.set(key, replace(self.workloads[key], waiting=False, reservation=held))
        for group in self._nodes.groups(assignment) if admits else ():
            self.machines.create(key, group, assignment.domains.get(group.pod_set))

    @property
    def is_crowded(self) -> bool:
        """True if its operator would publish a summary unasked."""
        queues, cache = self.spec.queues, self._nodes.cache
        return any(pools.is_crowded(name, queues, cache, self.moved) for name in queues.flavors)

    def node_summary(self, now: float) -> WorkerNodes:
        nodes, holders, flavors = (
            self._nodes,
            self.scheduler.local.holders,
            self.spec.queues.flavors,
        )
        placed = {key: info for key, info in holders.items() if nodes.is_placed(key)}
        content = summary.summarize(nodes.cache, self._classes, placed, holders, now)
        content["fixedFlavors"] = list(filter(nodes.is_fixed, flavors))
        self.moved.clear()
        return WorkerNodes(NodeSummary.model_validate(content), str)
