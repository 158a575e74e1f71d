"""Orders preemption candidates so that those which together free a pod's place come together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fleetqueue.nodes.allocation import Fit, Free
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.model import Resources
from fleetqueue.scheduler.flavor_assigner import Choice
from fleetqueue.scheduler.node_capacity import Nodes
from fleetqueue.scheduler.preemption import by_domain, lost_work
from fleetqueue.scheduler.preemption.candidates import Victim

# A queue may give up only what it borrows, so the cheapest node is not always one that can be had.
MAX_ORDERS = 8

_Key = Callable[[Victim], tuple[Any, ...]]
_Step = list[tuple[Victim, Resources]]


def orders(
    nodes: Nodes,
    choice: Choice,
    pool: Sequence[Victim],
    expendability: _Key,
    tie_break: _Key,
    now: float,
) -> Iterator[_Key]:
    """Sort keys to try in turn. None puts a more important job before a less important one."""
    if not (groups := nodes.checked(choice)):
        return
    used = nodes.cache.now

    def ease(group: PodGroup) -> float:
        slots = nodes.placer.most(used, group) if group.topology else used.fit(group.shape).slots
        return slots / group.size

    fit = used.fit((hardest := min(groups, key=ease)).shape)
    on_node: dict[str, _Step] = defaultdict(list)
    for victim in sorted(pool, key=lambda v: (*expendability(v), tie_break(v))):
        for pod in nodes.cache.workloads.get(victim.info.key, {}).values():
            if pod.node in fit.nodes:
                on_node[pod.node].append((victim, pod.requests))
    openings = [
        by_domain.Opening(
            list({victim.info.key: victim for victim, _ in step}.values()), name, gain
        )
        for name, pods in on_node.items()
        for step, gain in _steps(used.free(name), fit, pods)
    ]

    def cost(step: Sequence[Victim]) -> tuple[Any, ...]:
        lost = lost_work.in_restarts((v.info for v in step if not v.going), now)
        return expendability(step[-1]), lost, tie_break(step[-1])

    openings.sort(key=lambda opening: cost(opening.victims))
    steps = by_domain.joined(nodes.placer, hardest, openings, cost)
    for skipped in range(min(len(steps), MAX_ORDERS)):
        place: dict[str, tuple[Any, ...]] = {}
        for number, step in enumerate(steps[skipped:]):
            for victim in step:
                place.setdefault(victim.info.key, (*expendability(step[-1]), number))
        yield lambda v, place=place: (  # type: ignore[misc]
            *place.get(v.info.key, (*expendability(v), len(steps))),
            tie_break(v),
        )


def _steps(free: Free, fit: Fit, pods: _Step) -> Iterator[tuple[_Step, int]]:
    """For each further pod that the node could take, the fewest that must leave, and the gain."""
    left = list(pods)
    while True:
        step, after, slots = [], free, free.slots(fit.needs)
        for pod in left:
            step.append(pod)
            if (after := after.less(pod[1].items(), -1)).slots(fit.needs) > slots:
                break
        else:
            return
        left = left[len(step) :]
        for index in reversed(range(len(step) - 1)):
            if (spared := after.less(step[index][1].items())).slots(fit.needs) > slots:
                after = spared
                left.insert(0, step.pop(index))
        free = after
        yield step, free.slots(fit.needs) - slots
