"""Remote jobs whose Workload this manager neither has nor saw go, as after a restore from backup.

One that matches a local job is adopted. The rest are left to the sweep, which asks first if it
would stop any.
"""

import hashlib
from collections.abc import Collection

from fleetqueue.api import names
from fleetqueue.api.actions import Action, Update
from fleetqueue.api.conditions import State
from fleetqueue.api.objects import Json, annotations_of, is_deleting, with_metadata
from fleetqueue.multikueue import late_writes, sync
from fleetqueue.multikueue.shared_workers import manager_of
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload.model import WAITING_FOR_REPLACEMENTS, Workload, WorkloadCopy

SWEEP_PAUSED = "SweepPaused"
# Annotations may take 256 KiB in all. A job that is not remembered is asked about.
MAX_WITHDRAWN = 10_000


def made_for(copy: WorkloadCopy | None) -> str:
    """The UID of the manager's Workload; empty if stock Kueue made it, which goes by name alone."""
    return copy.attempt.partition("/")[0] if copy and copy.attempt else ""


def _is_from_another(view: WorkerView, manager: str) -> bool:
    marked = view.copy.stored if view.copy else view.job.obj if view.job else {}
    return manager_of(marked) not in (None, manager)


def is_orphan(snapshot: sync.Snapshot, *, withdrawn: bool) -> bool:
    """`withdrawn` if this manager saw the copy's Workload deleted, or has moved it elsewhere."""
    view, uid = snapshot.view, snapshot.workload.origin_uid if snapshot.workload else None
    if _is_from_another(view, snapshot.identity.uid):
        return True
    if withdrawn or view.copy is None or view.job is None or is_deleting(view.job.obj):
        return False
    if late_writes.is_for_another(view.copy, view.job):
        return False  # both came late, to a worker that does not refuse such a job
    return uid is None or made_for(view.copy) not in ("", uid)


def needs_confirmation(view: WorkerView, manager: str) -> bool:
    """Another manager may be merely down, and would run a job again whose result had gone."""
    if view.copy is None or view.job is None or is_deleting(view.job.obj):
        return False
    return _is_from_another(view, manager) or not view.job.outcome


def matches(view: WorkerView, namesake: Workload) -> bool:
    """True if the orphan has the pod sets of the local job with its kind, namespace and name."""
    if view.copy is None or view.job is None or is_deleting(view.job.obj):
        return False
    digest = annotations_of(view.job.obj).get(names.SPEC_HASH_ANNOTATION)
    return bool(digest) and digest == namesake.annotations.get(names.SPEC_HASH_ANNOTATION)


def decide(snapshot: sync.Snapshot, namesake: Workload | None, *, expired: bool) -> list[Action]:
    """`namesake` is the Workload of the local job with the orphan's kind, namespace and name."""
    view = snapshot.view
    leave_or_sweep = sync.remove(view) if expired else []
    if not (namesake and view.copy and matches(view, namesake)):
        return leave_or_sweep
    if namesake.winner or namesake.is_finished:
        # Too late. If it is surely the same job, it must not run in two places.
        unsure = _is_from_another(view, snapshot.identity.uid)
        return leave_or_sweep if unsure else sync.remove(view)
    if namesake.is_true(WAITING_FOR_REPLACEMENTS):
        return leave_or_sweep  # it has yet to notice its first pod, and would stop the others
    # The copy cannot be renamed, so it is marked as standing for its adopter.
    marks = snapshot.marks | {
        names.STANDS_FOR_ANNOTATION: namesake.name,
        names.ATTEMPT_ANNOTATION: namesake.attempt,
    }
    return [Update(view.copy.with_annotations(marks).stored)]


def pause(worker: str, jobs: Collection[str], cluster: Json) -> State | None:
    """Why the sweep must wait. The token names these very jobs, so it allows no later sweep."""
    token = hashlib.sha256(" ".join(sorted(jobs)).encode()).hexdigest()[:8]
    if not jobs or annotations_of(cluster).get(names.CONFIRM_SWEEP_ANNOTATION) == token:
        return None
    return State(
        True,
        "ManyRunningJobs",
        f"{len(jobs)} job(s) there have no Workload here, such as {min(jobs)}. "
        "Submit them again to adopt them, or have them removed with: kubectl annotate --overwrite "
        f"multikueuecluster {worker} {names.CONFIRM_SWEEP_ANNOTATION}={token}",
    )


def short(uid: str) -> str:
    return uid[-12:]


def withdrawn_from(cluster: Json) -> set[str]:
    return set(annotations_of(cluster).get(names.WITHDRAWN_ANNOTATION, "").split())


def with_withdrawn(cluster: Json, uids: Collection[str]) -> Update | None:
    annotations = dict(annotations_of(cluster))
    annotations.pop(names.WITHDRAWN_ANNOTATION, None)
    if uids:
        annotations[names.WITHDRAWN_ANNOTATION] = " ".join(sorted(uids)[:MAX_WITHDRAWN])
    if annotations == annotations_of(cluster):
        return None
    return Update(with_metadata(cluster, annotations=annotations))
