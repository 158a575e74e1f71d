"""Best-fit's choice for a job whose copy waits for a worker to provision nodes.

Withdrawing the copy would cancel its request, and lose its place in the provider's queue. So it
stays until another worker has admitted the job. A worker that has the nodes is asked at once. One
that would have to add them is asked only if they are slow to come, or they would be bought twice.
"""

import math
from collections.abc import Sequence

from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.plan import Plan, QueuedWorkload
from fleetqueue.scheduler.workers import WorkerInfo

PROVISIONING_SECONDS = 300.0


def is_provisioned(worker: WorkerInfo, assignment: Assignment | None) -> bool:
    """True if the worker would ask its autoscaler before it admits the job."""
    if assignment is None:
        return False
    flavors = worker.cluster.queue_config.provisioned_flavors.get(assignment.queue)
    return flavors is not None and any(flavor in flavors for flavor, _ in assignment.usage)


def has_nodes(key: str, worker: WorkerInfo, assignment: Assignment | None) -> bool:
    """False if the worker would have to add nodes for this Workload, as far as is known."""
    nodes = worker.cluster.nodes
    if not (nodes and assignment):
        return not is_provisioned(worker, assignment)
    if nodes.checked(assignment) == nodes.groups(assignment):
        return True
    with worker.cluster.without([key]):
        return nodes.has_room_for(assignment)


def plan(
    workload: QueuedWorkload, best_first: Sequence[tuple[WorkerInfo, Plan]], now: float
) -> Plan | None:
    """Given the workers where it would preempt nobody. None unless a nominee provisions for it."""
    key = workload.info.key
    there = {worker: each.workers[worker.name] for worker, each in best_first}
    kept = [worker for worker in there if worker.name in workload.nominated]
    asked = [worker for worker in kept if is_provisioned(worker, there[worker])]
    if not (asked and workload.info.reservation):
        return None
    # A copy without quota there has been refused its nodes, or has had no answer.
    holders = filter(None, (worker.cluster.holders.get(key) for worker in asked))
    latest = max((h.reservation.since for h in holders if h.reservation), default=-math.inf)
    due, others = latest + PROVISIONING_SECONDS, [worker for worker in there if worker not in kept]
    added = [worker for worker in others if now >= due or has_nodes(key, worker, there[worker])][:1]
    return best_first[0][1]._replace(
        workers={worker.name: there[worker] for worker in (*kept, *added)},
        review_at=due if now < due else math.inf,
    )
