"""What happened on the workers while a scenario ran."""

from contextlib import ExitStack, contextmanager

from e2e.support.manifests import JOB
from fleetqueue.api.objects import key_of


@contextmanager
def created_on_workers(team, resource=JOB):
    """Yields a function that lists the keys created so far, once for each time."""
    with ExitStack() as stack:
        histories = [stack.enter_context(w.history(resource, team.name)) for w in team.workers]
        yield lambda: sorted(
            key_of(obj) for history in histories for event, obj in history if event == "ADDED"
        )


def preferring(worker):
    return {"fleetqueue.io/prefer-clusters": f"fleetqueue.io/name={worker.name}"}
