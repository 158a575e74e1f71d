"""Decides, in order, which waiting Workloads get quota.

It is told of every change and works only on what a change could affect. A grant is charged at once
and stays until the Workload shows it, so the next decision need not wait for the write.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator

from fleetqueue.policy import admission
from fleetqueue.policy.admission import Grant, Verdict, Waiting
from fleetqueue.policy.backlog import Line
from fleetqueue.policy.catalog import Catalog
from fleetqueue.policy.quota import Ledger
from fleetqueue.policy.workloads import Rank, Usage, WorkloadInfo


class Scheduler:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self._catalog = Catalog()
        self._connected: Collection[str] = ()
        self._workloads: dict[str, WorkloadInfo] = {}
        self._grants: dict[str, Grant] = {}
        self._lines: dict[tuple[str, str], Line] = {}
        self._lines_of: dict[str, set[Line]] = defaultdict(set)
        self._unscreened: set[Line] = set()
        self._to_try: dict[str, list[Rank]] = {}  # by ClusterQueue: a heap of firsts in line

    def configure(self, catalog: Catalog, connected: Collection[str] = ()) -> None:
        self._catalog, self._connected = catalog, connected
        self.ledger.reshape(catalog.cluster_queues)
        self._lines_of.clear()
        self._to_try.clear()
        self._unscreened = set(self._lines.values())

    def observe(self, key: str, new: WorkloadInfo | None) -> None:
        old = self._workloads.get(key)
        if old == new:
            return
        before = self._charge_of(key)
        if self._grants.pop(key, None) is None and old and old.waiting:
            self._leave_line(old)
        if new is None:
            del self._workloads[key]
        else:
            self._workloads[key] = new
            if new.waiting:
                self._join_line(new)
        after = self._charge_of(key)
        if before != after:
            if after:
                self.ledger.charge(*after)
            if before:
                self.ledger.charge(*before, sign=-1)
                for queue in self.ledger.relatives(before[0]):
                    self._try_all(queue)

    def verdict(self, key: str) -> Verdict | None:
        """None if the Workload is not waiting, or has not been looked at yet."""
        info = self._workloads.get(key)
        if info is None or not info.waiting:
            return None
        return self._grants.get(key) or self._line_of(info).verdict(key)

    def run(self) -> Iterator[Collection[str]]:
        """Work until nothing more can be admitted, yielding the keys whose verdict has changed.

        The caller may pause between steps, and report changes meanwhile.
        """
        while self._unscreened or self._to_try:
            if self._unscreened:
                yield self._screen(self._unscreened.pop())
                continue
            # One Workload from each queue; those that stay within their own quota go first.
            for queue in sorted(self._to_try, key=self._precedence):
                if self._unscreened:
                    break
                if line := self._next_line(queue):
                    yield self._try(line)

    def _screen(self, line: Line) -> Collection[str]:
        needs = admission.screen(line.local_queue, line.shape, self._catalog)
        if isinstance(needs, Waiting):
            line.needs = None
            return line.tell(needs)
        line.needs = needs
        line.cluster_queue = self._catalog.local_queues[line.local_queue].cluster_queue
        self._lines_of[line.cluster_queue].add(line)
        self._offer(line)
        return ()

    def _precedence(self, queue: str) -> tuple[bool, Rank] | tuple[()]:
        line = self._next_line(queue)
        if line is None:
            return ()
        shares = len(self.ledger.relatives(queue)) > 1
        verdict = self._admit(line) if shares else None
        return isinstance(verdict, Grant) and verdict.fit.borrows, line.ranks[0]

    def _next_line(self, queue: str) -> Line | None:
        """The line whose first is next. Entries that changes have outdated are dropped."""
        heap = self._to_try.get(queue, [])
        while heap:
            info = self._workloads.get(heap[0].key)
            line = self._lines.get((info.local_queue, info.shape)) if info else None
            if line and line in self._lines_of[queue] and line.ranks[0] == heap[0]:
                return line
            heapq.heappop(heap)
        self._to_try.pop(queue, None)
        return None

    def _admit(self, line: Line) -> Verdict:
        assert line.needs is not None
        return admission.admit(
            line.needs, line.cluster_queue, self._catalog, self.ledger, self._connected
        )

    def _try(self, line: Line) -> Collection[str]:
        queue = line.cluster_queue
        rank = heapq.heappop(self._to_try[queue])
        verdict = self._admit(line)
        if isinstance(verdict, Grant):
            self._grants[rank.key] = verdict
            self.ledger.charge(queue, verdict.fit.usage)
            self._leave_line(self._workloads[rank.key])
            return (rank.key,)
        if not self._is_strict(queue):
            return line.tell(verdict)
        del self._to_try[queue]
        behind = Waiting("Pending", f"Others are ahead of it in StrictFIFO ClusterQueue {queue}")
        return {
            key
            for other in self._lines_of[queue]
            for key in other.tell(behind, verdict if other is line else None)
        }

    def _join_line(self, info: WorkloadInfo) -> None:
        key = info.local_queue, info.shape
        line = self._lines.get(key) or self._lines.setdefault(key, Line(*key))
        line.add(info.rank)
        if line.needs is None:
            self._unscreened.add(line)
        else:
            self._offer(line)

    def _leave_line(self, info: WorkloadInfo) -> None:
        line = self._line_of(info)
        line.remove(info.rank)
        if not line.ranks:
            del self._lines[line.local_queue, line.shape]
            self._lines_of[line.cluster_queue].discard(line)
            self._unscreened.discard(line)
        if line.needs is not None:
            self._offer(line)

    def _offer(self, line: Line) -> None:
        """Have a line tried again after it has changed."""
        queue = line.cluster_queue
        if queue not in self._to_try and self._is_strict(queue):
            self._try_all(queue)  # the queue was blocked, and any line may now be first
        elif line.ranks:
            heapq.heappush(self._to_try.setdefault(queue, []), line.ranks[0])

    def _try_all(self, queue: str) -> None:
        if lines := self._lines_of.get(queue):
            self._to_try[queue] = sorted(line.ranks[0] for line in lines)

    def _is_strict(self, name: str) -> bool:
        queue = self._catalog.cluster_queues.get(name)
        return queue is not None and queue.spec.queueing_strategy == "StrictFIFO"

    def _line_of(self, info: WorkloadInfo) -> Line:
        return self._lines[info.local_queue, info.shape]

    def _charge_of(self, key: str) -> tuple[str, Usage] | None:
        if grant := self._grants.get(key):
            return grant.fit.admission["clusterQueue"], grant.fit.usage
        holding = self._workloads[key].holding if key in self._workloads else None
        return (holding.cluster_queue, holding.usage) if holding else None
