"""Chooses a flavor for each resource group of each pod set, from the quota that is available.

What an equivalence class could get in a ClusterQueue is worked out once, as `Choices`. An attempt
at admission then only compares numbers.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from fleetqueue.api.objects import Json, put
from fleetqueue.api.quantity import format_amounts, format_units, ratio
from fleetqueue.api.topology_assignment import DELAYED, TopologyAssignment
from fleetqueue.nodes.filters import mismatch
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.quota_tree import QuotaNode
from fleetqueue.scheduler.requests import PodSetRequests, Requests
from fleetqueue.scheduler.status import Code, Status
from fleetqueue.scheduler.topology import flavors as topology
from fleetqueue.workload.info import FlavorResource, Usage, flavor_resource

# Pod sets and resource groups multiply. Past this, preemption tries the likeliest combinations.
MAX_COMBINATIONS = 64
_COUNT = itemgetter("count")


class Option(NamedTuple):
    flavor: str
    usage: Usage
    mismatch: str | None
    """Why the pods could not run on this flavor's nodes."""


class Part(NamedTuple):
    """What one pod set takes from one resource group."""

    pod_set: str
    options: list[Option]
    if_none: str = ""
    """Why there are no options, if so."""


class Choice(NamedTuple):
    admission: Json
    usage: Usage
    pod_sets: Sequence[PodSetRequests]


