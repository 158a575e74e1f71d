"""The manager's view of one worker, and the filters that rule it out for a job."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from fleetqueue.api.conditions import State
from fleetqueue.api.config.queueing import Resources
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.api.objects import split_key
from fleetqueue.api.quantity import format_units
from fleetqueue.queues.config import MultiKueueCluster, QueueConfig
from fleetqueue.scheduler import flavor_assigner
from fleetqueue.scheduler.cache import Claim, Site
from fleetqueue.scheduler.choices import Choices
from fleetqueue.scheduler.flavor_assigner import Fit, Misfit
from fleetqueue.scheduler.needs import Needs, needs_of
from fleetqueue.scheduler.plugins import cluster_affinity
from fleetqueue.scheduler.plugins.ruled_out import FINAL_REASONS, RuledOut
from fleetqueue.workload.fencing import CANNOT_FENCE
from fleetqueue.workload.model import WorkloadInfo

MAX_REMEMBERED_SHAPES = 4096
REMEMBERED_ADMISSIONS = 32


@dataclass(frozen=True)
class Facts:
    """What is known of a worker, apart from its Workloads."""

    member: MultiKueueCluster = field(default_factory=MultiKueueCluster)
    connected: bool | None = True
    """None until the first attempt to connect has ended."""
    queue_config: QueueConfig | None = None
    """None if its queues may not be read."""
    missing_kinds: Mapping[str, str] = field(default_factory=dict)
    creates_queues: bool = False
    """The manager makes a missing namespace or LocalQueue there."""
    can_fence: bool = False

    @property
    def hides_quota(self) -> bool:
        return self.queue_config is None or "cohorts" in self.queue_config.unread


@dataclass(frozen=True)
class Target:
    """The ClusterQueue that would take the job on a worker, and how that worker would count it."""

    queue: str
    needs: Needs
    when_empty: Fit


Reach = Target | str | None
"""A target, an objection that follows the worker's name, or None if there is no telling."""


def _is_reachable(facts: Facts, _: Needs) -> str | None:
    return None if facts.connected else "is unreachable"


def _is_in_service(facts: Facts, _: Needs) -> str | None:
    return "is out of service" if facts.member.out_of_service else None


def _is_not_draining(facts: Facts, _: Needs) -> str | None:
    return "is draining" if facts.member.draining else None


def _is_selected(facts: Facts, needs: Needs) -> str | None:
    return None if needs.wishes.allows(facts.member.labels) else "is not among the job's clusters"


def _runs_the_kind(facts: Facts, needs: Needs) -> str | None:
    cause = facts.missing_kinds.get(needs.kind or "")
    return f"cannot run it: {cause}" if cause else None


def _fences_if_asked(facts: Facts, needs: Needs) -> str | None:
    return CANNOT_FENCE if needs.fence and not facts.can_fence else None


FILTERS: tuple[Callable[[Facts, Needs], str | None], ...] = (
    _is_selected,
    _is_in_service,
    _is_reachable,
    _is_not_draining,
    _runs_the_kind,
    _fences_if_asked,
)


