"""The order in which waiting Workloads are served."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.model import Rank, WorkloadInfo

# One admission moves everyone behind it. Without a limit that would be an event for each.
MAX_POSITION = 1000


class Place(NamedTuple):
    """Counted from 0, as in Kueue's visibility API."""

    info: WorkloadInfo
    in_cluster_queue: int
    in_local_queue: int


def positions(infos: Iterable[WorkloadInfo], queue_config: QueueConfig) -> dict[str, int]:
    """By key, counted from 1, for the first MAX_POSITION of each ClusterQueue."""
    lines: dict[str, list[Rank]] = defaultdict(list)
    for info in infos:
        if info.waiting and (local := queue_config.local_queues.get(info.local_queue)):
            lines[local.cluster_queue].append(info.rank)
    return {
        rank.key: position
        for queue, ranks in lines.items()
        if queue in queue_config.cluster_queues
        for position, rank in enumerate(heapq.nsmallest(MAX_POSITION, ranks), 1)
    }


def line(
    infos: Iterable[WorkloadInfo], queue_config: QueueConfig, cluster_queue: str
) -> Iterator[Place]:
    feeders = set(queue_config.feeders.get(cluster_queue, ()))
    waiting = [info for info in infos if info.waiting and info.local_queue in feeders]
    ahead: Counter[str] = Counter()
    for index, info in enumerate(sorted(waiting, key=lambda info: info.rank)):
        yield Place(info, index, ahead[info.local_queue])
        ahead[info.local_queue] += 1
