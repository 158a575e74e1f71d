"""What the manager's scheduler knows of each worker, and which of its queues would take a job."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from operator import attrgetter

from fleetqueue.api.conditions import State
from fleetqueue.api.config.queueing import Resources
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.api.objects import split_key
from fleetqueue.api.quantity import format_units
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.objects import MultiKueueCluster
from fleetqueue.scheduler import flavor_assigner
from fleetqueue.scheduler.assumed import Assumed
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.flavor_assigner import Assignment, Choices
from fleetqueue.scheduler.journal import Journal
from fleetqueue.scheduler.preemption.min_run_time import Protections
from fleetqueue.scheduler.requests import (
    MAX_REMEMBERED_CLASSES,
    QuotaRequest,
    Requests,
    requests_of,
)
from fleetqueue.scheduler.ruled_out import FINAL_REASONS, NO_NODE_FITS, RuledOut
from fleetqueue.scheduler.status import ClusterEvent, Code, Status
from fleetqueue.workload.binding import Binding
from fleetqueue.workload.info import FlavorResource, WorkloadInfo

REMEMBERED_ADMISSIONS = 32


@dataclass(frozen=True)
class WorkerStatus:
    """What is known of a worker, apart from its queues and Workloads."""

    spec: MultiKueueCluster = field(default_factory=MultiKueueCluster)
    connected: bool | None = True
    """None until the first attempt to connect has ended."""
    missing_kinds: Mapping[str, str] = field(default_factory=dict)
    """Why it cannot take each kind of job that it cannot take."""
    unread_kinds: frozenset[str] = frozenset()
    """The kinds of job whose watch fails there."""
    can_fence: bool = False
    flavors: Mapping[FlavorResource, ResourceFlavorSpec | None] | None = None
    """What it has quota for, if that is known. The flavor itself is known only while connected."""
    awaited: bool = False
    """True just after a start, if it has never been read. It may have any flavor."""


@dataclass(frozen=True)
class Target:
    """The ClusterQueue that would take a job on a worker, and how that worker would count it."""

    queue: str
    requests: Requests
    when_empty: Assignment


class WorkerInfo:
    def __init__(self, name: str, journal: Journal, *, creates_queues: bool) -> None:
        self.name = name
        self.status = WorkerStatus(connected=None)
        self.cluster = ClusterState(journal=journal)
        self.edition = object()
        """It is replaced whenever its queues may have changed."""
        self.slow = False
        """True if it has left a copy unanswered, and admitted nothing since."""
        self.turnover = 0
        """How often a Workload has taken or given up quota there."""
        self.admissions = 0
        """How many of our copies it has admitted."""
        self.ruled_out = RuledOut()
        self.refused_jobs: dict[str, str] = {}
        """Why it will not create the job of each of these Workloads."""
        self.assigned: dict[str, dict[str, WorkloadInfo]] = defaultdict(dict)
        """The manager's Workloads that are here or on their way, by namespace and key."""
        self.with_anti_affinity: dict[str, WorkloadInfo] = {}
        """Those of them that avoid other jobs."""
        self._creates_queues = creates_queues
        self._queue_config: QueueConfig | None = None
        self._answers: dict[str, State] = {}
        self._latest_admitted: deque[tuple[float, int]] = deque(maxlen=REMEMBERED_ADMISSIONS)
        self._own_backlog: Counter[tuple[str, str]] = Counter()
        self._own_pending: dict[str, tuple[str, str]] = {}
        self._targets: dict[tuple[str, str, str, Binding], Target | Status | None] = {}

    @property
    def hides_quota(self) -> bool:
        return self._queue_config is None or "cohorts" in self._queue_config.unread

    def configure(self, status: WorkerStatus, queue_config: QueueConfig | None) -> None:
        """`queue_config` is None if its queues may not be read."""
        self.status, self._queue_config = status, queue_config
        self.cluster.configure(queue_config or QueueConfig())
        self._targets.clear()
        self.edition = object()

    def observe(self, key: str, info: WorkloadInfo | None, ours: bool) -> None:
        """Take a change to a Workload on the worker."""
        holders = self.cluster.holders
        if info and info.reservation and key not in holders:
            self.slow = False
        if ours and info and _is_admitted(info) and not _is_admitted(holders.get(key)):
            self.admissions += 1
            self._latest_admitted.appendleft(_submitted(info))
        self.turnover += bool(info and info.reservation) != (key in holders)
        self.cluster.observe(key, info)
        self._answers.pop(key, None)
        if ours and info and info.answer:
            self._answers[key] = info.answer
        if eq_class := self._own_pending.pop(key, None):
            self._own_backlog -= Counter([eq_class])
        if info and info.waiting and not ours:
            self._own_pending[key] = eq_class = info.local_queue, info.equivalence_key
            self._own_backlog[eq_class] += 1

    def final_answer(self, key: str) -> str | None:
        """Why the copy waits, unless the end of another job there may be all that it needs."""
        answer = self._answers.get(key)
        is_final = answer and (answer.reason in FINAL_REASONS or not self.cluster.holders)
        return answer.message if answer and is_final else None

    def has_no_node_for(self, key: str) -> bool:
        return key in self._answers and self._answers[key].reason == NO_NODE_FITS

    def is_working_towards(self, info: WorkloadInfo, admissions_then: int) -> bool:
        """True if it has since admitted this job's copy, or that of one submitted before it."""
        since = islice(self._latest_admitted, self.admissions - admissions_then)
        return any(submitted <= _submitted(info) for submitted in since)

    def assign(self, key: str, info: WorkloadInfo | None) -> None:
        """Note that one of the manager's Workloads is here or on its way, or no longer is."""
        neighbours = self.assigned[split_key(key)[0]]
        neighbours.pop(key, None)
        self.with_anti_affinity.pop(key, None)
        if info:
            neighbours[key] = info
            if info.winner:
                self.ruled_out.admitted(info)
            if info.avoid:
                self.with_anti_affinity[key] = info

    def target(self, info: WorkloadInfo, ours: str, binding: Binding) -> Target | Status | None:
        """Where a job of our ClusterQueue could fit if no other ran. None if that is unknown."""
        if cause := self.refused_jobs.get(info.key):
            return Status(Code.UNSCHEDULABLE, "", f"refused the job: {cause}")
        found = self._target(info.local_queue, info.equivalence_key, ours, binding)
        if isinstance(found, Target) and self.cluster.nodes:
            least = QuotaRequest(found.requests, found.queue, info.rank).smallest
            if isinstance(choices := self.cluster.attainable(least), Status):
                return choices
            if choices and found.when_empty.choice not in choices:
                first = Assignment.of(choices[0], self.cluster.quota[found.queue])
                found = replace(found, when_empty=first)
        return found if isinstance(found, Status) else self.ruled_out.status(info) or found

    def has_own_backlog(self, queue: str) -> bool:
        """True if the worker's own jobs would take this queue's quota as soon as it is free."""
        relatives = self.cluster.quota.relatives(queue)
        targets = (self._target(*eq_class, "", ()) for eq_class in self._own_backlog)
        return any(isinstance(target, Target) and target.queue in relatives for target in targets)

    def _target(
        self, local_queue: str, equivalence_key: str, ours: str, binding: Binding
    ) -> Target | Status | None:
        key = local_queue, equivalence_key, ours, binding
        if key not in self._targets:
            if len(self._targets) >= MAX_REMEMBERED_CLASSES:
                self._targets.clear()
            self._targets[key] = self._find_target(*key)
        return self._targets[key]

    def _find_target(
        self, local_queue: str, equivalence_key: str, ours: str, binding: Binding
    ) -> Target | Status | None:
        config = self._queue_config
        if config is None:
            return None
        if self._creates_queues and (theirs := config.counterpart(ours)):
            config = _with_queue(config, local_queue, theirs)
        if cause := _lacks_queue(config, local_queue):
            return _never_fits(cause)
        name = config.local_queues[local_queue].cluster_queue
        queue = self.cluster.quota[name]
        for counting in ways_to_count(config):
            try:
                requests = requests_of(equivalence_key, split_key(local_queue)[0], counting)
            except ValueError as error:
                return _never_fits(f"cannot count it: {error}")
            requests = requests.bound_to(binding)
            if requests.violation:
                return _never_fits(f"cannot run it: {requests.violation}")
            least = Choices(requests.without(requests.slack), queue, config)
            found = flavor_assigner.assign(least, when_empty=True)
            if isinstance(found, Assignment):
                return Target(name, requests, found)
            for fr, units in found.missing or ():
                if config.cluster_queues[name].spec.cohort_name and "cohorts" in config.unread:
                    return None  # a Cohort that we may not read may add quota
                needed, most = (format_units(fr[1], n) for n in (units, queue.capacity(fr)))
                return _never_fits(f"needs {needed} {fr[1]} in flavor {fr[0]}, has {most} in all")
        assert isinstance(found, Status)
        return _never_fits(f"has no flavor for it: {found.cause}")