class Place:
    def __init__(self, name: str) -> None:
        self.name = name
        self.facts = Facts(connected=None)
        self.site = Site()
        self.slow = False
        """It has left a copy unanswered, and admitted nothing since."""
        self.turnover = 0
        """How often a Workload has taken or given up quota there."""
        self.admissions = 0
        """How many of our copies it has admitted."""
        self.ruled_out = RuledOut()
        self._answers: dict[str, State] = {}
        self._latest_admitted: deque[tuple[float, int]] = deque(maxlen=REMEMBERED_ADMISSIONS)
        self._local_backlog: Counter[tuple[str, str]] = Counter()
        self._waiting: dict[str, tuple[str, str]] = {}
        self._guests: dict[str, dict[str, WorkloadInfo]] = defaultdict(dict)
        self._avoiders: dict[str, WorkloadInfo] = {}
        self._reaches: dict[tuple[str, str, str], Reach] = {}

    def configure(self, facts: Facts) -> None:
        self.facts = facts
        self.site.configure(facts.queue_config or QueueConfig())
        self._reaches.clear()

    def observe(self, key: str, info: WorkloadInfo | None, ours: bool) -> None:
        """Take a change to a Workload on the worker."""
        if info and info.reservation and key not in self.site.holders:
            self.slow = False
        if ours and _is_admitted(info) and not _is_admitted(self.site.holders.get(key)):
            assert info is not None
            self.admissions += 1
            self._latest_admitted.appendleft(_submitted(info))
        self.turnover += bool(info and info.reservation) != (key in self.site.holders)
        self.site.observe(key, info)
        self._answers.pop(key, None)
        if ours and info and info.answer:
            self._answers[key] = info.answer
        if line := self._waiting.pop(key, None):
            self._local_backlog -= Counter([line])
        if info and info.waiting and not ours:
            self._waiting[key] = info.local_queue, info.shape
            self._local_backlog[info.local_queue, info.shape] += 1

    def final_answer(self, key: str) -> str | None:
        """Why the copy waits, unless the end of another job there may be all that it needs."""
        answer = self._answers.get(key)
        is_final = answer and (answer.reason in FINAL_REASONS or not self.site.holders)
        return answer.message if answer and is_final else None

    def is_working_towards(self, info: WorkloadInfo, admissions_then: int) -> bool:
        """Whether it has since admitted this job's copy, or that of one submitted before it."""
        since = islice(self._latest_admitted, self.admissions - admissions_then)
        return any(submitted <= _submitted(info) for submitted in since)

    def host(self, key: str, info: WorkloadInfo | None) -> None:
        """Note that one of the manager's Workloads is here or on its way, or no longer."""
        guests = self._guests[split_key(key)[0]]
        guests.pop(key, None)
        self._avoiders.pop(key, None)
        if info:
            guests[key] = info
            if info.winner:
                self.ruled_out.admitted(info)
            if info.avoid:
                self._avoiders[key] = info

    def residents(self) -> set[str]:
        return {key for guests in self._guests.values() for key in guests}

    def conflicts(self, info: WorkloadInfo) -> list[WorkloadInfo]:
        """The jobs here that it avoids, or that avoid it."""
        guests = self._guests.get(split_key(info.key)[0], {})
        return [
            other
            for key, other in (guests if info.avoid else self._avoiders).items()
            if key in guests
            and key != info.key
            and (cluster_affinity.avoids(info, other) or cluster_affinity.avoids(other, info))
        ]

    def reach(self, info: WorkloadInfo, needs: Needs, home_queue: str) -> Reach:
        """The filters that no eviction could cure."""
        for check in FILTERS:
            if objection := check(self.facts, needs):
                return objection
        return self._reach(info.local_queue, info.shape, home_queue) or self.ruled_out.objection(
            info
        )

    def has_local_backlog(self, queue: str) -> bool:
        """Whether the worker's own jobs would take room in this queue as soon as it is free."""
        relatives = self.site.ledger.relatives(queue)
        reaches = (
            self._reach(local_queue, shape, "") for local_queue, shape in self._local_backlog
        )
        return any(isinstance(reach, Target) and reach.queue in relatives for reach in reaches)

    def _reach(self, local_queue: str, shape: str, home_queue: str) -> Reach:
        key = local_queue, shape, home_queue
        if key not in self._reaches:
            if len(self._reaches) >= MAX_REMEMBERED_SHAPES:
                self._reaches.clear()
            self._reaches[key] = self._find_target(*key)
        return self._reaches[key]

    def _find_target(self, local_queue: str, shape: str, home_queue: str) -> Reach:
        queue_config = self.facts.queue_config
        if queue_config is None:
            return None
        if self.facts.creates_queues and home_queue in queue_config.cluster_queues:
            queue_config = _with_queue(queue_config, local_queue, home_queue)
        if objection := _lacks_queue(queue_config, local_queue):
            return objection
        queue = queue_config.local_queues[local_queue].cluster_queue
        for counting in _ways_to_count(queue_config):
            try:
                needs = needs_of(shape, split_key(local_queue)[0], counting)
            except ValueError as error:
                return f"cannot count it: {error}"
            if needs.violation:
                return f"cannot run it: {needs.violation}"
            least = Choices(needs.without(needs.slack), self.site.ledger[queue], queue_config)
            if isinstance(fit := flavor_assigner.assign(least, when_empty=True), Fit):
                return Target(queue, needs, fit)
            if fit.shortage:
                break
        assert isinstance(fit, Misfit)
        # A Cohort that we may not read may add quota.
        in_cohort = queue_config.cluster_queues[queue].spec.cohort_name
        return (
            None
            if in_cohort and fit.shortage and "cohorts" in queue_config.unread
            else _too_small(fit)
        )


