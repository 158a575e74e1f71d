"""The pods of a Workload that reserved its quota before there were nodes to pin them to."""

from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.filters import Requirement
from fleetqueue.scheduler.node_capacity import Nodes
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import Workload


def groups(nodes: Nodes, info: WorkloadInfo, workload: Workload) -> list[PodGroup]:
    """Those to pin now, each confined to the nodes that the checks have named for it."""
    updates = [update for check in workload.checks for update in check.get("podSetUpdates") or ()]
    found = []
    for group in nodes.held(info, even_if_delayed=True):
        if group.topology and group.size and group.pod_set not in workload.topology_assignments:
            added = (
                Requirement(key=key, operator="In", values=(value,))
                for update in updates
                if update["name"] == group.pod_set
                for key, value in (update.get("nodeSelector") or {}).items()
            )
            wanted = group.shape.filter._replace(required=(*group.shape.filter.required, *added))
            found.append(group._replace(shape=group.shape._replace(filter=wanted)))
    return found
