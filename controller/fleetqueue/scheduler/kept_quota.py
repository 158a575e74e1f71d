"""Quota that a StrictFIFO queue's first job waits for is not lent, unless it could be reclaimed.

Otherwise borrowers would take each part as it is freed, and the whole queue would wait for ever.
What a job with a minimum run time borrows cannot be reclaimed at once, whatever the owner's order.
"""

from collections.abc import Container, Iterable

from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.quota_tree import QuotaTree
from fleetqueue.scheduler.flavor_assigner import Choice
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.scheduler.status import Code, Status
from fleetqueue.workload.info import Usage


class KeptQuota:
    """A Capacity that only borrowers can lack."""

    name = "kept quota"

    def __init__(self, tree: QuotaTree, planned: Container[str]) -> None:
        """The `planned` Workloads already hold quota, and would deadlock with the owner."""
        self.owners: set[str] = set()
        """The ClusterQueues that may keep quota."""
        self._strict: set[str] = set()
        self._protecting: set[str] = set()
        self._tree, self._planned = tree, planned
        self._wanted: dict[str, Usage] = {}

    @property
    def refusal(self) -> Status:
        owner = "a StrictFIFO queue" if self.owners == self._strict else "the queue that owns it"
        message = f"the quota that it would borrow is kept for the first job of {owner}"
        return Status(Code.NO_CAPACITY, self.name, message)

    def configure(self, config: QueueConfig) -> None:
        self._wanted.clear()
        self._strict = {
            name
            for name, queue in config.cluster_queues.items()
            if queue.spec.queueing_strategy == "StrictFIFO" and queue.spec.cohort_name
            if queue.spec.preemption.reclaim_within_cohort != "Any"
        }
        queues = config.cluster_queues
        self._protecting = {name for name, queue in queues.items() if queue.min_run_time}
        self.owners = self._strict | {
            name
            for borrower in self._protecting
            for name in self._tree.relatives(borrower)
            if name != borrower and name in queues
            if queues[name].spec.preemption.reclaim_within_cohort != "Never"
        }

    def keep(self, owner: str, choices: Iterable[Choice]) -> bool:
        """Takes the choices of the queue's first job. True if borrowers may have gained."""
        quota, before = self._tree[owner].quota, self._wanted.pop(owner, None)
        for choice in choices:
            if all(units <= quota.get(fr, 0) for fr, units in choice.usage.items()):
                self._wanted[owner] = choice.usage
                break
        return before not in (None, self._wanted.get(owner))

    def fits(self, request: QuotaRequest, choice: Choice) -> bool:
        queue = self._tree[request.queue]
        borrowed = {fr: n for fr, n in choice.usage.items() if queue.borrowing_depth({fr: n})}
        if not borrowed or request.rank.key in self._planned:
            return True
        kept = [
            (
                owner,
                {
                    fr: min(n, owner.quota.get(fr, 0) - owner.used.get(fr, 0))
                    for fr, n in want.items()
                },
            )
            for name, want in self._wanted.items()
            if name in self._strict or request.queue in self._protecting
            if (owner := self._tree[name]) is not queue and owner.path[-1] is queue.path[-1]
        ]
        kept = [(owner, {fr: n for fr, n in usage.items() if n > 0}) for owner, usage in kept]
        for owner, usage in kept:
            owner.charge(usage)
        try:
            return queue.fits(borrowed)
        finally:
            for owner, usage in kept:
                owner.charge(usage, -1)

    def assume(self, key: str, queue: str, usage: Usage) -> None:
        """The tree has that."""

    def forget(self, key: str, queue: str, usage: Usage) -> None:
        """The tree has that."""
