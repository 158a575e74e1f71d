"""Why pods that would fit on nodes do not fit the topology that they ask for."""

from collections.abc import Sequence

from fleetqueue.nodes.allocation import Allocation
from fleetqueue.nodes.diagnosis import PodGroup, pods_of
from fleetqueue.scheduler.topology.placer import Placer


def never(placer: Placer, groups: Sequence[PodGroup]) -> str:
    """For pods that would not fit if the cluster were empty."""
    empty = placer.cache.empty
    if (group := _short(placer, empty, groups)) is None:
        return f"has too few nodes {_together(groups)}"
    if not placer.tally(empty, group).slots:
        labels = ", ".join(placer.layout(group).levels)
        return f"has no node in flavor {group.flavor} with all its Topology's labels ({labels})"
    most = placer.most(empty, group)
    return f"has nodes in flavor {group.flavor} for only {most} of {_asked(group)}"


def blocked(placer: Placer, groups: Sequence[PodGroup]) -> str:
    """For pods that would not fit if every queued job ended."""
    cause = "nodes are out of service, or pods outside the queues take them"
    return f"has no room {_what(placer, placer.cache.idle, groups)} ({cause})"


def full(placer: Placer, groups: Sequence[PodGroup]) -> str:
    return f"has no nodes free {_what(placer, placer.cache.now, groups)}"


def _what(placer: Placer, allocation: Allocation, groups: Sequence[PodGroup]) -> str:
    group = _short(placer, allocation, groups)
    return f"in flavor {group.flavor} for {_asked(group)}" if group else _together(groups)


def _short(placer: Placer, allocation: Allocation, groups: Sequence[PodGroup]) -> PodGroup | None:
    return next((g for g in groups if g.topology and placer.most(allocation, g) < g.size), None)


def _together(groups: Sequence[PodGroup]) -> str:
    flavors = " and ".join(sorted({group.flavor for group in groups if group.topology}))
    return f"in flavor {flavors} for all its pod sets in the topology domains that they ask for"


def _asked(group: PodGroup) -> str:
    assert group.topology
    request = group.topology.request
    rules = [f"within one {request.required}"] if request.required else []
    rules += [f"in slices of {size} within one {level}" for level, size in request.slices]
    return " ".join([pods_of(group), ", ".join(rules)]).strip()
