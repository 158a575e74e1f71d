"""When a job on a lost worker is given up, and the stored length of that worker's outage."""

import math

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Update
from fleetqueue.api.conditions import EVICTED, WORKER_UNREACHABLE, State
from fleetqueue.api.config import MultiKueue
from fleetqueue.api.objects import Json, annotations_of, with_metadata
from fleetqueue.multikueue.sync import STOP_PATIENCE
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload import fencing, model
from fleetqueue.workload.status import Record


def deadline(workload: Json, view: WorkerView, settings: MultiKueue) -> float | None:
    """When its lost worker is given up, which may be never. None if the worker is not lost."""
    if view.lost_since is None:
        return None
    if view.out_of_service:
        return view.lost_since
    sent = view.unsent != model.attempt_of(workload)
    return view.lost_since + fencing.patience(workload, settings, may_have_started=sent)


def stop_deadline(workload: Json, view: WorkerView) -> float:
    """For an evicted job on a worker that answers. One that is out of service may have no nodes."""
    if not view.out_of_service:
        return math.inf
    return conditions.since(workload, EVICTED) + STOP_PATIENCE + fencing.time_to_stop(workload)


def report(record: Record, view: WorkerView | None, settings: MultiKueue) -> None:
    """Say on a Workload that it waits for its worker or for a person. `view` is its winner's."""
    workload, worker = record.workload, model.winner_of(record.workload)
    if view and deadline(workload, view, settings) == math.inf:
        cause = "cannot be reached" if view.is_member else "has no MultiKueueCluster any more"
        message = (
            f'Worker "{worker}" {cause}. The job may be running there, so it stays and keeps its '
            f"quota. If that worker is dead, run `fleetqueue evacuate {worker}`"
        )
        state = State(True, "JobMayBeRunning", message)
        conditions.set_state(workload, WORKER_UNREACHABLE, state, record.now)
    elif view is None or view.synced or view.lost_since is not None:
        conditions.remove(workload, WORKER_UNREACHABLE)  # not while a restart has yet to try


def counted(cluster: Json) -> float | None:
    """Seconds; None if the worker was not lost when last heard of."""
    if (began := _began(cluster)) is None:
        return None
    # A note of an earlier outage names another beginning, so none ever has to be removed.
    noted_for, _, seconds = annotations_of(cluster).get(names.OUTAGE_ANNOTATION, "").partition("/")
    return int(seconds) if noted_for == began and seconds.isdecimal() else 0


def noted(cluster: Json, seconds: float) -> Update | None:
    if counted(cluster) in (None, int(seconds)):
        return None
    note = {names.OUTAGE_ANNOTATION: f"{_began(cluster)}/{int(seconds)}"}
    return Update(with_metadata(cluster, annotations=annotations_of(cluster) | note))


def _began(cluster: Json) -> str | None:
    active = conditions.find(cluster, conditions.ACTIVE)
    return active["lastTransitionTime"] if active and active["status"] != "True" else None
