"""The order in which waiting Workloads are served."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from fleetqueue.api.objects import split_key
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.usage_history import UsageHistory
from fleetqueue.scheduler.requests import requests_of
from fleetqueue.workload import predecessors
from fleetqueue.workload.info import WorkloadInfo

# One admission moves everyone behind it. Without a limit that would be an event for each.
MAX_POSITION = 1000


class Position(NamedTuple):
    """A pending Workload's positions, counted from 0 as in Kueue's visibility API."""

    info: WorkloadInfo
    in_cluster_queue: int
    in_local_queue: int


def positions(
    infos: Iterable[WorkloadInfo], queue_config: QueueConfig, usage: UsageHistory | None = None
) -> dict[str, int]:
    """Number the first MAX_POSITION pending Workloads of each ClusterQueue, from 1."""
    pending: dict[str, list[WorkloadInfo]] = defaultdict(list)
    for info in infos:
        if _is_queued(info, queue_config) and (
            local := queue_config.local_queues.get(info.local_queue)
        ):
            pending[local.cluster_queue].append(info)
    return {
        info.key: position
        for queue, waiting in pending.items()
        if queue in queue_config.cluster_queues
        for position, info in enumerate(
            heapq.nsmallest(MAX_POSITION, waiting, key=_order(queue, queue_config, usage)), 1
        )
    }


def in_order(
    infos: Iterable[WorkloadInfo],
    queue_config: QueueConfig,
    cluster_queue: str,
    usage: UsageHistory | None = None,
) -> Iterator[Position]:
    feeders = set(queue_config.feeders.get(cluster_queue, ()))
    waiting = [i for i in infos if i.local_queue in feeders and _is_queued(i, queue_config)]
    ahead: Counter[str] = Counter()
    for index, info in enumerate(sorted(waiting, key=_order(cluster_queue, queue_config, usage))):
        yield Position(info, index, ahead[info.local_queue])
        ahead[info.local_queue] += 1


def ahead_of(
    own: WorkloadInfo,
    infos: Iterable[WorkloadInfo],
    config: QueueConfig,
    usage: UsageHistory | None,
) -> tuple[list[WorkloadInfo], Callable[[WorkloadInfo], Any]]:
    """Those that are served before it, unsorted, and the key that sorts them."""
    queue = config.local_queues[own.local_queue].cluster_queue
    feeders, order = set(config.feeders[queue]), _order(queue, config, usage)
    turn = order(own)
    waiting = (i for i in infos if i.local_queue in feeders and _is_queued(i, config))
    return [info for info in waiting if order(info) < turn], order


def _is_queued(info: WorkloadInfo, config: QueueConfig) -> bool:
    """One that waits for other jobs is in nobody's way."""
    if not (info.waiting and info.may_have_predecessors):
        return info.waiting
    try:
        requests = requests_of(info.equivalence_key, split_key(info.key)[0], config)
    except ValueError:
        return True
    return not predecessors.awaited(requests.constraints.annotations)


def _order(
    queue: str, config: QueueConfig, usage: UsageHistory | None
) -> Callable[[WorkloadInfo], Any]:
    """By usage, it is the order as it stands. Each admission can change it."""
    if not (usage and queue in config.ordered_by_usage):
        return attrgetter("rank")
    used = {
        key: usage.score(key, config.local_queues[key]) for key in config.feeders.get(queue, ())
    }
    return lambda info: config.place_by_usage(queue, used[info.local_queue], info.rank)