@dataclass
class Statuses:
    """Some workers' statuses, read on demand, since most questions are answered by the first."""

    workers: Sequence[WorkerInfo]

    def __iter__(self) -> Iterator[WorkerStatus]:
        return map(attrgetter("status"), self.workers)


class WorkerInfos(dict[str, WorkerInfo]):
    """All workers by name. One that has not been heard of counts as not yet connected."""

    def __init__(self, *, creates_queues: bool) -> None:
        """`creates_queues` if the manager makes a missing namespace or LocalQueue on a worker."""
        self.changed = False
        """True if a pending job may now fit somewhere. The scheduler clears it."""
        self.progressed = False
        """True after a change that is news only to the plans in flight. Likewise."""
        self.protections, self.journal = Protections(), Journal()
        self.next_retry = math.inf
        """When some worker is next asked about a job that it was ruled out for."""
        self._creates_queues = creates_queues
        self._assigned_to: dict[str, tuple[str, ...]] = {}
        self._listed: tuple[Sequence[str], Sequence[WorkerInfo]] = (), ()

    def __missing__(self, name: str) -> WorkerInfo:
        worker = self[name] = WorkerInfo(name, self.journal, creates_queues=self._creates_queues)
        self.protections.add(worker.cluster.protected)
        return worker

    def listed(self, names: Sequence[str]) -> Sequence[WorkerInfo]:
        """The workers of a MultiKueueConfig, in its order."""
        if names is not self._listed[0]:
            self._listed = names, [self[name] for name in names]
        return self._listed[1]

    def rule_out(self, worker: WorkerInfo, info: WorkloadInfo, message: str, now: float) -> None:
        worker.ruled_out.add(info, message, now)
        self.next_retry = min(self.next_retry, worker.ruled_out.next_retry)

    def allow_retries(self, now: float) -> bool:
        """True if any is due."""
        if now < self.next_retry:
            return False
        due = [worker.ruled_out.allow_retries(now) for worker in self.values()]
        self.next_retry = min(worker.ruled_out.next_retry for worker in self.values())
        return any(due)

    def observe(self, name: str, key: str, info: WorkloadInfo | None, *, ours: bool) -> None:
        worker = self[name]
        # Pending Workloads are tried again after a change, so a copy's mere arrival is not one.
        holder = info if info and info.reservation else None
        if ours and holder and _takes_what_was_counted(worker.cluster, holder):
            self.progressed |= worker.cluster.holders.get(key) != holder
        else:
            self.changed |= not ours or worker.cluster.holders.get(key) != holder
        answer = worker.final_answer(key)
        worker.observe(key, info, ours)
        self.changed |= answer != worker.final_answer(key) and (
            worker.hides_quota or worker.has_no_node_for(key)
        )

    def assume(self, name: str, key: str, assumed: Assumed | None) -> None:
        cluster = self[name].cluster
        cluster.freed.clear()
        before = cluster.assumed.get(key)
        cluster.assume(key, assumed)
        # Nodes are kept from others only for a plan that is not firm yet.
        lets_go = cluster.nodes and before and assumed and assumed.firm and not before.firm
        self.changed |= bool(cluster.freed or lets_go)

    def assign(self, info: WorkloadInfo, names: tuple[str, ...]) -> None:
        """Note where one of the manager's Workloads is, or is going."""
        key = info.key
        for name in self._assigned_to.pop(key, ()):
            if name not in names:
                self[name].assign(key, None)
                self.changed = True
        for name in names:
            self[name].assign(key, info)
            self._assigned_to[key] = names


