"""What becomes of a pinned Workload when nodes of its assignment fail."""

import math
from collections.abc import Mapping, Sequence

from fleetqueue.api.actions import Action, Warn, Write
from fleetqueue.api.resources import POD
from fleetqueue.api.topology_assignment import TopologyAssignment
from fleetqueue.nodes.model import PodInfo
from fleetqueue.scheduler.topology.damage import Damage
from fleetqueue.workload.model import GROUP_UID, PODS_NOT_STARTED, PODS_READY, Workload
from fleetqueue.workload.status import StatusUpdate

MAX_NODES_NAMED = 8  # as many as Kueue's `unhealthyNodes` holds
# Room often comes back, as when a device plugin restarts. A job that has yet to do any work is
# queued again sooner, as a failed start, which costs it none of its `backoffLimit`.
ROOM_SECONDS = 60.0


def overdue_before(workload: Workload, now: float) -> float:
    """A pod that was created before this time has waited long enough for room on its node."""
    return -math.inf if _is_of_plain_pods(workload) else now - ROOM_SECONDS  # none would follow it


def can_move(workload: Workload, pods: Sequence[PodInfo]) -> bool:
    """False for a single Pod that has been given its node."""
    is_single = _is_of_plain_pods(workload) and workload.owner_uid != GROUP_UID
    return not is_single or any(pod.pinning and pod.pinning.is_gated for pod in pods)


def is_unused(workload: Workload, pods: Sequence[PodInfo]) -> bool:
    """True if the job is known not to have started, and none of its pods has been given a place."""
    state = workload.state_of(PODS_READY)
    has_yet_to_start = state is not None and state.reason == PODS_NOT_STARTED.reason
    all_gated = all(pod.pinning and pod.pinning.is_gated for pod in pods)
    return has_yet_to_start and all_gated and not workload.reclaimable_pods


def report(workload: Workload, damages: Sequence[Damage], now: float) -> list[Write]:
    """Lists the nodes that are about to be replaced. Nothing if no further one has failed."""
    listed = {node["name"] for node in workload.status.get("unhealthyNodes", ())}
    if listed.issuperset(failed := _failed(damages)):
        return []
    update = StatusUpdate(workload, now)
    update.report_unhealthy_nodes(failed)
    return [*update.write()]


def decide(
    workload: Workload,
    damages: Sequence[Damage],
    replacement: Mapping[str, TopologyAssignment] | None,
    pods: Sequence[PodInfo],
    now: float,
) -> list[Action]:
    """`replacement` has the new assignments, or is None if the lost places fit nowhere."""
    update = StatusUpdate(workload, now)
    failed = _failed(damages)
    # Plain pods would be deleted for good.
    if len(failed) > 1 and _has_lost_all(damages, pods) and not _is_of_plain_pods(workload):
        update.evict("NodeFailures", f"All its nodes have failed: {', '.join(failed)}")
        return [*update.write()]
    if replacement is not None:
        update.reassign(replacement)
        update.report_unhealthy_nodes([])
        message = f"Other nodes have taken the place of {', '.join(failed)}"
        told = [Warn(workload.stored, "NodesReplaced", message)] if replacement else []
        return [*update.write(), *told]
    update.report_unhealthy_nodes(failed)
    # A job whose pods have ended there may need none again, and is left to finish.
    overdue, unused = overdue_before(workload, now), is_unused(workload, pods)
    if any(
        _cannot_wait(d, pods, overdue) or (unused and d.lost.total() > d.crowded)
        for d in damages
        if d.needed
    ):
        cause = "and no other node that its topology request allows has room"
        update.evict("NodeFailures", f"Node(s) {', '.join(failed)} failed or lack room, {cause}")
    return [*update.write()]


def _failed(damages: Sequence[Damage]) -> list[str]:
    return sorted({d.hosts[rank] for d in damages for rank in d.needed})[:MAX_NODES_NAMED]


def _has_lost_all(damages: Sequence[Damage], pods: Sequence[PodInfo]) -> bool:
    """Then there is no work to save, and no pod on a dead node to hold up its eviction."""
    is_placed = any(any(each.ranks) or each.crowded for each in damages)
    return not (is_placed or any(pod.node for pod in pods))


def _cannot_wait(damage: Damage, pods: Sequence[PodInfo], overdue_before: float) -> bool:
    own = (pod for pod in pods if pod.pod_set == damage.group.pod_set)
    waiting = [pod.pinning for pod in own if pod.pinning and not pod.node and pod.killed_at is None]
    overdue = sum(pinning.created <= overdue_before for pinning in waiting)
    return len(waiting) > damage.spare + damage.crowded or overdue > damage.spare


def _is_of_plain_pods(workload: Workload) -> bool:
    return any(map(POD.describes, workload.owners))
