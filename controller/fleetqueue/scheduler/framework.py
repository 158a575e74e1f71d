"""The extension points of the scheduler. Each rule is a Plugin that overrides some of them.

    sort_key -> pre_enqueue -> filter -> (quota, victim_filter, required_victims) -> score -> permit

Quota is no plugin: it is a `Capacity`, which admission and preemption ask directly. What is
reserved for an earlier job is one too, which `backfill` adds before `permit`.
"""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, ClassVar

from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.objects import split_key
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.scheduler.requests import Constraints, Requests, requests_of
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.status import ANY_EVENT, UNDECIDED, ClusterEvent, Code, Status
from fleetqueue.scheduler.workers import Target, WorkerInfo, WorkerStatus
from fleetqueue.workload.info import Rank, WorkloadInfo
from fleetqueue.workload.model import Workload

MAX_EXAMINED = 256

_Examined = tuple[Requests | None, Status | None]


@dataclass
class Handle:
    """What a plugin may see of the scheduler, and ask of it."""

    local: ClusterState
    notify: Callable[[ClusterEvent, Iterable[str]], None]
    """Retry those Workloads of these ClusterQueues that the event may help."""
    activate: Callable[[str], None]
    """Retry every Workload of this ClusterQueue."""
    strategy: str | None
    """Pack or Spread. None if a dispatcher other than best-fit chooses the workers."""
    workloads: Mapping[str, WorkloadInfo] = field(default_factory=dict)
    dispatched_queues: Collection[str] = ()
    """The ClusterQueues for which this scheduler chooses workers."""


class Plugin:
    events: ClassVar[frozenset[ClusterEvent]] = ANY_EVENT
    """The events that can undo its refusals."""
    annotations: ClassVar[tuple[str, ...]] = ()
    """The annotations that it reads. Workloads that differ in them are not equivalent."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.wake_at = inf
        """When `poll` is due even if nothing changes."""

    @classmethod
    def is_enabled(cls, handle: Handle) -> bool:
        return True

    @classmethod
    def refuse(cls, message: str, code: Code = Code.UNSCHEDULABLE, **more: Any) -> Status:
        return Status(code, cls.__name__, message, cls.events, **more)

    # Questions. They change nothing.

    @classmethod
    def sort_key(cls, workload: Workload, settings: Queueing) -> Rank:
        """The Workload's place in its queue. Exactly one plugin gives this."""
        raise NotImplementedError

    @classmethod
    def pre_enqueue(
        cls, local_queue: str, requests: Requests, config: QueueConfig
    ) -> Status | None:
        """Why it cannot be queued. This is asked again only when the queues change."""
        return None

    @classmethod
    def filter(cls, job: Constraints, worker: WorkerStatus) -> Status | None:
        """Why the job cannot go to this worker. Every dispatcher asks this."""
        return None

    def required_victims(
        self, workload: QueuedWorkload, worker: WorkerInfo, target: Target | None
    ) -> Sequence[Victim] | Status:
        """The Workloads that must leave the worker first, or why they cannot."""
        return ()

    def victim_filter(self, victim: WorkloadInfo) -> bool:
        """False if this Workload must not be counted on to make way."""
        return True

    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        """The highest wins. `assignment` is None if the worker's quota cannot be read."""
        return 0

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> float | list[float]:
        """At least `score`, for all of these workers or for each. Override it only to be faster."""
        return [self.score(workload, *each) for each in shortlist.assignments.items()]

    def permit(self, workload: QueuedWorkload) -> Status | None:
        """Why a Workload that fits must not reserve its quota yet."""
        return None

    # Notifications, for a plugin that keeps state.

    def configure(self, config: QueueConfig, in_flight: Container[str]) -> None:
        """The queues have changed, and every pending Workload will be tried again."""

    def observe(self, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        """A Workload of this cluster has changed."""

    def observe_status(self, name: str, status: WorkerStatus) -> None:
        """The status of a worker has changed."""

    def adopt(self, workload: QueuedWorkload) -> None:
        """The Workload has got a plan, which may still have to wait for capacity."""

    def reserve(self, workload: QueuedWorkload) -> None:
        """The Workload has been granted quota."""

    def unreserve(self, info: WorkloadInfo) -> None:
        """The plan for a Workload has ended without a stored reservation."""

    def poll(self, now: float) -> None:
        """The scheduler is about to take a step."""


def implementing(plugins: Iterable[Any], point: str) -> list[Callable[..., Any]]:
    """The methods for one extension point, of those plugins or classes that override it."""
    methods = (getattr(plugin, point) for plugin in plugins)
    return [method for method in methods if method.__qualname__ != f"Plugin.{point}"]


def first_refusal(checks: Iterable[Callable[..., Status | None]], *about: Any) -> Status | None:
    for check in checks:
        if status := check(*about):
            return status
    return None


class Framework:
    """The plugins of one scheduler, by extension point and in their order."""

    def __init__(self, handle: Handle, plugins: Iterable[type[Plugin]]) -> None:
        self.handle = handle
        self.plugins: list[Plugin] = []
        self._examined: dict[tuple[str, str], _Examined] = {}
        self._examined_under: QueueConfig | None = None
        self.add(*(plugin(handle) for plugin in plugins if plugin.is_enabled(handle)))

    def add(self, *plugins: Plugin) -> None:
        """Also for one that needs more than a Handle to be made."""
        self.plugins = made = [*self.plugins, *plugins]
        self.pre_enqueue = implementing(made, "pre_enqueue")
        self.filter = implementing(made, "filter")
        self.required_victims = implementing(made, "required_victims")
        self.victim_filter = implementing(made, "victim_filter")
        self.score = implementing(made, "score")
        self.max_scores = [each.max_scores for each in made if implementing([each], "score")]
        self.permit = implementing(made, "permit")
        self.observe = implementing(made, "observe")
        self.adopt = implementing(made, "adopt")
        self.reserve = implementing(made, "reserve")
        self.unreserve = implementing(made, "unreserve")
        self.poll = implementing(made, "poll")

    def examine(self, local_queue: str, equivalence_key: str) -> _Examined:
        """What does not depend on other Workloads. The answer holds until the queues change."""
        config, key = self.handle.local.queue_config, (local_queue, equivalence_key)
        if config is not self._examined_under or len(self._examined) >= MAX_EXAMINED:
            self._examined_under, self._examined = config, {}
        if key not in self._examined:
            self._examined[key] = self._examine(*key, config)
        return self._examined[key]

    def _examine(self, local_queue: str, equivalence_key: str, config: QueueConfig) -> _Examined:
        try:
            requests = requests_of(equivalence_key, split_key(local_queue)[0], config)
        except ValueError as error:
            return None, Status(Code.UNSCHEDULABLE, "", str(error), reason="Inadmissible")
        return requests, first_refusal(self.pre_enqueue, local_queue, requests, config)

    def requests(self, local_queue: str, equivalence_key: str) -> Requests | Status:
        """A Workload's requests, or why it cannot be queued."""
        requests, refusal = self.examine(local_queue, equivalence_key)
        return refusal or requests or UNDECIDED
