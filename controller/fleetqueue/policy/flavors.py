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
class Shortage:
    resource: str
    needed: int
    free: int


@dataclass(frozen=True)
class Misfit:
    """The message names no amount that changes as others come and go, so it is rarely rewritten."""

    message: str
    shortage: Shortage | None = None
    """In the flavor that comes closest."""


def assign(
    needs: Needs, queue: str, catalog: Catalog, ledger: Ledger, *, when_empty: bool = False
) -> Fit | Misfit:
    """`when_empty` asks whether it could ever fit."""
    search = _Search(queue, catalog, ledger, when_empty)
    assignments = []
    for need in needs.pod_sets:
        assignment = search.place(need)
        if isinstance(assignment, Misfit):
            message = f"couldn't assign flavors to pod set {need.name}: {assignment.message}"
            return Misfit(message, assignment.shortage)
        assignments.append(assignment)
    admission = {"clusterQueue": queue, "podSetAssignments": assignments}
    borrows = any(ledger.unused_nominal(queue, slot) < n for slot, n in search.taken.items())
    return Fit(admission, dict(search.taken), borrows)


def format_amounts(amounts: Mapping[str, int]) -> dict[str, str]:
    return {resource: format_units(resource, units) for resource, units in amounts.items()}


class _Search:
    """Remembers what earlier pod sets of the same Workload have taken."""

    def __init__(self, queue: str, catalog: Catalog, ledger: Ledger, when_empty: bool) -> None:
        self.taken: Counter[Slot] = Counter()
        self._queue = queue
        self._spec = catalog.cluster_queues[queue].spec
        self._catalog = catalog
        self._ledger = ledger
        self._room = ledger.capacity if when_empty else ledger.available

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
        misfits = []
        by_borrowing = None
        for name in (flavor.name for flavor in group.flavors):
            asked = {(name, r): self.taken[name, r] + units for r, units in wanted.items()}
            objection = need.objection_to(name, self._catalog.flavors[name])
            if misfit := Misfit(objection) if objection else self._lack(asked):
                misfits.append(misfit)
            elif self._spec.flavor_fungibility.when_can_borrow == "MayStopSearch" or all(
                units <= self._ledger.unused_nominal(self._queue, s) for s, units in asked.items()
            ):
                return name
            else:
                by_borrowing = by_borrowing or name
        shortages = [misfit.shortage for misfit in misfits if misfit.shortage]
        closest = max(shortages, key=lambda s: s.free / s.needed, default=None)
        return by_borrowing or Misfit(", ".join(misfit.message for misfit in misfits), closest)

    def _lack(self, asked: Usage) -> Misfit | None:
        queue = self._queue
        short = [slot for slot, units in asked.items() if units > self._room(queue, slot)]
        if not short:
            return None
        too_large = [slot for slot in short if asked[slot] > self._ledger.capacity(queue, slot)]
        # An accelerator is what users think of as short, even if CPU or memory is short as well.
        flavor, resource = slot = max(too_large or short, key=lambda slot: "/" in slot[1])
        amount = format_units(resource, asked[slot])
        if too_large:
            most = format_units(resource, self._ledger.capacity(queue, slot))
            message = f"quota for {resource} in flavor {flavor}, request > maximum capacity"
            message += f" ({amount} > {most})"
        else:
            message = f"unused quota for {resource} in flavor {flavor}, {amount} requested"
        shortage = Shortage(resource, asked[slot], self._room(queue, slot))
        return Misfit(f"insufficient {message}", shortage)
