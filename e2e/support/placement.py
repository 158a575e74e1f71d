"""Steering jobs to workers, and watching what is created there."""

from contextlib import ExitStack, contextmanager

from e2e.support.manifests import JOB
from fleetqueue.api.objects import key_of

PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def pinned_to(worker):
    return {"fleetqueue.io/clusters": f"fleetqueue.io/name={worker.name}"}


def preferring(worker):
    return {"fleetqueue.io/prefer-clusters": f"fleetqueue.io/name={worker.name}"}


def run_on(team, worker, name, priority=0, annotations=None, **options):
    """Start a job that prefers this worker, and may later move."""
    labels = team.priority(team.manager, priority)
    annotations = preferring(worker) | (annotations or {})
    return team.submit(name, labels=labels, annotations=annotations, **options).runs(worker)


def urgent(team, **options):
    return team.submit("urgent", labels=team.priority(team.manager, 100), **options)


@contextmanager
def created_on_workers(team, resource=JOB):
    """Yields a function that lists the keys created so far, once for each time."""
    with ExitStack() as stack:
        histories = [stack.enter_context(w.history(resource, team.name)) for w in team.workers]
        yield lambda: sorted(
            key_of(obj) for history in histories for event, obj in history if event == "ADDED"
        )