class Choices:
    def __init__(self, requests: Requests, queue: QuotaNode, queue_config: QueueConfig) -> None:
        self.queue = queue
        self.spec = queue_config.cluster_queues[queue.name].spec
        self._pod_sets = requests.pod_sets
        self._has_workers = queue_config.multikueue_check(queue.name) is not None
        self._flavors = queue_config.flavors
        self._provisioned = queue_config.provisioned_flavors.get(queue.name, ())
        self.parts = [
            part for pod_set in requests.pod_sets for part in self._parts_of(pod_set, queue_config)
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
        if self.only:
            return [self.only] if self.queue.fits_when_empty(self.only.usage) else []
        combinations = list(itertools.islice(itertools.product(*self._suitable), MAX_COMBINATIONS))
        if not self.is_exhaustive:
            combinations += [
                tuple(flavor.name if flavor.name in names else names[0] for names in self._suitable)
                for flavor in self.spec.flavors
            ]
        choices = map(self.choice, dict.fromkeys(combinations))
        return [choice for choice in choices if self.queue.fits_when_empty(choice.usage)]

    @cached_property
    def only(self) -> Choice | None:
        """Where there is nothing to choose, as with one flavor."""
        listed = [part.options for part in self.parts]
        if all(len(options) == 1 and not options[0].mismatch for options in listed):
            return self.choice(tuple(options[0].flavor for options in listed))
        return None

    @cached_property
    def is_exhaustive(self) -> bool:
        return bool(self.only) or math.prod(map(len, self._suitable)) <= MAX_COMBINATIONS

    @cached_property
    def _suitable(self) -> list[list[str]]:
        fits = self.queue.fits_when_empty
        return [
            [o.flavor for o in part.options if not o.mismatch and fits(o.usage)]
            for part in self.parts
        ]

    def _parts_of(self, pod_set: PodSetRequests, queue_config: QueueConfig) -> list[Part]:
        groups = self.spec.resource_groups or []
        covered = {resource for group in groups for resource in group.covered_resources}
        total = {**pod_set.total, **({"pods": pod_set.count} if "pods" in covered else {})}
        asked = pod_set.topology
        needs_flavor = asked and pod_set.count and not asked.pod_set_group_name
        if needs_flavor and covered.isdisjoint(total):  # then a request of 0 chooses the flavor
            total |= dict.fromkeys(pod_set.pod.named_resources - total.keys(), 0)
        uncovered = [name for name, units in total.items() if units and name not in covered]
        if uncovered and queue_config.settings.resources.quota_check_strategy == "BlockUndeclared":
            return [Part(pod_set.name, [], f"resource {uncovered[0]} unavailable in ClusterQueue")]

        def option(flavor: str, resources: list[str]) -> Option:
            usage = {flavor_resource(flavor, name): total[name] for name in resources}
            cause = mismatch(pod_set.pod, flavor, queue_config.flavors[flavor])
            # A flavor that only meters something, such as credits, need have no Topology.
            on_node = pod_set.on_node.keys() & resources
            has_nodes = on_node - {"pods"} or queue_config.levels_of(flavor)
            if (has_nodes or (needs_flavor and not any(usage.values()))) and not cause:
                cause = topology.mismatch(pod_set.topology, flavor, self.queue.name, queue_config)
            return Option(flavor, usage, cause or None)

        def part(flavors: list[str], resources: list[str]) -> Part:
            bound = {pod_set.flavors[name] for name in resources if name in pod_set.flavors}
            options = [option(flavor, resources) for flavor in flavors if bound <= {flavor}]
            return Part(pod_set.name, options, f"no quota in flavor {' and '.join(sorted(bound))}")

        parts = [
            part([flavor.name for flavor in group.flavors], wanted)
            for group in groups
            if (wanted := [name for name in group.covered_resources if name in total])
        ]
        if needs_flavor and not parts:
            return [Part(pod_set.name, [], "it requests a topology, but no resource with a flavor")]
        return parts

    def _make(self, flavors: tuple[str, ...]) -> Choice:
        taken: dict[str, Usage] = {pod_set.name: {} for pod_set in self._pod_sets}
        usage: Usage = {}
        for part, flavor in zip(self.parts, flavors, strict=True):
            option = next(option for option in part.options if option.flavor == flavor)
            taken[part.pod_set] |= option.usage
            usage |= _on_top_of(usage, option)
        assignments = [_assignment(pod_set, taken[pod_set.name]) for pod_set in self._pod_sets]
        for pod_set, assignment in zip(self._pod_sets, assignments, strict=True):
            in_topology = {f for f, _ in taken[pod_set.name] if self._flavors[f].topology_name}
            awaits_nodes = not in_topology.isdisjoint(self._provisioned)
            if awaits_nodes or (self._has_workers and (pod_set.topology or in_topology)):
                assignment[DELAYED] = "Pending"
        admission = {"clusterQueue": self.queue.name, "podSetAssignments": assignments}
        return Choice(admission, usage, self._pod_sets)


def _assignment(pod_set: PodSetRequests, usage: Usage) -> Json:
    assignment = {"name": pod_set.name, "count": pod_set.count}
    put(assignment, "flavors", {resource: flavor for flavor, resource in usage})
    put(assignment, "resourceUsage", format_amounts({fr[1]: n for fr, n in usage.items()}))
    return assignment


class Assignment(NamedTuple):
    admission: Json
    """As it is written to the Workload's status. Equivalent Workloads share it."""
    usage: Usage
    borrows: int
    """From how far up the tree of cohorts; 0 if it does not."""
    pod_sets: Sequence[PodSetRequests] = ()
    domains: Mapping[str, TopologyAssignment] = {}
    """Where the pods of each pinned pod set would go."""
    spread: tuple[int, int, int] | None = None
    """How far apart they would be, if that is known. Less is tighter."""

    @classmethod
    def of(cls, choice: Choice, queue: QuotaNode) -> "Assignment":
        return cls(
            choice.admission, choice.usage, queue.borrowing_depth(choice.usage), choice.pod_sets
        )

    @property
    def choice(self) -> Choice:
        return Choice(self.admission, self.usage, self.pod_sets)

    @property
    def queue(self) -> str:
        name: str = self.admission["clusterQueue"]
        return name

    @property
    def pods(self) -> int:
        return sum(map(_COUNT, self.admission["podSetAssignments"]))


def assign(choices: Choices, *, when_empty: bool = False) -> Assignment | Status:
    """`when_empty` asks whether it could ever fit."""
    queue = choices.queue
    if not when_empty and (only := choices.only) and queue.fits(only.usage):
        return Assignment.of(only, queue)
    fits = queue.fits_when_empty if when_empty else queue.fits
    stops_at_borrowing = choices.spec.flavor_fungibility.when_can_borrow == "MayStopSearch"
    taken: Usage = {}
    flavors = []
    for part in choices.parts:
        best: tuple[int, str, Usage] | None = None
        for option in part.options:
            asked = _on_top_of(taken, option)
            if option.mismatch or not fits(asked):
                continue
            depth = 0 if stops_at_borrowing else queue.borrowing_depth(asked)
            if best is None or depth < best[0]:
                best = depth, option.flavor, asked
            if not depth:
                break
        if best is None:
            available = queue.capacity if when_empty else queue.available
            return _in_another_order(choices, when_empty) or _why_not(part, taken, queue, available)
        flavors.append(best[1])
        taken |= best[2]
    return Assignment.of(choices.choice(tuple(flavors)), queue)


def scarcest(frs: Iterable[FlavorResource]) -> FlavorResource:
    """An accelerator is what users think of as short, even if CPU or memory is short as well."""
    return max(frs, key=lambda fr: ("/" in fr[1], "gpu" in fr[1]))


def _on_top_of(taken: Usage, option: Option) -> Usage:
    if not taken:
        return option.usage
    return {fr: taken.get(fr, 0) + units for fr, units in option.usage.items()}


def _in_another_order(choices: Choices, when_empty: bool) -> Assignment | None:
    """An earlier pod set may have taken the one flavor that suits a later one."""
    for choice in choices.possible if len(choices.parts) > 1 else ():
        if when_empty or choices.queue.fits(choice.usage):
            return Assignment.of(choice, choices.queue)
    return None


def _why_not(
    part: Part, taken: Usage, queue: QuotaNode, available: Callable[[FlavorResource], int]
) -> Status:
    """What is `missing` is named in the flavor that comes closest."""
    causes, missing = [], []
    for option in part.options:
        if option.mismatch:
            causes.append(option.mismatch)
            continue
        asked = _on_top_of(taken, option)
        short = [fr for fr, units in asked.items() if units > available(fr)]
        fr = scarcest([fr for fr in short if asked[fr] > queue.capacity(fr)] or short)
        causes.append(_insufficient(fr, asked[fr], queue.capacity(fr)))
        missing.append((fr, asked[fr]))
    listed = ", ".join(causes) or part.if_none
    message = f"couldn't assign flavors to pod set {part.pod_set}: {listed}"
    if not missing:
        return Status(Code.UNSCHEDULABLE, "quota", message, cause=listed)
    closest = max(missing, key=lambda each: ratio(available(each[0]), each[1]))
    return Status(Code.NO_CAPACITY, "quota", message, missing=(closest,))


def _insufficient(fr: FlavorResource, units: int, capacity: int) -> str:
    flavor, resource = fr
    amount, quota = format_units(resource, units), f"quota for {resource} in flavor {flavor}"
    if units <= capacity:
        return f"insufficient unused {quota}, {amount} requested"
    most = format_units(resource, capacity)
    return f"insufficient {quota}, request > maximum capacity ({amount} > {most})"
