"""Choosing a flavor for each resource group of each pod set, from the room that is free."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fleetqueue.api.objects import Json
from fleetqueue.api.quantity import format_units, ratio
from fleetqueue.queues.quota_tree import Node
from fleetqueue.scheduler.choices import Choice, Choices, Option, Part
from fleetqueue.workload.model import FlavorResource, Usage


class Fit(NamedTuple):
    admission: Json
    """As it is written to the Workload's status. Workloads of one shape share it."""
    usage: Usage
    borrows: int
    """From how far up the tree of cohorts; 0 if it does not."""

    @classmethod
    def of(cls, choice: Choice, queue: Node) -> "Fit":
        return cls(choice.admission, choice.usage, queue.height(choice.usage))

    @property
    def pods(self) -> int:
        return sum(assignment["count"] for assignment in self.admission["podSetAssignments"])


class Shortage(NamedTuple):
    resource: str
    needed: int
    free: int


class Misfit(NamedTuple):
    """The message names no amount that changes as others come and go, so it is rarely rewritten."""

    message: str
    shortage: Shortage | None = None
    """In the flavor that comes closest."""


def assign(choices: Choices, *, when_empty: bool = False) -> Fit | Misfit:
    """`when_empty` asks whether it could ever fit."""
    queue = choices.queue
    room = queue.capacity if when_empty else queue.room
    settles = choices.spec.flavor_fungibility.when_can_borrow == "MayStopSearch"
    taken: Usage = {}
    flavors = []
    for part in choices.parts:
        best: tuple[int, str, Usage] | None = None
        for option in part.options:
            asked = _on_top_of(taken, option)
            if option.objection or any(units > room(slot) for slot, units in asked.items()):
                continue
            height = 0 if settles else queue.height(asked)
            if best is None or height < best[0]:
                best = height, option.flavor, asked
            if not height:
                break
        if best is None:
            return _rearranged(choices, when_empty) or _misfit(part, taken, queue, room)
        flavors.append(best[1])
        taken |= best[2]
    return Fit.of(choices.choice(tuple(flavors)), queue)


def scarcest(slots: Iterable[FlavorResource]) -> FlavorResource:
    """An accelerator is what users think of as short, even if CPU or memory is short as well."""
    return max(slots, key=lambda slot: "/" in slot[1])


def _on_top_of(taken: Usage, option: Option) -> Usage:
    if not taken:
        return option.usage
    return {slot: taken.get(slot, 0) + units for slot, units in option.usage.items()}


def _rearranged(choices: Choices, when_empty: bool) -> Fit | None:
    """An earlier pod set may have taken the one flavor that suits a later one."""
    for choice in choices.possible if len(choices.parts) > 1 else ():
        if when_empty or choices.queue.fits(choice.usage):
            return Fit.of(choice, choices.queue)
    return None


def _misfit(part: Part, taken: Usage, queue: Node, room: Callable[[FlavorResource], int]) -> Misfit:
    misfits = [
        Misfit(o.objection) if o.objection else _lack(_on_top_of(taken, o), queue, room)
        for o in part.options
    ] or [Misfit(f"resource {part.uncovered} unavailable in ClusterQueue")]
    shortages = [misfit.shortage for misfit in misfits if misfit.shortage]
    causes = ", ".join(misfit.message for misfit in misfits)
    closest = max(shortages, key=lambda s: ratio(s.free, s.needed), default=None)
    return Misfit(f"couldn't assign flavors to pod set {part.pod_set}: {causes}", closest)


def _lack(asked: Usage, queue: Node, room: Callable[[FlavorResource], int]) -> Misfit:
    short = [slot for slot, units in asked.items() if units > room(slot)]
    too_large = [slot for slot in short if asked[slot] > queue.capacity(slot)]
    flavor, resource = slot = scarcest(too_large or short)
    amount = format_units(resource, asked[slot])
    if too_large:
        most = format_units(resource, queue.capacity(slot))
        message = f"quota for {resource} in flavor {flavor}, request > maximum capacity"
        message += f" ({amount} > {most})"
    else:
        message = f"unused quota for {resource} in flavor {flavor}, {amount} requested"
    return Misfit(f"insufficient {message}", Shortage(resource, asked[slot], room(slot)))
