"""Kueue's gauges of ClusterQueues, LocalQueues and cohorts."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator

from prometheus_client.core import GaugeMetricFamily

from fleetqueue.api import quantity
from fleetqueue.api.objects import split_key
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers.metrics.counters import ROLE, is_reported
from fleetqueue.queues.quota_tree import QuotaNode
from fleetqueue.queues.status import Tally, Totals
from fleetqueue.queues.usage_history import UsageHistory
from fleetqueue.workload.info import FlavorResource

_HELP = {
    "pending_workloads": "Workloads that wait for quota",
    "reserving_active_workloads": "Workloads that hold quota",
    "admitted_active_workloads": "Workloads that are admitted",
    "finished_workloads": "Finished Workloads that still exist",
    "status": "1 for the present status",
    "nominal_quota": "Its own quota",
    "borrowing_limit": "How much more it may borrow",
    "lending_limit": "How much it lends",
    "resource_reservation": "How much its Workloads hold",
    "resource_usage": "How much its admitted Workloads hold",
    "resource_pending": "How much its waiting Workloads request",
    "resource_reservations": "How much the Workloads below it hold",
    "quota": "Its own quota, and what its members lend",
    "weighted_share": "What it borrows, per mille, over its weight",
    "admission_fair_sharing_usage": "What it has used lately, over its weight",
    "info": "1, with its place among the cohorts",
}

_Labels = dict[str, str]


class QueueGauges:
    """Of one moment. `refused` is how many Workloads of each LocalQueue have been tried."""

    def __init__(
        self,
        local: LocalCluster,
        tally: Tally,
        refused: Counter[str],
        requested: dict[str, Counter[str]],
        usage: UsageHistory | None,
    ) -> None:
        self._local, self._tally, self._refused, self._usage = local, tally, refused, usage
        self._config, self._requested = local.queue_config.current, requested
        self._quota = tally.quota(self._config)
        self._families: dict[str, GaugeMetricFamily] = {}

    def collect(self, deleted_cohorts: Container[str]) -> Iterator[GaugeMetricFamily]:
        for name in self._config.cluster_queues:
            self._cluster_queue(name)
        for key in self._config.local_queues:
            if is_reported(self._local, key):
                self._local_queue(key)
        for node in self._quota.cohorts.values():
            self._cohort(node, is_deleted=node.name in deleted_cohorts)
        yield from self._families.values()

    def _cluster_queue(self, name: str) -> None:
        config, of = self._config, "cluster_queue_"
        queue, labels = config.cluster_queues[name], {"cluster_queue": name}
        totals, feeders = self._tally.of_cluster_queue(name, config), config.feeders.get(name, ())
        self._counts("", totals, sum(map(self._tried, feeders)), labels)
        state = "active" if config.cluster_queue_state(name).holds else "pending"
        state = "terminating" if queue.terminating else state
        for each in ("active", "pending", "terminating"):
            self._add(of, "status", each == state, labels | {"status": each})
        self._add(of, "info", 1, labels | _place_of(self._quota[name]))
        waiting = Counter(dict.fromkeys((resource for _, resource in queue.nominal), 0))
        for key in feeders:
            if config.local_queues[key].stop_policy == "None":
                waiting.update(self._requested.get(key))
        for resource, units in waiting.items():
            self._add(
                of, "resource_pending", _whole(resource, units), labels | {"resource": resource}
            )
        labels |= {"cohort": queue.spec.cohort_name or ""}
        for fr, units in queue.nominal.items():
            self._amount(of, "nominal_quota", fr, units, labels)
            self._amount(of, "borrowing_limit", fr, queue.quotas.borrowing_limit.get(fr), labels)
            self._amount(of, "lending_limit", fr, queue.quotas.lending_limit.get(fr), labels)
            self._amount(of, "resource_reservation", fr, totals.reserved[fr], labels)
            self._amount(of, "resource_usage", fr, totals.used[fr], labels)
        if config.settings.fair_sharing:
            self._add(of, "weighted_share", _share_of(self._quota[name]), labels)

    def _local_queue(self, key: str) -> None:
        config, of = self._config, "local_queue_"
        labels = dict(zip(("namespace", "name"), split_key(key), strict=True))
        spec, totals = config.local_queues[key], self._tally.of_local_queue(key, config)
        self._counts(of, totals, self._tried(key), labels)
        active = str(config.local_queue_state(key).holds)
        for each in ("True", "False", "Unknown"):
            self._add(of, "status", each == active, labels | {"active": each})
        queue = config.cluster_queues.get(spec.cluster_queue)
        for fr in queue.nominal if queue else ():
            self._amount(of, "resource_reservation", fr, totals.reserved[fr], labels)
            self._amount(of, "resource_usage", fr, totals.used[fr], labels)
        if self._usage:
            labels |= {"cluster_queue": spec.cluster_queue}
            self._add(of, "admission_fair_sharing_usage", self._usage.score(key, spec), labels)

    def _cohort(self, node: QuotaNode, *, is_deleted: bool) -> None:
        labels, of = {"cohort": node.name}, "cohort_subtree_"
        self._add("cohort_", "info", 1, labels | _place_of(node))
        if self._config.settings.fair_sharing:
            self._add("cohort_", "weighted_share", _share_of(node), labels)
        if is_deleted:
            return
        below = [self._tally.of_cluster_queue(name, self._config) for name in node.queues]
        self._add(of, "admitted_active_workloads", sum(each.admitted for each in below), labels)
        reserved: dict[FlavorResource, int] = defaultdict(int)
        for fr, units in (item for each in below for item in each.reserved.items()):
            reserved[fr] += units
        for gauge, amounts in (("quota", node.quota), ("resource_reservations", reserved)):
            for fr in filter(amounts.get, amounts):
                self._amount(of, gauge, fr, amounts[fr], labels)

    def _counts(self, of: str, totals: Totals, tried: int, labels: _Labels) -> None:
        self._add(of, "pending_workloads", tried, labels | {"status": "inadmissible"})
        self._add(of, "pending_workloads", totals.pending - tried, labels | {"status": "active"})
        self._add(of, "reserving_active_workloads", totals.reserving, labels)
        self._add(of, "admitted_active_workloads", totals.admitted, labels)
        self._add(of, "finished_workloads", totals.finished, labels)

    def _tried(self, key: str) -> int:
        return min(self._refused[key], self._tally.of_local_queue(key, self._config).pending)

    def _amount(
        self, of: str, gauge: str, fr: FlavorResource, units: int | None, labels: _Labels
    ) -> None:
        value = math.inf if units is None else _whole(fr[1], units)
        self._add(of, gauge, value, labels | {"flavor": fr[0], "resource": fr[1]})

    def _add(self, of: str, gauge: str, value: float, labels: _Labels) -> None:
        if (name := f"kueue_{of}{gauge}") not in self._families:
            self._families[name] = GaugeMetricFamily(name, _HELP[gauge])
        self._families[name].add_sample(name, labels | {"replica_role": ROLE}, float(value))


def _share_of(node: QuotaNode) -> float:
    """A borrower of weight 0 has none, and a huge number would flatten every graph."""
    return math.nan if node.share and not node.quotas.weight else node.share


def _place_of(node: QuotaNode) -> _Labels:
    is_lone_queue = node.parent is None and node.queues == [node.name] and not node.children
    return {
        "parent_cohort": node.parent.name if node.parent else "",
        "root_cohort": "" if is_lone_queue else node.path[-1].name,
    }


def _whole(resource: str, units: int) -> float:
    return quantity.ratio(units, quantity.parse_units(resource, "1"))
