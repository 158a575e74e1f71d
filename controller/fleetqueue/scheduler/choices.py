"""The flavors that one shape of Workload could get in one ClusterQueue, whatever else runs.

This is worked out once for each catalog, so an attempt at admission only compares numbers.
"""

import itertools
import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from fleetqueue.api.objects import Json, put
from fleetqueue.api.quantity import format_units
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.quota_tree import Node
from fleetqueue.scheduler.needs import Needs, PodSetNeed
from fleetqueue.workload.model import Usage

# Pod sets and resource groups multiply. Past this, preemption tries the likeliest combinations.
MAX_COMBINATIONS = 64


class Option(NamedTuple):
    flavor: str
    usage: Usage
    objection: str | None


class Part(NamedTuple):
    """What one pod set takes from one resource group."""

    pod_set: str
    options: list[Option]
    uncovered: str = ""
    """A resource that is in no group; there are no options then."""


class Choice(NamedTuple):
    admission: Json
    usage: Usage


class Choices:
    def __init__(self, needs: Needs, queue: Node, queue_config: QueueConfig) -> None:
        self.queue = queue
        self.spec = queue_config.cluster_queues[queue.name].spec
        self._pod_sets = needs.pod_sets
        self.parts = [
            part for need in needs.pod_sets for part in self._parts_of(need, queue_config)
        ]
        self._made: dict[tuple[str, ...], Choice] = {}

    def choice(self, flavors: tuple[str, ...]) -> Choice:
        """Given a flavor for each part."""
        if flavors not in self._made:
            self._made[flavors] = self._make(flavors)
        return self._made[flavors]

    @cached_property
    def possible(self) -> list[Choice]:
        """Those that would fit if nothing ran, in the queue's order of flavors."""
        combinations = list(itertools.islice(itertools.product(*self._suitable), MAX_COMBINATIONS))
        if not self.is_exhaustive:
            combinations += [
                tuple(flavor.name if flavor.name in names else names[0] for names in self._suitable)
                for flavor in self.spec.flavors
            ]
        return [c for c in map(self.choice, dict.fromkeys(combinations)) if self._holds(c.usage)]

    @cached_property
    def is_exhaustive(self) -> bool:
        return math.prod(map(len, self._suitable)) <= MAX_COMBINATIONS

    @cached_property
    def _suitable(self) -> list[list[str]]:
        return [
            [o.flavor for o in part.options if not o.objection and self._holds(o.usage)]
            for part in self.parts
        ]

    def _holds(self, usage: Usage) -> bool:
        return all(units <= self.queue.capacity(slot) for slot, units in usage.items())

    def _parts_of(self, need: PodSetNeed, queue_config: QueueConfig) -> list[Part]:
        groups = self.spec.resource_groups or []
        covered = {resource for group in groups for resource in group.covered_resources}
        total = {**need.total, **({"pods": need.count} if "pods" in covered else {})}
        uncovered = [name for name, units in total.items() if units and name not in covered]
        if uncovered and queue_config.settings.resources.quota_check_strategy == "BlockUndeclared":
            return [Part(need.name, [], uncovered[0])]

        def option(flavor: str, resources: list[str]) -> Option:
            usage = {(flavor, resource): total[resource] for resource in resources}
            return Option(flavor, usage, need.objection_to(flavor, queue_config.flavors[flavor]))

        return [
            Part(need.name, [option(flavor.name, wanted) for flavor in group.flavors])
            for group in groups
            if (wanted := [name for name in group.covered_resources if name in total])
        ]

    def _make(self, flavors: tuple[str, ...]) -> Choice:
        taken: dict[str, Usage] = {need.name: {} for need in self._pod_sets}
        usage: Usage = {}
        for part, flavor in zip(self.parts, flavors, strict=True):
            option = next(option for option in part.options if option.flavor == flavor)
            taken[part.pod_set] |= option.usage
            usage |= {slot: usage.get(slot, 0) + units for slot, units in option.usage.items()}
        assignments = [_assignment(need, taken[need.name]) for need in self._pod_sets]
        return Choice({"clusterQueue": self.queue.name, "podSetAssignments": assignments}, usage)


def format_amounts(amounts: Mapping[str, int]) -> dict[str, str]:
    return {resource: format_units(resource, units) for resource, units in amounts.items()}


def _assignment(need: PodSetNeed, usage: Usage) -> Json:
    assignment = {"name": need.name, "count": need.count}
    put(assignment, "flavors", {resource: flavor for flavor, resource in usage})
    put(assignment, "resourceUsage", format_amounts({slot[1]: n for slot, n in usage.items()}))
    return assignment
