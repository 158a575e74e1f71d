"""Situations from the field, on three workers, with best-fit and batch/v1 Jobs alone."""

import pytest

from e2e.fleet.conftest import _healthy, _needs, east, manager, team, west, workers
from e2e.placement.conftest import lab
from e2e.support.manifests import GPU
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import NODE

__all__ = ["_healthy", "_needs", "east", "lab", "manager", "team", "west", "workers"]

# Longer than a short cut and the 5 s that reconnecting may take.
WORKER_LOST_TIMEOUT = 7
GC_INTERVAL = 1
CONFIG = {
    "multiKueue": {"workerLostTimeout": f"{WORKER_LOST_TIMEOUT}s", "gcInterval": f"{GC_INTERVAL}s"},
    "integrations": {"frameworks": ["batch/job"]},
}


@pytest.fixture(scope="package")
def provider(three_workers):
    three_workers.configure(CONFIG, three_workers.manager)
    return three_workers


@pytest.fixture(scope="package", autouse=True)
def _large_nodes(workers):
    """Then only quota holds a job back, however many teams share a node."""
    for worker in workers:
        [node] = worker.list(NODE)
        room = {"allocatable": {GPU: "128"}, "capacity": {GPU: "128"}}
        worker.patch(NODE, key_of(node), {"status": room}, "/status")
