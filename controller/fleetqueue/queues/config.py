"""A cluster's queues, flavors and checks at one moment, and whether they are usable."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.conditions import State
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.multikueue import MultiKueueConfigSpec
from fleetqueue.api.models.provisioning import ProvisioningRequestConfigSpec
from fleetqueue.api.models.queues import ClusterQueueSpec, LocalQueueSpec, QuotaSpec
from fleetqueue.api.objects import (
    dig,
    split_key,
)
from fleetqueue.api.resources import PROVISIONING_REQUEST_CONFIG
from fleetqueue.queues.objects import Check, Cohort, MultiKueueCluster, Queue, RuntimeClass
from fleetqueue.workload.claims import ClaimTemplate, DeviceClass, Devices
from fleetqueue.workload.info import Rank
from fleetqueue.workload.limit_ranges import LimitRange
from fleetqueue.workload.published_devices import ResourceSlice, allocatable

MAX_COHORT_DEPTH = 32
FIXED, AUTOSCALED = "Fixed", "Autoscaled"
_BY_USAGE, _BY_RANK = "UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"


@dataclass(frozen=True)
class QueueConfig:
    cluster_queues: Mapping[str, Queue] = field(default_factory=dict)
    cohorts: Mapping[str, Cohort] = field(default_factory=dict)
    local_queues: Mapping[str, LocalQueueSpec] = field(default_factory=dict)
    flavors: Mapping[str, ResourceFlavorSpec] = field(default_factory=dict)
    node_pools: Mapping[str, str] = field(default_factory=dict)
    """Each flavor's annotation that says whether its nodes are fixed or autoscaled."""
    topologies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The levels of each, from the widest."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    multikueue_configs: Mapping[str, MultiKueueConfigSpec] = field(default_factory=dict)
    provisioning_configs: Mapping[str, ProvisioningRequestConfigSpec | None] = field(
        default_factory=dict
    )
    clusters: Mapping[str, MultiKueueCluster] = field(default_factory=dict)
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    limit_ranges: Mapping[str, LimitRange] = field(default_factory=dict)
    runtime_classes: Mapping[str, RuntimeClass] = field(default_factory=dict)
    claim_templates: Mapping[str, ClaimTemplate] = field(default_factory=dict)
    device_classes: Mapping[str, DeviceClass] = field(default_factory=dict)
    resource_slices: Mapping[str, ResourceSlice] = field(default_factory=dict)
    unread: frozenset[str] = frozenset()
    """The fields above that a worker's credentials may not read."""
    settings: Queueing = field(default_factory=Queueing)

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """For what others derive from these queues."""
        return {}

    @cached_property
    def _states(self) -> dict[str, State]:
        return {}

    @cached_property
    def limit_ranges_in(self) -> Mapping[str, list[LimitRange]]:
        """By namespace."""
        ranges: dict[str, list[LimitRange]] = {}
        for key in sorted(self.limit_ranges):
            ranges.setdefault(split_key(key)[0], []).append(self.limit_ranges[key])
        return ranges

    @cached_property
    def particular_namespaces(self) -> Collection[str]:
        """Those in which a pod may be counted differently than elsewhere."""
        return {split_key(key)[0] for key in (*self.limit_ranges, *self.claim_templates)}

    @cached_property
    def devices(self) -> Devices:
        return Devices(self.device_classes, list(allocatable(self.resource_slices.values())))

    @cached_property
    def knows_its_devices(self) -> bool:
        """False if it has none, or an autoscaler may add others for a pod that waits."""
        may_grow = AUTOSCALED in self.node_pools.values() or self.provisioned_flavors
        return bool(self.devices.slices) and not may_grow

    def counting_like(self, manager: "QueueConfig") -> "QueueConfig":
        """For a worker, whose configuration cannot be read, and which is sent the templates."""
        return replace(self, settings=manager.settings, claim_templates=manager.claim_templates)

    @cached_property
    def feeders(self) -> Mapping[str, list[str]]:
        """The LocalQueues of each ClusterQueue."""
        feeders: dict[str, list[str]] = {}
        for key, queue in self.local_queues.items():
            feeders.setdefault(queue.cluster_queue, []).append(key)
        return feeders

    @cached_property
    def flavor_resources(self) -> Mapping[tuple[str, str], ResourceFlavorSpec | None]:
        """What any ClusterQueue has a quota for, with the flavor."""
        listed = (fr for queue in self.cluster_queues.values() for fr in queue.nominal)
        return {fr: self.flavors.get(fr[0]) for fr in listed}

    @cached_property
    def _multikueue_checks(self) -> Mapping[str, str]:
        return {
            name: rule.name
            for name, queue in self.cluster_queues.items()
            for rule in reversed(queue.spec.checks)
            if self.is_multikueue(rule.name)
        }

    @cached_property
    def provisioned_flavors(self) -> Mapping[str, Collection[str]]:
        """By ClusterQueue, those behind a provisioning check, or one that may not be read."""
        found: dict[str, set[str]] = {}
        for name, queue in self.cluster_queues.items():
            for rule in queue.spec.checks:
                if self.is_provisioning(rule.name) or "checks" in self.unread:
                    every = (flavor.name for flavor in queue.spec.flavors)
                    found.setdefault(name, set()).update(rule.on_flavors or every)
        return found

    def place_by_usage(self, queue: str, used: float, rank: Rank) -> tuple[int, float, Rank]:
        """Sorts a ClusterQueue's Workloads. None passes one that would then preempt it."""
        known = self.cluster_queues.get(queue)
        policy = known.spec.preemption.within_cluster_queue if known else "Never"
        if policy == "Never":
            return 0, used, rank
        return rank.negated_priority, used if policy == "LowerPriority" else 0, rank

    @cached_property
    def ordered_by_usage(self) -> Collection[str]:
        """The ClusterQueues under admission fair sharing."""
        queues = self.cluster_queues.items() if self.settings.admission_fair_sharing else ()
        return {name for name, queue in queues if _admission_mode(queue.spec) == _BY_USAGE}

    @cached_property
    def has_reclaimers(self) -> bool:
        queues = self.cluster_queues.values()
        return any(queue.spec.preemption.reclaim_within_cohort != "Never" for queue in queues)

    def has_the_quota_of(self, other: "QueueConfig") -> bool:
        """Whether every Workload is counted, and fits, as it does there."""
        parts = "cluster_queues", "cohorts", "flavors", "limit_ranges", "runtime_classes"
        every = (
            *parts,
            "topologies",
            "claim_templates",
            "device_classes",
            "resource_slices",
            "knows_its_devices",
            "settings",
            "provisioned_flavors",
        )
        return all(getattr(self, part) == getattr(other, part) for part in every)

    def differs_only_in_workers(self, other: "QueueConfig") -> bool:
        """In their MultiKueueClusters, and in the checks, whose status names the inactive ones."""
        return replace(self, clusters=other.clusters, checks=other.checks) == other

    def levels_of(self, flavor: str) -> tuple[str, ...]:
        """The levels of a flavor's Topology; none if it has none, or that cannot be read."""
        spec = self.flavors.get(flavor)
        return self.topologies.get(spec.topology_name or "", ()) if spec else ()

    def uses_flavor(self, name: str) -> bool:
        """A Cohort's quota is of use only to a ClusterQueue that lists the flavor too."""
        return any(flavor == name for flavor, _ in self.flavor_resources)

    def lineage(self, cohort: str) -> list[str]:
        """The cohort and those above it. In a cycle, the last is a repetition."""
        path = [cohort]
        while path[-1] not in path[:-1] and len(path) <= MAX_COHORT_DEPTH:
            known = self.cohorts.get(path[-1])
            if not (known and known.spec.parent_name):
                break
            path.append(known.spec.parent_name)
        return path

    def cohort_fault(self, cohort: str) -> tuple[str, str] | None:
        """A reason and a message."""
        path, remedy = self.lineage(cohort), "change spec.parentName of one"
        if path[-1] in path[:-1]:
            cycle = " -> ".join(path[path.index(path[-1]) :])
            return "CohortCycle", f"the Cohorts {cycle} form a cycle; {remedy}"
        if len(path) > MAX_COHORT_DEPTH:
            return (
                "CohortTooDeep",
                f"Cohorts nest more than {MAX_COHORT_DEPTH} deep; {remedy}",
            )
        return None

    def cohort_state(self, name: str) -> State:
        if fault := self.cohort_fault(name):
            return State(False, fault[0], f"Its queues can't admit new workloads: {fault[1]}.")
        note = self._idle_weight(self.cohorts[name].spec)
        return State(True, "Ready", f"Its queues can share quota{note}")

    def is_strict(self, cluster_queue: str) -> bool:
        queue = self.cluster_queues.get(cluster_queue)
        return bool(queue and queue.spec.queueing_strategy == "StrictFIFO" and not queue.backfills)

    def uses_check(self, name: str) -> bool:
        return any(c.name == name for q in self.cluster_queues.values() for c in q.spec.checks)

    def is_multikueue(self, check: str) -> bool:
        return check in self.checks and self.checks[check].is_multikueue

    def is_provisioning(self, check: str) -> bool:
        return check in self.checks and self.checks[check].is_provisioning

    def provisioning_config(self, check: str) -> ProvisioningRequestConfigSpec | None:
        name = self.checks[check].parameters_of(PROVISIONING_REQUEST_CONFIG)
        return self.provisioning_configs.get(name or "")

    def is_provisioned(self, flavor: str) -> bool:
        """True if some queue has an autoscaler add the flavor's nodes for each job."""
        return any(flavor in flavors for flavors in self.provisioned_flavors.values())

    def multikueue_check(self, cluster_queue: str) -> str | None:
        return self._multikueue_checks.get(cluster_queue)

    def fleet_of(self, cluster_queue: str) -> MultiKueueConfigSpec | None:
        check = self.multikueue_check(cluster_queue)
        parameters = self.checks[check].spec.parameters if check else None
        return self.multikueue_configs.get(parameters.name) if parameters else None

    def automates_quota(self, cluster_queue: str) -> bool:
        fleet = self.fleet_of(cluster_queue)
        return fleet is not None and fleet.quota_management == "Automated"

    def workers_of(self, cluster_queue: str) -> list[str]:
        """The clusters that a queue may send jobs to, in the configured order."""
        fleet = self.fleet_of(cluster_queue)
        return fleet.clusters if fleet else []

    def counterpart(self, on_manager: str) -> str | None:
        """Where a worker's new LocalQueue leads, for a job in this ClusterQueue of the manager."""
        return next(
            (n for n in (on_manager, names.DERIVED_QUEUE) if n in self.cluster_queues), None
        )

    def on_worker_lost(self, local_queue: str) -> str | None:
        local = self.local_queues.get(local_queue)
        queue = self.cluster_queues.get(local.cluster_queue) if local else None
        return queue.on_worker_lost if queue else None

    def required_checks(
        self, cluster_queue: str, flavors: Collection[str], kept: Collection[str] = ()
    ) -> list[str]:
        return [
            rule.name
            for rule in self.cluster_queues[cluster_queue].spec.checks
            if not rule.on_flavors
            or rule.name in kept
            or any(flavor in flavors for flavor in rule.on_flavors)
        ]

    def checks_on_every_flavor(self, cluster_queue: str) -> list[str]:
        spec = self.cluster_queues[cluster_queue].spec
        every = {flavor.name for flavor in spec.flavors}
        return [rule.name for rule in spec.checks if every <= set(rule.on_flavors or every)]

    def cluster_queue_state(self, name: str) -> State:
        if name not in self._states:
            self._states[name] = self._state_of(self.cluster_queues[name])
        return self._states[name]

    def _state_of(self, queue: Queue) -> State:
        if faults := self._faults(queue):
            causes = ", ".join(message for _, message in faults)
            return State(False, faults[0][0], f"Can't admit new workloads: {causes}.")
        ignored = ", ".join(self._without_effect(queue.spec))
        note = "".join(f". {each}" for each in queue.notes)
        note += f". Without effect: {ignored}" if ignored else ""
        return State(True, "Ready", f"Can admit new workloads{note}{self._idle_weight(queue.spec)}")

    def admits_namespace(self, cluster_queue: str, namespace: str) -> bool:
        selector = self.cluster_queues[cluster_queue].spec.namespace_selector
        labels = self.namespaces.get(namespace, {"kubernetes.io/metadata.name": namespace})
        return selector is not None and ("namespaces" in self.unread or selector.matches(labels))

    def local_queue_state(self, key: str) -> State:
        queue = self.local_queues[key]
        name = queue.cluster_queue
        if queue.stop_policy != "None":
            return State(False, "Stopped", "LocalQueue is stopped")
        if name not in self.cluster_queues:
            return State(False, "ClusterQueueDoesNotExist", f"ClusterQueue {name} doesn't exist")
        if not (state := self.cluster_queue_state(name)).holds:
            message = f"ClusterQueue {name} is inactive. {state.message}"
            return State(False, "ClusterQueueIsInactive", message)
        note = f". Its weight has no effect until its ClusterQueue has {_BY_USAGE}"
        note = note if queue.fair_sharing and name not in self.ordered_by_usage else ""
        return State(True, "Ready", f"Can submit new workloads to localQueue{note}")

    def _faults(self, queue: Queue) -> list[tuple[str, str]]:
        spec = queue.spec
        flavors = [flavor.name for flavor in spec.flavors if flavor.name not in self.flavors]
        missing = [rule.name for rule in spec.checks if rule.name not in self.checks]
        missing = [] if "checks" in self.unread else missing
        inactive = [
            rule.name + check.why_inactive
            for rule in spec.checks
            if (check := self.checks.get(rule.name)) and not (check.active and check.active.holds)
        ]
        fleet = [rule for rule in spec.checks if self.is_multikueue(rule.name)]
        several = [rule.name for rule in fleet] if len(fleet) > 1 else []
        all_flavors = {flavor.name for flavor in spec.flavors}
        partial = [r.name for r in fleet if r.on_flavors and all_flavors - set(r.on_flavors)]
        faults = [("Terminating", "it is being deleted")] if queue.terminating else []
        faults += [("Stopped", "is stopped")] if spec.stop_policy != "None" else []
        if spec.cohort_name and (fault := self.cohort_fault(spec.cohort_name)):
            faults.append(fault)
        return faults + [
            (reason, f"{text}: {', '.join(culprits)}")
            for reason, text, culprits in (
                ("FlavorNotFound", "references missing ResourceFlavor(s)", flavors),
                ("TopologyNotFound", "references missing Topology(s)", self._no_topology(spec)),
                ("AdmissionCheckNotFound", "references missing AdmissionCheck(s)", missing),
                ("AdmissionCheckInactive", "references inactive AdmissionCheck(s)", inactive),
                ("MultipleMultiKueueAdmissionChecks", "has several MultiKueue checks", several),
                (
                    "MultiKueueAdmissionCheckAppliedPerFlavor",
                    "a MultiKueue check must apply to all flavors",
                    partial,
                ),
            )
            if culprits
        ]

    def _no_topology(self, spec: ClusterQueueSpec) -> list[str]:
        # A manager's workers place the pods, each by its own Topology.
        if "topologies" in self.unread or any(self.is_multikueue(r.name) for r in spec.checks):
            return []
        flavors = ((f.name, self.flavors[f.name]) for f in spec.flavors if f.name in self.flavors)
        return [
            f"{flavor.topology_name} (of flavor {name})"
            for name, flavor in flavors
            if flavor.topology_name and flavor.topology_name not in self.topologies
        ]

    def _without_effect(self, spec: ClusterQueueSpec) -> list[str]:
        mode = _admission_mode(spec)
        rules = spec.flavor_fungibility
        looks_on = rules.when_can_borrow == rules.when_can_preempt == "TryNextFlavor"
        used = {
            "flavorFungibility.preference without TryNextFlavor for both": rules.preference
            and not looks_on,
            f"an admissionMode other than {_BY_USAGE}": mode not in (None, _BY_USAGE, _BY_RANK),
            "admissionScope, until the configuration sets admissionFairSharing": mode == _BY_USAGE
            and not self.settings.admission_fair_sharing,
            f"a flavor's {names.NODES_ANNOTATION} other than Fixed or Autoscaled": any(
                self.node_pools.get(f.name) not in (None, FIXED, AUTOSCALED) for f in spec.flavors
            ),
        }
        return [name for name, value in used.items() if value]

    def _idle_weight(self, spec: QuotaSpec) -> str:
        if self.settings.fair_sharing or not spec.fair_sharing:
            return ""
        return ". Its weight has no effect until the configuration sets fairSharing"


def _admission_mode(spec: ClusterQueueSpec) -> object:
    return dig(spec.admission_scope, "admissionMode")
