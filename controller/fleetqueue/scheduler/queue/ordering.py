"""The order in which ClusterQueues are served, decided between their heads up the tree of cohorts.

The head that borrows least wins; with fair sharing, the one whose share would be lowest. Then rank
decides. An admission changes only the shares above its own queue, so only those are compared again.
"""

import heapq
import itertools
from collections import defaultdict
from typing import NamedTuple

from fleetqueue.queues.quota_tree import QuotaNode
from fleetqueue.workload.info import Rank, Usage


class Head(NamedTuple):
    queue: QuotaNode
    usage: Usage
    borrows: float
    rank: Rank


_Entry = tuple[float, float, Rank, int, QuotaNode, Head]


class QueueOrder:
    def __init__(self, *, fair: bool = False) -> None:
        self._fair = fair
        self._heaps: dict[QuotaNode | None, list[_Entry]] = defaultdict(list)
        self._entries: dict[QuotaNode, _Entry] = {}
        self._serial = itertools.count()

    def enter(self, queue: QuotaNode, head: Head | None) -> None:
        """In place of the queue's earlier contender."""
        if head is None and queue not in self._entries:
            return
        for node in queue.path if self._fair else (queue,):
            parent = node.parent if self._fair else None
            if head is None:
                self._entries.pop(node, None)
            else:
                leaf, usage, borrows, rank = head
                share = node.share_with(leaf, usage) if parent else 0
                self._entries[node] = share, borrows, rank, next(self._serial), node, head
                heapq.heappush(self._heaps[parent], self._entries[node])
            head = self._winner(parent) if parent else None

    def first(self) -> Head | None:
        return self._winner(None)

    def _winner(self, cohort: QuotaNode | None) -> Head | None:
        heap = self._heaps[cohort]
        while heap and self._entries.get(heap[0][4]) is not heap[0]:
            heapq.heappop(heap)
        return heap[0][5] if heap else None