class Places(dict[str, Place]):
    """All workers by name. One that has not been heard of counts as not yet connected."""

    def __init__(self) -> None:
        self.changed = False
        """Something has happened that may let a waiting job in, until the owner clears it."""
        self._hosts: dict[str, tuple[str, ...]] = {}

    def __missing__(self, name: str) -> Place:
        return self.setdefault(name, Place(name))

    def configure(self, name: str, facts: Facts) -> None:
        self[name].configure(facts)
        self.changed = True

    def observe(self, name: str, key: str, info: WorkloadInfo | None, *, ours: bool) -> None:
        place = self[name]
        # Every waiting line is tried again after a change, so a copy's mere arrival is not one.
        self.changed |= not ours or place.site.holders.get(key) != (
            info if info and info.reservation else None
        )
        answer = place.final_answer(key)
        place.observe(key, info, ours)
        self.changed |= place.facts.hides_quota and answer != place.final_answer(key)

    def claim(self, name: str, key: str, claim: Claim | None) -> None:
        site = self[name].site
        site.freed.clear()
        site.claim(key, claim)
        self.changed |= bool(site.freed)

    def host(self, info: WorkloadInfo, names: tuple[str, ...]) -> None:
        """Note where one of the manager's Workloads is, or is going."""
        if not names and info.key not in self._hosts:
            return
        for name in set(self._hosts.pop(info.key, ())).difference(names):
            self[name].host(info.key, None)
            self.changed = True
        for name in names:
            self[name].host(info.key, info)
            self._hosts[info.key] = names


def _ways_to_count(queue_config: QueueConfig) -> list[QueueConfig]:
    """A worker's configuration cannot be read. It is taken to be the manager's, or else plain."""
    if not queue_config.settings.resources.transformations:
        return [queue_config]
    plain = queue_config.settings.model_copy(update={"resources": Resources()})
    return [queue_config, replace(queue_config, settings=plain)]


def _is_admitted(info: WorkloadInfo | None) -> bool:
    return bool(info and info.reservation and info.reservation.admitted)


def _submitted(info: WorkloadInfo) -> tuple[float, int]:
    return info.rank.queued_at, info.rank.sequence


def _with_queue(queue_config: QueueConfig, local_queue: str, cluster_queue: str) -> QueueConfig:
    namespace, _ = split_key(local_queue)
    made = LocalQueueSpec.model_validate({"clusterQueue": cluster_queue})
    return replace(
        queue_config,
        local_queues={local_queue: made, **queue_config.local_queues},
        namespaces={
            namespace: {"kubernetes.io/metadata.name": namespace},
            **queue_config.namespaces,
        },
    )


def _lacks_queue(queue_config: QueueConfig, local_queue: str) -> str | None:
    namespace, name = split_key(local_queue)
    if namespace not in queue_config.namespaces and "namespaces" not in queue_config.unread:
        return f'has no namespace "{namespace}"'
    if local_queue not in queue_config.local_queues:
        return f'has no LocalQueue "{name}"'
    if not (state := queue_config.local_queue_state(local_queue)).holds:
        return f'cannot use LocalQueue "{name}": {state.message.removesuffix(".")}'
    queue = queue_config.local_queues[local_queue].cluster_queue
    if not queue_config.admits_namespace(queue, namespace):
        return f'does not let namespace "{namespace}" into ClusterQueue "{queue}"'
    return None


def _too_small(misfit: Misfit) -> str:
    if (short := misfit.shortage) is None:
        return f"has no flavor for it: {misfit.message.partition(': ')[2]}"
    needed, most = (format_units(short.resource, units) for units in (short.needed, short.free))
    return f"needs {needed} {short.resource}, has {most} in all"
