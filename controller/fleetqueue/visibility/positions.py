"""The order in which waiting Workloads are served."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.info import Rank, WorkloadInfo

# One admission moves everyone behind it. Without a limit that would be an event for each.
MAX_POSITION = 1000


class Position(NamedTuple):
    """A pending Workload's positions, counted from 0 as in Kueue's visibility API."""

    info: WorkloadInfo
    in_cluster_queue: int
    in_local_queue: int


def positions(infos: Iterable[WorkloadInfo], queue_config: QueueConfig) -> dict[str, int]:
    """Number the first MAX_POSITION pending Workloads of each ClusterQueue, from 1."""
    pending: dict[str, list[Rank]] = defaultdict(list)
    for info in infos:
        if info.waiting and (local := queue_config.local_queues.get(info.local_queue)):
            pending[local.cluster_queue].append(info.rank)
    return {
        rank.key: position
        for queue, ranks in pending.items()
        if queue in queue_config.cluster_queues
        for position, rank in enumerate(heapq.nsmallest(MAX_POSITION, ranks), 1)
    }


def in_order(
    infos: Iterable[WorkloadInfo], queue_config: QueueConfig, cluster_queue: str
) -> Iterator[Position]:
    feeders = set(queue_config.feeders.get(cluster_queue, ()))
    waiting = [info for info in infos if info.waiting and info.local_queue in feeders]
    ahead: Counter[str] = Counter()
    for index, info in enumerate(sorted(waiting, key=lambda info: info.rank)):
        yield Position(info, index, ahead[info.local_queue])
        ahead[info.local_queue] += 1
