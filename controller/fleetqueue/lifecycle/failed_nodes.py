"""What becomes of a pinned Workload when nodes of its assignment fail."""

from collections.abc import Mapping, Sequence

from fleetqueue.api.actions import Action, Warn
from fleetqueue.api.topology_assignment import TopologyAssignment
from fleetqueue.nodes.model import PodInfo
from fleetqueue.scheduler.topology.replacement import Damage
from fleetqueue.workload.model import Workload
from fleetqueue.workload.status import StatusUpdate

MAX_NODES_NAMED = 8  # as many as Kueue's `unhealthyNodes` holds


def decide(
    workload: Workload,
    damages: Sequence[Damage],
    replacement: Mapping[str, TopologyAssignment] | None,
    pods: Sequence[PodInfo],
    now: float,
) -> list[Action]:
    """`replacement` has the new assignments, or is None if the lost places fit nowhere."""
    update, lacking = StatusUpdate(workload, now), [d for d in damages if d.lacks_places]
    failed = sorted({host for damage in lacking for host in damage.failed})[:MAX_NODES_NAMED]
    if replacement is not None:
        update.reassign(replacement)
        update.report_unhealthy_nodes([])
        message = f"Other nodes have taken the place of {', '.join(failed)}"
        told = [Warn(workload.stored, "NodesReplaced", message)] if replacement else []
        return [*update.write(), *told]
    update.report_unhealthy_nodes(failed)
    # A job whose pods have ended there may need none again, and is left to finish.
    if any(_waiting(damage, pods) > damage.spare for damage in lacking):
        cause = "and no other node that its topology request allows has room"
        update.evict("NodeFailures", f"Node(s) {', '.join(failed)} failed, {cause}")
    return [*update.write()]


def _waiting(damage: Damage, pods: Sequence[PodInfo]) -> int:
    own = (pod for pod in pods if pod.pod_set == damage.group.pod_set)
    return sum(not pod.node and pod.killed_at is None for pod in own)
