"""One cluster as the scheduler sees it: its queues, and who has reserved or is assumed to use them.

The same class serves this cluster and each worker.
"""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.quota_tree import QuotaNode, QuotaTree
from fleetqueue.queues.usage_history import UsageHistory
from fleetqueue.scheduler import flavor_assigner
from fleetqueue.scheduler.assumed import Assumed
from fleetqueue.scheduler.capacity import Capacity, Quota
from fleetqueue.scheduler.diagnosis import of_flavors
from fleetqueue.scheduler.flavor_assigner import Assignment, Choice, Choices
from fleetqueue.scheduler.journal import Journal
from fleetqueue.scheduler.kept_quota import KeptQuota
from fleetqueue.scheduler.node_capacity import Nodes
from fleetqueue.scheduler.preemption.cycle_guard import CycleGuard
from fleetqueue.scheduler.preemption.min_run_time import Protection
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.scheduler.status import Code, Status
from fleetqueue.workload.info import Rank, Usage, WorkloadInfo

_NOTHING_TO_RESTORE = nullcontext()


class ClusterState:
    def __init__(
        self, usage_history: UsageHistory | None = None, journal: Journal | None = None
    ) -> None:
        self._journal = journal
        self.queue_config = QueueConfig()
        self.usage_history = usage_history
        self.quota = QuotaTree()
        self.capacities: list[Capacity] = [Quota(self.quota)]
        self.nodes: Nodes | None = None
        """One of the capacities, once anything is known of the cluster's nodes."""
        self.cycle_guard = CycleGuard()
        self.protected = Protection()
        self.victim_filters: Sequence[Callable[[WorkloadInfo], bool]] = ()
        self.holders: dict[str, WorkloadInfo] = {}
        """The Workloads with a stored quota reservation."""
        self.ends: list[tuple[float, str]] = []
        """When the admitted ones that have a time limit will have left, the soonest first."""
        self.unadmitted: set[str] = set()
        """The others that have one."""
        self.version = 0
        """It rises with each change to what is held or assumed, and with each new set of nodes."""
        self.freed: set[str] = set()
        """The ClusterQueues whose use has fallen since the scheduler last cleared this."""
        self._ranks: list[Rank] = []
        self._ranks_in: dict[str, list[Rank]] = defaultdict(list)
        self._stopping: dict[str, str] = {}  # with the queue of each
        self._last_yielding: dict[QuotaNode, Rank] | None = None
        self.assumed: dict[str, Assumed] = {}
        self._yielding: dict[str, Assumed] = {}
        self._set_aside: set[str] = set()
        self.kept = KeptQuota(self.quota, self.assumed)

    def configure(self, queue_config: QueueConfig) -> None:
        old, self.queue_config = self.queue_config, queue_config
        if self.nodes:
            self.nodes.configure(queue_config)
        if queue_config.has_the_quota_of(old):  # a new namespace, say
            queue_config.memo.update(old.memo)
            return
        self.quota.reshape(queue_config)
        for key, holder in self.holders.items():
            self.protected.observe(key, holder, queue_config)
        self.cycle_guard = CycleGuard()
        self._last_yielding = None
        self.use_nodes(self.nodes)

    def keep_quota(self) -> None:
        """Starts afresh. Only a cluster whose pending Workloads are known can keep any."""
        self.kept.configure(self.queue_config)
        self.capacities = [each for each in self.capacities if each is not self.kept]
        if self.kept.owners:
            self.capacities.insert(1, self.kept)

    def use_nodes(self, nodes: Nodes | None) -> None:
        self.capacities = [each for each in self.capacities if each is not self.nodes]
        self.nodes = nodes
        self.version += 1
        if nodes:
            self.capacities.append(nodes)
            nodes.configure(self.queue_config)
            for key in self.holders.keys() | self.assumed.keys():
                self._expect(nodes, key)

    def observe(self, key: str, info: WorkloadInfo | None) -> None:
        if key not in self.holders and not (info and info.reservation):
            return
        before, old = self._charge_of(key), self.holders.pop(key, None)
        self._rank(old, info)
        self._note_limit(old, info)
        self.protected.observe(key, info, self.queue_config)
        self._stopping.pop(key, None)
        if info and info.reservation:
            self.holders[key] = info
            if info.reservation.stuck:
                self.freed.add(info.reservation.cluster_queue)  # its preemptors must plan again
            elif info.reservation.stopping:
                self._stopping[key] = info.reservation.cluster_queue
        if self._journal:
            self._journal.count(key, (key in self.holders) - (old is not None))
        self._recharge(key, before)

    def assume(self, key: str, assumed: Assumed | None) -> None:
        """Replaces what was assumed for this Workload before."""
        if assumed is None and key in self.holders and key not in self._yielding:
            self.assumed.pop(key, None)  # it has come true, and the holder is counted already
            return
        before = self._charge_of(key)
        self.assumed.pop(key, None)
        if self._yielding.pop(key, None):
            self._last_yielding = None
        if assumed:
            self.assumed[key] = assumed
            if not assumed.firm:
                self._yielding[key], self._last_yielding = assumed, None
        self._recharge(key, before)

    def recent_use(self, local_queue: str) -> float:
        """What comes before rank in its ClusterQueue. 0 without admission fair sharing."""
        spec = self.queue_config.local_queues.get(local_queue)
        if self.usage_history and spec and spec.cluster_queue in self.queue_config.ordered_by_usage:
            return self.usage_history.score(local_queue, spec)
        return 0

    def choices(self, request: QuotaRequest) -> Choices:
        memo, queue = request.requests.memo, self.quota[request.queue]
        choices: Choices | None = memo.get(request.queue)
        if choices is None or choices.queue is not queue:
            choices = memo[request.queue] = Choices(request.requests, queue, self.queue_config)
        return choices

    def lacking(self, request: QuotaRequest, choice: Choice) -> Capacity | None:
        """The first Capacity that this much does not fit in."""
        for capacity in self.capacities:
            if not capacity.fits(request, choice):
                return capacity
        return None

    def assign(self, request: QuotaRequest) -> Assignment | Status:
        """Flavors in which it fits now. Quota chooses them, unless another Capacity objects."""
        choices = self.choices(request)
        found = flavor_assigner.assign(choices)
        if isinstance(found, Status) or len(self.capacities) == 1:
            return found
        if (lacking := self.lacking(request, found.choice)) is None:
            return found
        for choice in choices.possible:
            if not self.lacking(request, choice):
                return Assignment.of(choice, choices.queue)
        if self.nodes and lacking is self.nodes:
            return self.nodes.why_full(found.choice)
        if lacking is self.kept:
            return self.kept.refusal
        return Status(Code.NO_CAPACITY, lacking.name, f"insufficient {lacking.name}")

    def attainable(self, request: QuotaRequest) -> list[Choice] | Status:
        """The flavors in which it would fit if no queued job ran. A Status if nodes are the bar."""
        possible = self.choices(request).possible
        if not (self.nodes and possible):
            return possible
        refusals = [self.nodes.why_unattainable(choice) for choice in possible]
        left = [choice for choice, refusal in zip(possible, refusals, strict=True) if not refusal]
        return left or of_flavors([refusal for refusal in refusals if refusal])

    def lowest_first(self, queue: str) -> Iterator[WorkloadInfo]:
        """The queue's holders that could be preempted, now or in time, from the lowest rank up."""
        holders = (self.holders[rank.key] for rank in reversed(self._ranks_in.get(queue, ())))
        return filter(self._can_make_way, holders)

    def lowest_priority(self, queue: str) -> int:
        """Of its holders. It must have one."""
        return -self._ranks_in[queue][-1].negated_priority

    def last_rank(self) -> Rank | None:
        return self._ranks[-1] if self._ranks else None

    def stopping_near(self, queue: str) -> list[WorkloadInfo]:
        """The holders that are giving up quota which this queue could use."""
        root = self.quota.root(queue)
        return [
            self.holders[key]
            for key, theirs in self._stopping.items()
            if self.quota.root(theirs) is root and self._can_make_way(self.holders[key])
        ]

    def has_assumed_yielding_to(self, queue: QuotaNode, rank: Rank) -> bool:
        """True if `ignored_by` would name an assumed Workload in this queue's tree."""
        if self._last_yielding is None:
            self._last_yielding = {}
            for assumed in self._yielding.values():
                leaf = self.quota[assumed.queue]
                scope = leaf.path[-1] if assumed.yields_to_all else leaf
                self._last_yielding[scope] = max(
                    assumed.rank, self._last_yielding.get(scope, assumed.rank)
                )
        last = self._last_yielding
        return bool(last) and rank < max(last.get(queue, rank), last.get(queue.path[-1], rank))

    @property
    def is_firm(self) -> bool:
        """True if nothing that is assumed would yield to another Workload."""
        return not self._yielding

    def targeted(self) -> set[str]:
        """The victims that a preemptor has chosen, whether or not they have been evicted yet."""
        return {key for assumed in self._yielding.values() for key in assumed.victims}

    def waiting_for_capacity(self, queue: str) -> list[str]:
        return [key for key, assumed in self._yielding.items() if assumed.queue == queue]

    def counted(self, key: str) -> tuple[str, Usage] | None:
        """Its ClusterQueue and its quota, unless a dry run has set it aside."""
        return None if key in self._set_aside else self._charge_of(key)

    def is_granted(self, key: str) -> bool:
        return key in self.assumed and self.assumed[key].firm

    def has_assumed_ahead_of(self, rank: Rank, queue: str | None = None) -> bool:
        """True if an earlier Workload waits for capacity in this cluster, or in this queue."""
        return any(
            assumed.rank < rank and queue in (None, assumed.queue) and key not in self.holders
            for key, assumed in self._yielding.items()
        )

    def ignored_by(self, request: QuotaRequest) -> list[str]:
        """What a Workload need not count: itself, and the assumed Workloads that yield to it."""
        if not self._yielding:
            return [request.rank.key]
        own = [request.rank.key, *self._provided_for(request.rank.key)]
        if not (
            self.nodes or self.has_assumed_yielding_to(self.quota[request.queue], request.rank)
        ):
            return own
        return [
            *own,
            *(
                key
                for key, assumed in self._yielding.items()
                if key not in self.holders
                and request.rank < assumed.rank
                and (assumed.yields_to_all or assumed.queue == request.queue)
            ),
        ]

    def without(self, keys: Iterable[str]) -> AbstractContextManager[None]:
        """A dry run in which these Workloads take up nothing. It begins with the call."""
        taken = list(filter(self.set_aside, keys))
        return self._restoring(taken) if taken else _NOTHING_TO_RESTORE

    @contextmanager
    def _restoring(self, taken: list[str]) -> Iterator[None]:
        try:
            yield
        finally:
            for key in taken:
                self.restore(key)

    def set_aside(self, key: str) -> bool:
        if key in self._set_aside or (charge := self._charge_of(key)) is None:
            return False
        self._set_aside.add(key)
        if self._journal:
            self._journal.note(self)
        for capacity in self.capacities:
            capacity.forget(key, *charge)
        return True

    def restore(self, key: str) -> None:
        if key in self._set_aside and (charge := self._charge_of(key)):
            self._set_aside.remove(key)
            if self._journal:
                self._journal.note(self)
            for capacity in self.capacities:
                capacity.assume(key, *charge)

    def _rank(self, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        before = old and old.reservation and (old.reservation.cluster_queue, old.rank)
        after = new and new.reservation and (new.reservation.cluster_queue, new.rank)
        if before == after:
            return
        if before:
            for ranks in (self._ranks, self._ranks_in[before[0]]):
                del ranks[bisect.bisect_left(ranks, before[1])]
        if after:
            for ranks in (self._ranks, self._ranks_in[after[0]]):
                bisect.insort(ranks, after[1])

    def _note_limit(self, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        if old and old.reservation and old.limit < math.inf:
            self.unadmitted.discard(old.key)
            if old.reservation.admitted:
                del self.ends[bisect.bisect_left(self.ends, (old.end, old.key))]
        if new and new.reservation and new.limit < math.inf:
            if new.reservation.admitted:
                bisect.insort(self.ends, (new.end, new.key))
            else:
                self.unadmitted.add(new.key)

    def _provided_for(self, key: str) -> list[str]:
        """Once a victim of this preemptor has gone: the others whose own victims will suffice.

        They would be counted twice, as their plans and as those victims, until the last has gone.
        """
        own = self._yielding.get(key)
        if own is None or own.victims <= self.holders.keys():
            return []
        found, unspent = [], set(self._stopping)
        for other, assumed in self._yielding.items():
            lacking, spent = Counter(assumed.assignment.usage), set()
            for victim in sorted(assumed.victims & unspent):
                if lacking and (charge := self._charge_of(victim)):
                    lacking -= Counter(charge[1])
                    spent.add(victim)
            if other != key and spent and not lacking:
                found.append(other)
                unspent -= spent
        return [] if own.victims & unspent else found

    def _can_make_way(self, holder: WorkloadInfo) -> bool:
        for allows in self.victim_filters:
            if not allows(holder):
                return False
        return holder.rank.key not in self._set_aside

    def _charge_of(self, key: str) -> tuple[str, Usage] | None:
        if key in self.holders and (held := self.holders[key].reservation):
            return held.cluster_queue, held.usage
        if key in self.assumed:
            assignment = self.assumed[key].assignment
            return assignment.queue, assignment.usage
        return None

    def _recharge(self, key: str, before: tuple[str, Usage] | None) -> None:
        self.version += 1
        if self._journal:
            self._journal.note(self)
        if (after := self._charge_of(key)) != before:
            for capacity in self.capacities:
                if before:
                    capacity.forget(key, *before)
                if after:
                    capacity.assume(key, *after)
            if before:
                self.freed.add(before[0])
        if self.nodes:
            self._expect(self.nodes, key)

    def _expect(self, nodes: Nodes, key: str) -> None:
        assumed = self.assumed.get(key)
        nodes.expect(key, self.holders.get(key), assumed)
