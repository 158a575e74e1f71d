"""What must hold once the faults have ended, even with a worker still cut off."""

import itertools

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import (
    annotations_of,
    controller_of,
    dig,
    is_deleting,
    key_of,
    labels_of,
)
from fleetqueue.api.resources import CLUSTER_QUEUE, MULTIKUEUE_CLUSTER, NODE, WORKLOAD
from fleetqueue.multikueue import restore
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.queue.verdicts import FOR_CAPACITY
from fleetqueue.workload.model import Workload
from tests.apiserver.kinds import JOB
from tests.simulation import objects
from tests.simulation.manifests import NAMESPACE
from tests.simulation.objects import (
    drain_state,
    gpus_of,
    holds_quota,
    is_ours,
    reason_to_wait,
    uid_of,
    winner_of,
    workers_of,
)
from tests.simulation.rules import quota_of

_KEPT = "is kept for an earlier job"
_KEPT_BY_OWNER = "is kept for the first job"


def check(fleet, layout):
    manager = fleet.manager
    reachable = [worker for worker in fleet.workers if not fleet.link(worker.name).is_cut]
    for job in manager.list(JOB):
        assert not is_deleting(job), f"{key_of(job)} cannot be deleted"
        assert manager.workload(job["metadata"]["name"]), f"{key_of(job)} has no Workload"
    for worker in fleet.workers:
        cluster = manager.get(MULTIKUEUE_CLUSTER, worker.name)
        is_active = conditions.is_true(cluster, "Active") or not _is_in_service(cluster)
        assert is_active if worker in reachable else not conditions.is_true(cluster, "Active"), (
            f"the MultiKueueCluster {worker.name} has the wrong status"
        )
    for worker in reachable:
        _check_leftovers(manager, worker)
    waiting = [each for each in manager.list(WORKLOAD) if _check_workload(fleet, each)]
    _check_waiting(fleet, layout, waiting, reachable)
    _check_drains(fleet, manager, MULTIKUEUE_CLUSTER)
    for cluster in fleet.clusters.values():
        _check_drains(fleet, cluster, NODE)
        _check_queue_status(cluster)


def check_preemption(fleet, layout, job):
    """With no faults, best-fit has one worker at most evict each time that it places a job."""
    key = key_of(fleet.manager.workload(job))
    evicting = {
        worker.name
        for worker in fleet.workers
        for workload in worker.history(WORKLOAD)
        if (dig(conditions.find(workload, "Preempted"), "message") or "").endswith(f"/{job}")
    }
    fleet.fired("a preemption on a worker", times=len(evicting))
    # One that borrows can be reclaimed in its turn, and is then placed again.
    winners = [winner_of(each) for each in fleet.manager.history(WORKLOAD) if key_of(each) == key]
    placements = sum(bool(new and not old) for old, new in itertools.pairwise(winners))
    if layout.best_fit:
        assert len(evicting) <= max(placements, 1), f"{sorted(evicting)} all evicted"


def check_empty(fleet):
    """After every job has been deleted."""
    for cluster in fleet.clusters.values():
        left = [*cluster.list(WORKLOAD), *cluster.list(JOB), *cluster.pods()]
        assert not left, f"{key_of(left[0])} is still on {cluster.name}"


def _check_workload(fleet, workload):
    """True if it waits to be placed."""
    key, name = key_of(workload), controller_of(workload)["name"]
    job, winner = fleet.manager.job(name), winner_of(workload)
    assert job and uid_of(job) == controller_of(workload)["uid"], f"{key} has outlived its job"
    assert not is_deleting(workload), f"{key} cannot be deleted"
    if objects.is_finished(workload):
        assert objects.is_done(job), f"{key} is finished and its job is not"
    elif winner and fleet.link(winner).is_cut:
        policy = annotations_of(job).get(names.ON_WORKER_LOST_ANNOTATION)
        in_service = _is_in_service(fleet.manager.get(MULTIKUEUE_CLUSTER, winner))
        assert policy == "Wait" and in_service, f"{key} stays on the lost worker {winner}"
        assert conditions.is_true(workload, "WorkerUnreachable"), f"{key} does not say why it stays"
        fleet.fired("a job that waits for its worker")
    elif winner:
        pods = len(fleet[winner].pods(name))
        assert pods, f"{key} is idle"
        assert job["status"].get("active") == pods, f"{key} runs and its job does not show it"
        assert workload["spec"]["active"], f"{key} is deactivated and runs"
    else:
        assert not objects.shows_pods(job), f"{key} waits and its job shows pods"
        assert reason_to_wait(workload), f"{key} waits and does not say why"
        return workload["spec"]["active"]
    return False


def _check_leftovers(manager, worker):
    copies = {uid_of(copy): copy for copy in worker.list(WORKLOAD) if is_ours(copy)}
    for job in filter(is_ours, worker.list(JOB)):
        has_copy = annotations_of(job)[names.COPY_UID_ANNOTATION] in copies
        assert has_copy, f"{key_of(job)} is left over on {worker.name}"
    for copy in copies.values():
        name = annotations_of(copy).get(names.STANDS_FOR_ANNOTATION, copy["metadata"]["name"])
        workload = manager.get(WORKLOAD, f"{NAMESPACE}/{name}")
        is_placed = workload and holds_quota(workload) and worker.name in workers_of(workload)
        assert is_placed, f"{key_of(copy)} is left over on {worker.name}"


