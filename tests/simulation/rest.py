"""What must hold once nothing more happens by itself, even with a worker still cut off."""

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import annotations_of, controller_of, is_deleting, key_of
from fleetqueue.integrations.job import Job
from fleetqueue.scheduler.plugins import cluster_affinity
from fleetqueue.workload import model
from tests.builders import GPU
from tests.simulation.cluster import BATCH
from tests.simulation.link import is_ours
from tests.simulation.rules import gpus_of, holders


def check(simulation):
    hub = simulation.hub
    reachable = [w for w in simulation.workers.values() if w.name not in simulation.network.cut]
    for obj in hub.jobs.values():
        assert not is_deleting(obj), f"{key_of(obj)} cannot be deleted"
        assert Job(BATCH, obj).workload_key in hub.workloads, f"{key_of(obj)} has no Workload"
    for worker in reachable:
        _check_leftovers(hub, worker)
    waiting = []
    for key, workload in hub.workloads.items():
        job = hub.jobs.get(f"ml/{controller_of(workload)['name']}")
        assert job and not is_deleting(workload), f"{key} has outlived its job"
        if model.is_finished(workload):
            assert BATCH.outcome(job), f"{key} is finished and its job is not"
        elif winner := model.winner_of(workload):
            running = simulation.kubernetes[winner].pods.values()
            assert any(key_of(pod.job) == key_of(job) for pod in running), f"{key} is idle"
            assert BATCH.has_pods(job), f"{key} runs and its job does not show it"
        else:
            assert not BATCH.has_pods(job), f"{key} waits and its job shows pods"
            assert _reason(workload), f"{key} waits and does not say why"
            waiting += [workload] * model.is_active(workload)
    _check_waiting(simulation, waiting, reachable)


def check_preemption(simulation, urgent):
    """With no faults, best-fit has one worker at most evict each time that it places a job."""
    key = Job(BATCH, urgent).workload_key
    cause = f"for Workload {key}"
    evicting = {
        worker.name
        for worker in simulation.workers.values()
        for _, workload in worker.log["Workload"]
        if (state := conditions.state_of(workload, conditions.PREEMPTED))
        and state.message.endswith(cause)
    }
    # One that borrows can be reclaimed in its turn, and is then placed again.
    placements = {
        model.attempt_of(workload)
        for _, workload in simulation.hub.log["Workload"]
        if key_of(workload) == key and model.winner_of(workload)
    }
    if simulation.layout.best_fit:
        assert len(evicting) <= max(len(placements), 1), f"{sorted(evicting)} all evicted"


def check_empty(simulation):
    """After every job has been deleted."""
    for name, process in simulation.processes.items():
        cluster, scheduler = process.cluster, process.scheduler
        assert not (cluster.workloads or cluster.jobs), f"{name} is not empty"
        for site in (scheduler.local, *(place.site for place in scheduler.places.values())):
            for queue, spec in site.queue_config.cluster_queues.items():
                unused = site.ledger.unused_nominal(queue, ("a100", GPU))
                assert unused == spec.nominal["a100", GPU], f"{name} has leaked a claim"


def _check_leftovers(hub, worker):
    copies = [key for key, copy in worker.workloads.items() if is_ours(copy)]
    jobs = [Job(BATCH, job).workload_key for job in worker.jobs.values() if is_ours(job)]
    for key in copies + jobs:
        info = model.summarize(hub.workloads[key]) if key in hub.workloads else None
        assert info and info.reservation and worker.name in info.workers, (
            f"{key} is left over on {worker.name}"
        )


def _reason(workload):
    if model.is_reserved(workload):
        return model.checks_of(workload)[0]["message"]
    state = conditions.state_of(workload, conditions.QUOTA_RESERVED)
    return state and state.message


def _check_waiting(simulation, waiting, reachable):
    """Worked out from the stored objects alone, without the scheduler's help."""
    layout, hub = simulation.layout, simulation.hub
    busy = any(kubernetes.pods for kubernetes in simulation.kubernetes.values())
    kept = busy and any("is kept for it" in _reason(workload) for workload in waiting)
    first = {}
    for workload in sorted(waiting, key=lambda workload: model.summarize(workload).rank):
        key, reserved = key_of(workload), model.is_reserved(workload)
        if reserved and layout.best_fit:
            assert model.nominees_of(workload) or kept, f"{key} holds quota for nothing"
        is_behind = not reserved and first.setdefault(workload["spec"]["queueName"], key) != key
        if kept or (layout.strict and is_behind):
            continue
        if reserved or _fits(layout, hub, workload):
            for worker in reachable:
                assert not _could_run(simulation, worker, workload), (
                    f"{key} waits, though {worker.name} could run it: {_reason(workload)}"
                )


def _fits(layout, cluster, workload):
    """In what is free, or held by lower priorities of a queue that preempts them."""
    spec, preempts = workload["spec"], cluster.name in layout.preempting
    staying = [
        other
        for other in holders(cluster)
        if not preempts
        or other["spec"]["priority"] >= spec["priority"]
        or (cluster.name == "hub" and other["spec"]["queueName"] != spec["queueName"])
    ]
    return sum(map(gpus_of, [workload, *staying])) <= layout.gpus[cluster.name]


def _could_run(simulation, worker, workload):
    hub, info = simulation.hub, model.summarize(workload)
    pin = annotations_of(workload).get(names.CLUSTERS_ANNOTATION, worker.name)
    if hub.queue_config.clusters[worker.name].draining or not pin.endswith(worker.name):
        return False
    guests = [o for o in map(model.summarize, holders(hub)) if worker.name in o.workers]
    others = [other for other in guests if other.key != info.key]
    if any(
        cluster_affinity.avoids(info, other) or cluster_affinity.avoids(other, info)
        for other in others
    ):
        return False
    # Room is kept for a copy that queues on the worker, and by the worker for a large one.
    if any(not other.winner and other.rank < info.rank for other in others):
        return False
    if any("is kept for it" in (_reason_there(copy)) for copy in worker.workloads.values()):
        return False
    return _fits(simulation.layout, worker, workload)


def _reason_there(copy):
    return "" if model.is_reserved(copy) else _reason(copy) or ""
