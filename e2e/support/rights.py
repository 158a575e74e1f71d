"""Taking a right away from the manager, on a worker."""

import time
from contextlib import contextmanager

from fleetqueue.admin.access import CLUSTER_ROLE

ROLE = "fleetqueue-manager"


@contextmanager
def forbidden(provider, worker, plural):
    """The manager may not read that kind meanwhile."""
    rules = worker.get(CLUSTER_ROLE, ROLE)["rules"]
    fewer = [
        rule | {"verbs": ["create", "delete"]} if rule["resources"] == [plural] else rule
        for rule in rules
    ]
    assert fewer != rules
    worker.patch(CLUSTER_ROLE, ROLE, {"rules": fewer})
    try:
        # An open watch keeps the rights that it began with.
        provider.set_link(worker.name, "cut")
        time.sleep(0.05)
        provider.set_link(worker.name, "up")
        yield
    finally:
        worker.patch(CLUSTER_ROLE, ROLE, {"rules": rules})
