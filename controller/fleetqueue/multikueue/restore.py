"""Holds back the jobs that a restored manager may have sent to a worker, and forgotten.

A manager that may have been restored says so on each MultiKueueCluster, before it acts. The mark
goes once that worker has told what became of the jobs that are older than the mark.
"""

from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.actions import Update
from fleetqueue.api.config import MultiKueue
from fleetqueue.api.objects import Json, annotations_of, dig, with_metadata
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.multikueue import worker_lost
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload.model import Workload

# A restart or a handover takes less.
LONGEST_RESTART = 120.0


class Mark(NamedTuple):
    """The time that the manager may have no record of."""

    since: float
    until: float


class Hold(NamedTuple):
    worker: str
    message: str


def mark_for(leader_lease: Json, replayed: bool, now: float) -> Mark | None:
    """A backup has the Lease as it was then, so a restore looks like a long downtime.

    However recent the backup, the API servers restart with it, and so cannot replay that write.
    """
    renewed = dig(leader_lease, "spec", "renewTime")
    since = min(parse_time(renewed), now) if renewed else now
    return None if replayed and now - since <= LONGEST_RESTART else Mark(since, now)


def mark_of(cluster: Json) -> Mark | None:
    since, _, until = annotations_of(cluster).get(names.RESTORED_ANNOTATION, "").partition("/")
    try:
        return Mark(parse_time(since), parse_time(until))
    except ValueError:
        return None


def with_mark(cluster: Json, mark: Mark | None) -> Update | None:
    """A new mark extends an earlier one. None removes it."""
    annotations = dict(annotations_of(cluster))
    annotations.pop(names.RESTORED_ANNOTATION, None)
    if mark:
        earlier = mark_of(cluster) or mark
        times = min(mark.since, earlier.since), max(mark.until, earlier.until)
        annotations[names.RESTORED_ANNOTATION] = "/".join(map(format_time, times))
    if annotations == annotations_of(cluster):
        return None
    return Update(with_metadata(cluster, annotations=annotations))


def is_ahead(view: WorkerView, workload: Workload) -> bool:
    """True if the worker has a run of this very Workload that the manager has no record of."""
    if view.copy is None or names.STANDS_FOR_ANNOTATION in view.copy.annotations:
        return False
    runs = view.has_unrecorded_run(workload) or view.has_later_run(workload)
    return runs and workload.is_wanted


def for_silence(
    worker: str, workload: Workload, view: WorkerView, settings: MultiKueue, now: float
) -> Hold | None:
    """The job waits as long as it would if the manager knew that it had started there."""
    lost_for = 0 if view.lost_since is None else now - view.lost_since
    if worker_lost.give_up_after(workload, settings) <= settings.lost_timeout <= lost_for:
        return None
    return Hold(
        worker,
        "The manager may have been restored from a backup, and the job may have started since on "
        f'worker "{worker}", which has not answered. If that worker is dead, run '
        f"`fleetqueue evacuate {worker}`",
    )


def for_adopted(worker: str) -> Hold:
    """A job that could not be charged has no winner to keep it on its worker."""
    return Hold(
        worker,
        f'The job was adopted on worker "{worker}", which cannot be reached. If that worker is '
        f"dead, run `fleetqueue evacuate {worker}`",
    )


def for_orphan(worker: str) -> Hold:
    return Hold(
        worker,
        f'The job comes from a backup, and waits to adopt its run on worker "{worker}". '
        "If its pod sets have changed since, it waits until you let the sweep remove that run; "
        "see the MultiKueueCluster's SweepPaused condition",
    )


def for_forgotten_results(worker: str) -> Hold:
    return Hold(
        worker,
        "The manager has been restored from a backup, and the job may have finished since on "
        f'worker "{worker}", whose record does not reach back that far. Delete the jobs that must '
        "not run again, and start the rest with: "
        f"kubectl annotate multikueuecluster {worker} {names.RESTORED_ANNOTATION}-",
    )
