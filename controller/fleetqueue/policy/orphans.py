"""Remote jobs whose Workload this manager neither has nor saw go, as after a restore from backup.

One that matches a job at home is adopted. The rest are left to the sweep, which asks first if it
would stop many.
"""

import hashlib
from collections.abc import Collection

from fleetqueue.api import names
from fleetqueue.api.conditions import State
from fleetqueue.api.objects import Json, annotations_of, dig, is_deleting, with_metadata
from fleetqueue.policy import copies, mirror, workloads
from fleetqueue.policy.actions import Action, Update
from fleetqueue.policy.workers import WorkerView

SWEEP_PAUSED = "SweepPaused"
MANY = 3


def is_orphan(view: WorkerView, workload: Json | None, departed: str | None) -> bool:
    """`departed` is the UID of a Workload of this name whose deletion was seen."""
    if view.copy is None or view.job is None or is_deleting(view.job.obj):
        return False
    if copies.is_for_another(view.copy, view.job):
        return False  # both came late, to a worker that does not refuse such a job
    made_for = annotations_of(view.copy).get(names.ATTEMPT_ANNOTATION, "").partition("/")[0]
    if not made_for:  # by stock Kueue, which goes by name alone
        return workload is None and departed is None
    return made_for not in (dig(workload, "metadata", "uid"), departed)


def decide(view: WorkerView, namesake: Json | None, *, condemned: bool) -> list[Action]:
    """`namesake` is the Workload of the job at home with the orphan's kind, namespace and name."""
    digest = annotations_of(view.job.obj).get(names.SPEC_HASH_ANNOTATION) if view.job else None
    matches = digest and digest == annotations_of(namesake or {}).get(names.SPEC_HASH_ANNOTATION)
    if not (matches and namesake and view.copy):
        return mirror.remove(view) if condemned else []
    if workloads.winner_of(namesake) or workloads.is_finished(namesake):
        return mirror.remove(view)  # too late: it must not run in two places
    # The copy cannot be renamed, so it is marked as standing for its heir.
    marks = {
        names.STANDS_FOR_ANNOTATION: namesake["metadata"]["name"],
        names.ATTEMPT_ANNOTATION: workloads.attempt_of(namesake),
    }
    return [Update(with_metadata(view.copy, annotations=annotations_of(view.copy) | marks))]


def pause(worker: str, running: Collection[str], cluster: Json) -> State | None:
    """Why the sweep must wait. The token names these very jobs, so it allows no later sweep."""
    token = hashlib.sha256(" ".join(sorted(running)).encode()).hexdigest()[:8]
    if len(running) < MANY or annotations_of(cluster).get(names.CONFIRM_SWEEP_ANNOTATION) == token:
        return None
    return State(
        True,
        "ManyRunningJobs",
        f"{len(running)} jobs run there that have no Workload here, such as {min(running)}. "
        "Submit them again to adopt them, or have them removed with: kubectl annotate --overwrite "
        f"multikueuecluster {worker} {names.CONFIRM_SWEEP_ANNOTATION}={token}",
    )
