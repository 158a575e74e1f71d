"""What becomes of a job whose worker is lost.

For a fenced job the manager renews a Lease on the worker. The worker's operator stops the job when
it has seen no renewal for the Lease's duration, and the manager moves it only after that, the job's
termination grace and a margin. Each side measures elapsed time, so their clocks need not agree.
"""

import hashlib
import math

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Update
from fleetqueue.api.conditions import EVICTED, State
from fleetqueue.api.config import MultiKueue
from fleetqueue.api.objects import Json, annotations_of, with_metadata
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload import time_limit
from fleetqueue.workload.model import (
    FENCED,
    ON_WORKER_LOST,
    REQUEUE,
    WAIT,
    AnyWorkload,
    Workload,
    WorkloadCopy,
)
from fleetqueue.workload.status import StatusUpdate

# If the worker's operator has not suspended an evicted job by then, the job is deleted instead.
STOP_TIMEOUT = 10.0
SHORTEST_LEASE = 5
MARGIN = 5.0


def policy_fault(obj: Json) -> str | None:
    if annotations_of(obj).get(names.ON_WORKER_LOST_ANNOTATION, REQUEUE) in ON_WORKER_LOST:
        return None
    allowed = ", ".join(ON_WORKER_LOST)
    return f"metadata.annotations[{names.ON_WORKER_LOST_ANNOTATION}]: must be {allowed}"


def lease_name(origin: str) -> str:
    plain = origin.isalnum() and origin.isascii() and origin.islower()
    return (
        f"fleetqueue-fence-{origin if plain else hashlib.sha256(origin.encode()).hexdigest()[:10]}"
    )


def lease_seconds(settings: MultiKueue) -> int:
    """The lease is long, because a manager that is down for longer stops its fenced jobs."""
    return max(int(settings.lost_timeout / 2), SHORTEST_LEASE)


def fence_promise(copy: Workload) -> State | None:
    """The Fenced condition that a worker gives to a copy that asks for a fence."""
    if not copy.is_copy or (seconds := copy.fence_seconds) is None:
        return None
    message = f"The worker stops the job after {seconds} s without word from the manager"
    return State(True, "LeaseWatched", message)


def is_fence_promised(copy: WorkloadCopy) -> bool:
    """False for an admitted copy whose worker has not promised the fence that it asks for."""
    return copy.fence_seconds is None or copy.is_true(FENCED)


def note_fence(workload: Workload, copy: WorkloadCopy | None) -> list[Update]:
    """Keep the duration of the winner's fence on the manager, for when the copy cannot be read."""
    if copy is None or copy.fence_seconds in (None, workload.fence_seconds):
        return []
    noted = workload.with_annotations({names.FENCE_ANNOTATION: str(copy.fence_seconds)})
    return [Update(noted.stored)]


def give_up_after(
    workload: Workload, settings: MultiKueue, *, may_have_started: bool = True
) -> float:
    """How long after losing the worker the manager gives the job up."""
    policy = workload.on_worker_lost
    if policy is None and settings.worker_lost_timeout is None:
        return math.inf if may_have_started else 0
    if policy in (None, REQUEUE):
        return settings.lost_timeout
    # The duration that the worker agreed to counts, though the configuration may have changed.
    agreed = workload.fence_seconds if workload.is_true(FENCED) else None
    if policy == WAIT or agreed is None:
        return math.inf  # also a job that asked for a fence only after it had started
    return max(settings.lost_timeout, agreed + time_to_stop(workload))


def time_to_stop(workload: AnyWorkload) -> float:
    return MARGIN + time_limit.grace_period(workload)


def deadline(workload: Workload, view: WorkerView, settings: MultiKueue) -> float | None:
    """When its lost worker is given up, which may be never. None if the worker is not lost."""
    if view.lost_since is None:
        return None
    if view.out_of_service:
        return view.lost_since
    sent = view.unsent != workload.attempt
    return view.lost_since + give_up_after(workload, settings, may_have_started=sent)


def stop_deadline(workload: Workload, view: WorkerView) -> float:
    """When an evicted job counts as stopped. A worker that is out of service may have no nodes."""
    if not view.out_of_service:
        return math.inf
    return workload.since(EVICTED) + STOP_TIMEOUT + time_to_stop(workload)


def report(update: StatusUpdate, view: WorkerView | None, settings: MultiKueue) -> None:
    """Say on a Workload that it waits for its worker or for a person. `view` is its winner's."""
    workload, worker = update.workload, update.workload.winner
    if view and deadline(workload, view, settings) == math.inf:
        cause = (
            "cannot be reached"
            if view.has_multikueue_cluster
            else "has no MultiKueueCluster any more"
        )
        message = (
            f'Worker "{worker}" {cause}. The job may be running there, so it stays and keeps its '
            f"quota. If that worker is dead, run `fleetqueue evacuate {worker}`"
        )
        state = State(True, "JobMayBeRunning", message)
        update.report_unreachable(state)
    elif view is None or view.synced or view.lost_since is not None:
        update.report_unreachable(None)  # not while a restart has yet to try


def counted(cluster: Json) -> float | None:
    """The stored length of the worker's outage in seconds; None if it was not lost."""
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
