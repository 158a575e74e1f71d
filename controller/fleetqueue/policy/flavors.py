"""Choosing a flavor for each resource group of each pod set."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from fleetqueue.api.models.queues import ResourceGroup
from fleetqueue.api.objects import Json, put
from fleetqueue.api.quantity import format_units
from fleetqueue.policy.catalog import Catalog
from fleetqueue.policy.needs import Needs, PodSetNeed
from fleetqueue.policy.quota import Ledger
from fleetqueue.policy.workloads import Slot, Usage


@dataclass(frozen=True)
class Fit:
    admission: Json
    """As it is written to the Workload's status."""
    usage: Usage
    borrows: bool


@dataclass(frozen=True)
class Misfit:
    """The message names no amount that changes as others come and go, so it is rarely rewritten."""

    message: str


def assign(needs: Needs, queue: str, catalog: Catalog, ledger: Ledger) -> Fit | Misfit:
    search = _Search(queue, catalog, ledger)
    assignments = []
    for need in needs.pod_sets:
        assignment = search.place(need)
        if isinstance(assignment, Misfit):
            return Misfit(f"couldn't assign flavors to pod set {need.name}: {assignment.message}")
        assignments.append(assignment)
    admission = {"clusterQueue": queue, "podSetAssignments": assignments}
    borrows = any(ledger.unused_nominal(queue, slot) < n for slot, n in search.taken.items())
    return Fit(admission, dict(search.taken), borrows)


def format_amounts(amounts: Mapping[str, int]) -> dict[str, str]:
    return {resource: format_units(resource, units) for resource, units in amounts.items()}


class _Search:
    """Remembers what earlier pod sets of the same Workload have taken."""

    def __init__(self, queue: str, catalog: Catalog, ledger: Ledger) -> None:
        self.taken: Counter[Slot] = Counter()
        self._queue = queue
        self._spec = catalog.cluster_queues[queue].spec
        self._catalog = catalog
        self._ledger = ledger

    def place(self, need: PodSetNeed) -> Json | Misfit:
        groups = self._spec.resource_groups or []
        covered = {resource for group in groups for resource in group.covered_resources}
        total = {**need.total, **({"pods": need.count} if "pods" in covered else {})}
        if uncovered := [name for name, units in total.items() if units and name not in covered]:
            return Misfit(f"resource {uncovered[0]} unavailable in ClusterQueue")
        flavors: dict[str, str] = {}
        for group in groups:
            if wanted := {name: total[name] for name in group.covered_resources if name in total}:
                flavor = self._choose(need, group, wanted)
                if isinstance(flavor, Misfit):
                    return flavor
                flavors |= dict.fromkeys(wanted, flavor)
                self.taken.update({(flavor, name): units for name, units in wanted.items()})
        assignment = {"name": need.name, "count": need.count}
        put(assignment, "flavors", flavors)
        put(assignment, "resourceUsage", format_amounts({name: total[name] for name in flavors}))
        return assignment

    def _choose(
        self, need: PodSetNeed, group: ResourceGroup, wanted: Mapping[str, int]
    ) -> str | Misfit:
        objections = []
        by_borrowing = None
        for name in (flavor.name for flavor in group.flavors):
            asked = {(name, r): self.taken[name, r] + units for r, units in wanted.items()}
            objection = need.objection_to(name, self._catalog.flavors[name]) or self._lack(asked)
            if objection:
                objections.append(objection)
            elif self._spec.flavor_fungibility.when_can_borrow == "MayStopSearch" or all(
                units <= self._ledger.unused_nominal(self._queue, s) for s, units in asked.items()
            ):
                return name
            else:
                by_borrowing = by_borrowing or name
        return by_borrowing or Misfit(", ".join(objections))

    def _lack(self, asked: Usage) -> str | None:
        short = [s for s, units in asked.items() if units > self._ledger.available(self._queue, s)]
        for flavor, resource in short:
            most = self._ledger.capacity(self._queue, (flavor, resource))
            if asked[flavor, resource] > most:
                return (
                    f"insufficient quota for {resource} in flavor {flavor}, request > maximum "
                    f"capacity ({format_units(resource, asked[flavor, resource])} > "
                    f"{format_units(resource, most)})"
                )
        if not short:
            return None
        flavor, resource = short[0]
        amount = format_units(resource, asked[short[0]])
        return f"insufficient unused quota for {resource} in flavor {flavor}, {amount} requested"