def _takes_what_was_counted(cluster: ClusterState, holder: WorkloadInfo) -> bool:
    """True for a step of its start that frees nothing, foretells no end and offers no victim."""
    held, before = holder.reservation, cluster.holders.get(holder.key)
    assert held
    if cluster.counted(holder.key) != (held.cluster_queue, held.usage) or held.stopping:
        return False
    if before:
        return (before.rank, before.end, before.serves) == (holder.rank, holder.end, holder.serves)
    queues = cluster.queue_config.cluster_queues.values()
    may_help = holder.limit < math.inf or any(queue.may_preempt for queue in queues)
    return cluster.is_granted(holder.key) and not (may_help or held.is_pinned)


def _never_fits(message: str) -> Status:
    events = frozenset({ClusterEvent.WORKER_STATUS})
    return Status(Code.UNSCHEDULABLE, "quota", message, events, never=True)


def ways_to_count(config: QueueConfig) -> list[QueueConfig]:
    """A worker's configuration cannot be read. It is taken to be the manager's, or else plain."""
    if not config.settings.resources.transformations:
        return [config]
    rules = {"deviceClassMappings": config.settings.resources.device_class_mappings}
    plain = config.settings.model_copy(update={"resources": Resources.model_validate(rules)})
    return [config, replace(config, settings=plain)]


def _is_admitted(info: WorkloadInfo | None) -> bool:
    return bool(info and info.reservation and info.reservation.admitted)


def _submitted(info: WorkloadInfo) -> tuple[float, int]:
    return info.rank.queued_at, info.rank.sequence


def _with_queue(config: QueueConfig, local_queue: str, cluster_queue: str) -> QueueConfig:
    namespace, _ = split_key(local_queue)
    made = LocalQueueSpec.model_validate({"clusterQueue": cluster_queue})
    return replace(
        config,
        local_queues={local_queue: made, **config.local_queues},
        namespaces={namespace: {"kubernetes.io/metadata.name": namespace}, **config.namespaces},
    )


def _lacks_queue(config: QueueConfig, local_queue: str) -> str | None:
    namespace, name = split_key(local_queue)
    if namespace not in config.namespaces and "namespaces" not in config.unread:
        return f'has no namespace "{namespace}"'
    if local_queue not in config.local_queues:
        return f'has no LocalQueue "{name}"'
    if not (state := config.local_queue_state(local_queue)).holds:
        return f'cannot use LocalQueue "{name}": {state.message.removesuffix(".")}'
    queue = config.local_queues[local_queue].cluster_queue
    if not config.admits_namespace(queue, namespace):
        return f'does not let namespace "{namespace}" into ClusterQueue "{queue}"'
    return None