def _check_drains(fleet, cluster, resource):
    members = cluster.list(resource)
    asking = [m for m in members if annotations_of(m).get(names.DRAIN_ANNOTATION, "Idle") != "Idle"]
    away = [member for member in members if drain_state(member) != "Idle"]
    assert len(away) == min(len(asking), 1), f"a drain on {cluster.name} does not start or end"
    for member in away:
        name = key_of(member)
        assert member in asking, f"{name} stays drained"
        is_unknown = resource == MULTIKUEUE_CLUSTER and fleet.link(name).is_cut
        assert drain_state(member) == "DrainComplete" or is_unknown, f"{name} drains for ever"


def _check_queue_status(cluster):
    shown = sum(
        int(resource["total"])
        for queue in cluster.list(CLUSTER_QUEUE)
        for flavor in queue["status"]["flavorsReservation"]
        for resource in flavor["resources"]
    )
    held = sum(map(gpus_of, _holders(cluster)))
    assert shown == held, f"{cluster.name}'s queues show {shown} GPUs in use, and not {held}"


def _check_waiting(fleet, layout, waiting, reachable):
    """Worked out from the stored objects alone, without the scheduler's help."""
    busy = any(_holders(cluster) for cluster in fleet.workers)
    kept = busy and any(_KEPT in _cause(fleet.manager, workload) for workload in waiting)
    first = {}
    for workload in sorted(waiting, key=_rank):
        key, reserved = key_of(workload), holds_quota(workload)
        if _is_held_after_a_long_downtime(fleet, workload):
            continue
        if reserved and layout.best_fit:
            assert workers_of(workload) or kept, f"{key} holds quota for nothing"
        is_behind = not reserved and first.setdefault(workload["spec"]["queueName"], key) != key
        if kept or (layout.strict and is_behind):
            continue
        if _KEPT_BY_OWNER in _cause(fleet.manager, workload):
            others = {other["spec"]["queueName"] for other in waiting if not holds_quota(other)}
            assert layout.strict and len(others) > 1, f"{key} leaves quota to nobody"
            continue
        if reserved or _fits(fleet, layout, fleet.manager, workload):
            for worker in reachable:
                assert not _could_run(fleet, layout, worker, workload), (
                    f"{key} waits, though {worker.name} could run it: {reason_to_wait(workload)}"
                )


def _cause(cluster, workload):
    """As the fleet view gives it, where the stored reason does not."""
    if (stored := reason_to_wait(workload)) != FOR_CAPACITY:
        return stored
    assert cluster.operator.explainer, f"no operator leads on {cluster.name}"
    [(_, explanation)] = cluster.operator.explainer.explain([key_of(workload)])
    return explanation.current if explanation else stored


def _is_held_after_a_long_downtime(fleet, workload):
    """The manager cannot tell that from a restore, so older jobs wait for a worker that is away."""
    return any(
        mark.until - mark.since > restore.LONGEST_RESTART
        and Workload(workload).submitted_at <= mark.until
        and f"`fleetqueue evacuate {worker.name}`" in reason_to_wait(workload)
        for worker in fleet.workers
        if fleet.link(worker.name).is_cut
        if (mark := restore.mark_of(fleet.manager.get(MULTIKUEUE_CLUSTER, worker.name)))
    )


def _fits(fleet, layout, cluster, workload):
    """In what is free, or held by lower priorities of a queue that preempts them."""
    spec, is_manager = workload["spec"], cluster is fleet.manager
    staying = [
        other
        for other in _holders(cluster)
        if cluster.name not in layout.preempting
        or other["spec"]["priority"] >= spec["priority"]
        or (is_manager and other["spec"]["queueName"] != spec["queueName"])
        or (is_manager and winner_of(other) and fleet.link(winner_of(other)).is_cut)
    ]
    return gpus_of(workload, whole=True) + sum(map(gpus_of, staying)) <= quota_of(cluster)


def _could_run(fleet, layout, worker, workload):
    cluster = fleet.manager.get(MULTIKUEUE_CLUSTER, worker.name)
    pin = annotations_of(workload).get(names.CLUSTERS_ANNOTATION, worker.name)
    if drain_state(cluster) != "Idle" or not (
        _is_in_service(cluster) and pin.endswith(worker.name)
    ):
        return False
    there = [other for other in _holders(fleet.manager) if worker.name in workers_of(other)]
    others = [other for other in there if key_of(other) != key_of(workload)]
    if any(_avoids(fleet, workload, other) or _avoids(fleet, other, workload) for other in others):
        return False
    # Quota is kept for a copy that queues on the worker, and by the worker for a large one.
    if any(not winner_of(other) and _rank(other) < _rank(workload) for other in others):
        return False
    if any(_KEPT in _cause(worker, copy) for copy in worker.list(WORKLOAD)):
        return False
    return _fits(fleet, layout, worker, workload)


def _avoids(fleet, workload, other):
    label, _, value = annotations_of(workload).get(names.AVOID_ANNOTATION, "").partition("=")
    return labels_of(fleet.manager.job(controller_of(other)["name"])).get(label) == value


def _rank(workload):
    return summary.summarize(workload).rank


def _holders(cluster):
    return [workload for workload in cluster.list(WORKLOAD) if holds_quota(workload)]


def _is_in_service(cluster):
    return annotations_of(cluster).get(names.OUT_OF_SERVICE_ANNOTATION) != "true"
