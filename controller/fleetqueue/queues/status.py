"""The status of ClusterQueues and LocalQueues, from running totals."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from fleetqueue.api import conditions, quantity
from fleetqueue.api.models.queues import MAX_LISTED_FLAVORS, ClusterQueueSpec
from fleetqueue.api.objects import Json, clone, key_of, put
from fleetqueue.api.resources import LOCAL_QUEUE
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.quota_tree import MAX_SHARE, QuotaNode, QuotaTree
from fleetqueue.workload.info import FlavorResource, WorkloadInfo


@dataclass
class Totals:
    pending: int = 0
    reserving: int = 0
    admitted: int = 0
    reserved: Counter[FlavorResource] = field(default_factory=Counter)
    used: Counter[FlavorResource] = field(default_factory=Counter)
    finished: int = 0


class Tally:
    """Totals by queue, kept up to date one Workload at a time."""

    def __init__(self) -> None:
        self._local: dict[str, Totals] = defaultdict(Totals)
        self._cluster: dict[str, Totals] = defaultdict(Totals)
        self._quota = QuotaTree()
        self._shaped_by: QueueConfig | None = None

    def quota(self, queue_config: QueueConfig) -> QuotaTree:
        """Of stored reservations. The scheduler's also has those that are only planned."""
        if queue_config is not self._shaped_by:
            self._quota.reshape(queue_config)
            self._shaped_by = queue_config
        return self._quota

    def count(self, info: WorkloadInfo, sign: int) -> None:
        local = self._local[info.local_queue]
        local.finished += sign * info.finished
        local.pending += sign * info.waiting
        if reservation := info.reservation:
            self._quota[reservation.cluster_queue].charge(reservation.usage, sign)
            usage = {fr: sign * amount for fr, amount in reservation.usage.items()}
            for totals in (local, self._cluster[reservation.cluster_queue]):
                totals.reserving += sign
                totals.reserved.update(usage)
                if reservation.admitted:
                    totals.admitted += sign
                    totals.used.update(usage)

    def of_local_queue(self, key: str, queue_config: QueueConfig) -> Totals:
        totals = self._local.get(key) or Totals()
        spec = queue_config.local_queues[key]
        if spec.cluster_queue not in queue_config.cluster_queues:  # its quota has gone with it
            totals = Totals(pending=totals.pending, finished=totals.finished)
        return totals if spec.stop_policy == "None" else replace(totals, pending=0)

    def of_cluster_queue(self, name: str, queue_config: QueueConfig) -> Totals:
        totals = self._cluster.get(name) or Totals()
        feeders = [self.of_local_queue(k, queue_config) for k in queue_config.feeders.get(name, ())]
        pending, finished = sum(f.pending for f in feeders), sum(f.finished for f in feeders)
        return replace(totals, pending=pending, finished=finished)


def cluster_queue(obj: Json, queue_config: QueueConfig, tally: Tally, now: float) -> Json:
    name = key_of(obj)
    spec = queue_config.cluster_queues[name].spec
    result = _with_totals(obj, tally.of_cluster_queue(name, queue_config), spec, borrowing=True)
    conditions.set_state(result, conditions.ACTIVE, queue_config.cluster_queue_state(name), now)
    fair = queue_config.settings.fair_sharing
    put(result["status"], "fairSharing", fair and _share(tally.quota(queue_config)[name]))
    return result


def cohort(obj: Json, queue_config: QueueConfig, tally: Tally, now: float) -> Json:
    name, result = key_of(obj), clone(obj)
    conditions.set_state(result, conditions.ACTIVE, queue_config.cohort_state(name), now)
    fair = queue_config.settings.fair_sharing
    put(result["status"], "fairSharing", fair and _share(tally.quota(queue_config).cohorts[name]))
    return result


def _share(node: QuotaNode) -> Json:
    return {"weightedShare": min(math.ceil(node.share), MAX_SHARE)}


def local_queue(obj: Json, queue_config: QueueConfig, tally: Tally, now: float) -> Json:
    key = key_of(obj)
    queue = queue_config.cluster_queues.get(queue_config.local_queues[key].cluster_queue)
    spec = queue.spec if queue else ClusterQueueSpec()
    result = _with_totals(obj, tally.of_local_queue(key, queue_config), spec, borrowing=False)
    conditions.set_state(result, conditions.ACTIVE, queue_config.local_queue_state(key), now)
    return result


def _with_totals(obj: Json, totals: Totals, spec: ClusterQueueSpec, *, borrowing: bool) -> Json:
    listed = list(spec.flavors)
    if LOCAL_QUEUE.describes(obj) and len(listed) > MAX_LISTED_FLAVORS:
        in_use = {flavor for (flavor, _), amount in totals.reserved.items() if amount}
        listed = sorted(listed, key=lambda each: each.name not in in_use)[:MAX_LISTED_FLAVORS]

    def usage(amounts: Counter[FlavorResource]) -> list[Json]:
        flavors = []
        for flavor in listed:
            resources = []
            for quota in flavor.resources:
                name, amount = quota.name, amounts[flavor.name, quota.name]
                entry = {"name": name, "total": quantity.format_units(name, amount)}
                if borrowing:
                    excess = amount - quantity.parse_units(name, quota.nominal_quota)
                    borrowed = max(excess, 0) if spec.cohort_name else 0
                    entry["borrowed"] = quantity.format_units(name, borrowed)
                resources.append(entry)
            flavors.append({"name": flavor.name, "resources": resources})
        return flavors

    result = clone(obj)
    status = result.setdefault("status", {})
    status["pendingWorkloads"] = totals.pending
    status["reservingWorkloads"] = totals.reserving
    status["admittedWorkloads"] = totals.admitted
    put(status, "flavorsReservation", usage(totals.reserved))
    put(status, "flavorsUsage", usage(totals.used))
    return result
