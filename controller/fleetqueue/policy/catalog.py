"""A cluster's queues, flavors and checks at one moment, and whether they are usable."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fleetqueue.api import conditions, names, quantity
from fleetqueue.api.conditions import State
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.multikueue import AdmissionCheckSpec, ClusterSource, MultiKueueConfigSpec
from fleetqueue.api.models.queues import ClusterQueueSpec, LocalQueueSpec
from fleetqueue.api.objects import Json, annotations_of, is_deleting, key_of, labels_of, split_key
from fleetqueue.policy.requests import Amounts


@dataclass(frozen=True)
class Queue:
    spec: ClusterQueueSpec
    terminating: bool = False
    on_worker_lost: str | None = None

    @cached_property
    def nominal(self) -> dict[tuple[str, str], int]:
        """By flavor and resource."""
        return {
            (flavor.name, quota.name): quantity.parse_units(quota.name, quota.nominal_quota)
            for flavor in self.spec.flavors
            for quota in flavor.resources
        }

    @property
    def may_preempt(self) -> bool:
        policy = self.spec.preemption
        return {policy.within_cluster_queue, policy.reclaim_within_cohort} != {"Never"}

    @classmethod
    def of(cls, obj: Json) -> "Queue":
        policy = annotations_of(obj).get(names.ON_WORKER_LOST_ANNOTATION)
        return cls(ClusterQueueSpec.model_validate(obj.get("spec", {})), is_deleting(obj), policy)


@dataclass(frozen=True)
class Check:
    spec: AdmissionCheckSpec
    active: State | None

    @classmethod
    def of(cls, obj: Json) -> "Check":
        spec = AdmissionCheckSpec.model_validate(obj["spec"])
        return cls(spec, conditions.state_of(obj, conditions.ACTIVE))

    @property
    def is_multikueue(self) -> bool:
        return self.spec.controller_name == names.MULTIKUEUE_CONTROLLER


@dataclass(frozen=True)
class Member:
    """A MultiKueueCluster, without its status."""

    cluster_source: ClusterSource = field(default_factory=ClusterSource)
    labels: Mapping[str, str] = field(default_factory=dict)
    draining: bool = False
    weight: int = 0

    @classmethod
    def of(cls, obj: Json) -> "Member":
        state = annotations_of(obj).get(names.DRAIN_STATE_ANNOTATION)
        source = ClusterSource.model_validate(obj["spec"]["clusterSource"])
        labels = labels_of(obj) | {names.NAME_LABEL: key_of(obj)}
        draining = state in ("Draining", "DrainComplete")
        return cls(source, labels, draining, weight_of(obj) or 0)


def weight_of(cluster: Json) -> int | None:
    """None if the annotation is not a whole number."""
    text = annotations_of(cluster).get(names.WEIGHT_ANNOTATION, "0").strip()
    return int(text) if re.fullmatch("[-+]?[0-9]{1,9}", text) else None


@dataclass(frozen=True)
class Catalog:
    cluster_queues: Mapping[str, Queue] = field(default_factory=dict)
    local_queues: Mapping[str, LocalQueueSpec] = field(default_factory=dict)
    flavors: Mapping[str, ResourceFlavorSpec] = field(default_factory=dict)
    checks: Mapping[str, Check] = field(default_factory=dict)
    fleets: Mapping[str, MultiKueueConfigSpec] = field(default_factory=dict)
    members: Mapping[str, Member] = field(default_factory=dict)
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    limit_ranges: Mapping[str, Amounts] = field(default_factory=dict)
    overheads: Mapping[str, Amounts] = field(default_factory=dict)
    unread: frozenset[str] = frozenset()
    """The fields above that a worker's credentials may not read."""

    @cached_property
    def container_defaults(self) -> Mapping[str, Amounts]:
        """By namespace."""
        defaults: dict[str, Amounts] = {}
        for key in sorted(self.limit_ranges):
            namespace, _ = split_key(key)
            defaults[namespace] = {**self.limit_ranges[key], **defaults.get(namespace, {})}
        return defaults

    @cached_property
    def feeders(self) -> Mapping[str, list[str]]:
        """The LocalQueues of each ClusterQueue."""
        feeders: dict[str, list[str]] = {}
        for key, queue in self.local_queues.items():
            feeders.setdefault(queue.cluster_queue, []).append(key)
        return feeders

    def uses_flavor(self, name: str) -> bool:
        return any(f.name == name for q in self.cluster_queues.values() for f in q.spec.flavors)

    def uses_check(self, name: str) -> bool:
        return any(c.name == name for q in self.cluster_queues.values() for c in q.spec.checks)

    def is_multikueue(self, check: str) -> bool:
        return check in self.checks and self.checks[check].is_multikueue

    def multikueue_check(self, cluster_queue: str) -> str | None:
        queue = self.cluster_queues.get(cluster_queue)
        rules = queue.spec.checks if queue else []
        return next((rule.name for rule in rules if self.is_multikueue(rule.name)), None)

    def fleet_of(self, cluster_queue: str) -> MultiKueueConfigSpec | None:
        check = self.multikueue_check(cluster_queue)
        parameters = self.checks[check].spec.parameters if check else None
        return self.fleets.get(parameters.name) if parameters else None

    def workers_of(self, cluster_queue: str) -> list[str]:
        """The clusters that a queue may send jobs to, in the configured order."""
        fleet = self.fleet_of(cluster_queue)
        return fleet.clusters if fleet else []

    def on_worker_lost(self, local_queue: str) -> str | None:
        local = self.local_queues.get(local_queue)
        queue = self.cluster_queues.get(local.cluster_queue) if local else None
        return queue.on_worker_lost if queue else None

    def required_checks(self, cluster_queue: str, flavors: Collection[str]) -> list[str]:
        return [
            rule.name
            for rule in self.cluster_queues[cluster_queue].spec.checks
            if not rule.on_flavors or any(flavor in flavors for flavor in rule.on_flavors)
        ]

    def cluster_queue_state(self, name: str) -> State:
        queue = self.cluster_queues[name]
        if faults := self._faults(queue):
            causes = ", ".join(message for _, message in faults)
            return State(False, faults[0][0], f"Can't admit new workloads: {causes}.")
        ignored = ", ".join(self._unsupported(queue.spec))
        note = f". Not supported, and without effect: {ignored}" if ignored else ""
        return State(True, "Ready", f"Can admit new workloads{note}")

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
        note = ". Not supported, and without effect: fairSharing" if queue.fair_sharing else ""
        return State(True, "Ready", f"Can submit new workloads to localQueue{note}")

    def _faults(self, queue: Queue) -> list[tuple[str, str]]:
        spec = queue.spec
        flavors = [flavor.name for flavor in spec.flavors if flavor.name not in self.flavors]
        missing = [rule.name for rule in spec.checks if rule.name not in self.checks]
        missing = [] if "checks" in self.unread else missing
        inactive = [
            f"{rule.name} ({check.active.message})" if check.active else rule.name
            for rule in spec.checks
            if (check := self.checks.get(rule.name)) and not (check.active and check.active.holds)
        ]
        fleet = [rule for rule in spec.checks if self.is_multikueue(rule.name)]
        several = [rule.name for rule in fleet] if len(fleet) > 1 else []
        all_flavors = {flavor.name for flavor in spec.flavors}
        partial = [r.name for r in fleet if r.on_flavors and all_flavors - set(r.on_flavors)]
        faults = [("Terminating", "it is being deleted")] if queue.terminating else []
        faults += [("Stopped", "is stopped")] if spec.stop_policy != "None" else []
        return faults + [
            (reason, f"{text}: {', '.join(culprits)}")
            for reason, text, culprits in (
                ("FlavorNotFound", "references missing ResourceFlavor(s)", flavors),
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

    def _unsupported(self, spec: ClusterQueueSpec) -> list[str]:
        fungibility = spec.flavor_fungibility
        used = {
            "flavorFungibility.whenCanPreempt": fungibility.when_can_preempt != "TryNextFlavor",
            "flavorFungibility.preference": fungibility.preference == "PreemptionOverBorrowing",
            "fairSharing": spec.fair_sharing,
            "admissionScope": spec.admission_scope,
            "concurrentAdmissionPolicy": spec.concurrent_admission_policy,
            "topologyName of a flavor": any(
                self.flavors[flavor.name].topology_name for flavor in spec.flavors
            ),
        }
        return [name for name, value in used.items() if value]
