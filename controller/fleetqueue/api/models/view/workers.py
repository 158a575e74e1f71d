"""Workers: their health, drain state and use."""

from typing import Literal

from fleetqueue.api.models.common import Model, Time
from fleetqueue.api.models.view.quota import Reservation


class WorkerStatus(Model):
    """The worker's health, drain state and use."""

    health: Literal["Ready", "Inactive", "Unreachable", "Unknown"]
    """Inactive means that it can be reached, but has no active ClusterQueue."""
    since: Time | None = None
    """Since when it can or cannot be reached."""
    reason: str | None = None
    """Why it is not ready, out of service or only partly watched."""
    drain_state: Literal["Idle", "Waiting", "Draining", "DrainComplete"]
    """Waiting means that a drain waits for its turn."""
    drain_message: str | None = None
    """What the drain waits for."""
    runs: int
    """The number of unfinished runs that are placed on it."""
    capacity: list[Reservation] | None = None
    """Summed over its ClusterQueues. Absent while they cannot be read."""


class Worker(Model):
    """A worker cluster. It has the name and labels of its MultiKueueCluster."""

    status: WorkerStatus
