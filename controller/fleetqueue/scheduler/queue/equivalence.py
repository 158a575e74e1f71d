"""An equivalence class: the pending Workloads of one LocalQueue that get the same answer."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetqueue.scheduler.plan import Waiting
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import Status
from fleetqueue.workload.info import Rank


class Told(NamedTuple):
    for_all: Waiting
    cause: Waiting | None = None
    """A more exact verdict, for `first` or for those that `Verdicts` picks in `scope`."""
    first: str = ""
    scope: str = ""
    """If it waits for capacity: a name for the queues that share that."""


@dataclass(eq=False, slots=True)
class EquivalenceClass:
    local_queue: str
    equivalence_key: str
    distinction: str
    """What has turned out to set these jobs apart from their equivalents."""
    requests: Requests | None = None
    """None until the class has passed `pre_enqueue`."""
    counted: Requests | None = None
    """Its requests, whether or not it has passed."""
    cluster_queue: str = ""
    ranks: list[Rank] = field(default_factory=list)
    shortest: float = math.inf
    """None of its Workloads has a shorter time limit."""
    quickest_stop: float = math.inf
    """Nor takes less time to stop."""
    untold: set[str] = field(default_factory=set)
    told: Told | None = None
    with_cause: set[str] = field(default_factory=set)
    is_compared: bool = False
    """True while it is part of the forest of `Dominance`."""
    active: bool = False
    """True if it is to be tried."""
    status: Status | None = None
    """How its last attempt ended, unless the class or its quota has changed since."""
