"""Keeps the victims for a pod set that must share a topology domain within one domain."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.scheduler.topology.placer import Placer, Unit


class Opening(NamedTuple):
    """Without these victims, the node could take this many more pods."""

    victims: list[Victim]
    node: str
    pods: int


def joined(
    placer: Placer,
    group: PodGroup,
    cheapest_first: Sequence[Opening],
    cost: Callable[[Sequence[Victim]], tuple[Any, ...]],
) -> list[list[Victim]]:
    """Sets of victims that each make room for all that must stay together, the cheapest first."""
    request = Unit(group).request if group.topology else None
    if request and request.required and request.level is not None:
        depth, size = request.level, group.size
    elif request and request.slices:
        depth, size = min(request.slices.items())
    else:
        return [opening.victims for opening in cheapest_first]
    tally, counts = placer.tally(placer.cache.now, group), placer.cache.inventory.counts
    by_domain = defaultdict(list)
    for opening in cheapest_first:
        if opening.node in tally.slots:
            by_domain[tally.layout.paths[opening.node][: depth + 1]].append(opening)
    steps = []
    for openings in by_domain.values():
        room, victims = tally.in_domain(openings[0].node, depth) % size, dict[str, Victim]()
        for opening in openings:
            victims |= {victim.info.key: victim for victim in opening.victims}
            if (room := room + opening.pods * counts[opening.node]) >= size:
                steps.append(list(victims.values()))
                room, victims = room % size, {}
    return sorted(steps, key=cost)
