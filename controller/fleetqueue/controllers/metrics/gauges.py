"""Gauges, read from the controllers' own state when Prometheus asks."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fleetqueue.api import quantity
from fleetqueue.api.conditions import WORKER_UNREACHABLE
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.clusters import tokens
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers.metrics import gpus
from fleetqueue.controllers.metrics.counters import ROLE
from fleetqueue.kube import workqueue
from fleetqueue.queues.status import Tally

log = logging.getLogger(__name__)

_BY_QUEUE = ("cluster_queue", "replica_role")
_RESOURCE_GAUGES = {
    "nominal_quota": "A queue's own quota",
    "borrowing_limit": "How much more it may borrow, if that is limited",
    "lending_limit": "How much it lends, if that is limited",
    "resource_reservation": "How much its Workloads hold",
    "resource_usage": "How much its admitted Workloads hold",
}


class Gauges(Collector):
    def __init__(
        self,
        local: LocalCluster,
        workers: Workers,
        tally: Tally,
        refused: Callable[[], Counter[str]],
    ) -> None:
        self._local, self._workers, self._tally, self._refused = local, workers, tally, refused
        self._work_queues = workqueue.RUNNING.get(set())

    def collect(self) -> Iterator[GaugeMetricFamily]:
        of_gpus = partial(gpus.collect, self._local, self._workers)
        quota = self._queues, self._resources, self._shares
        for family in (*quota, self._fleet, self._watches, of_gpus):
            try:
                yield from family()
            except Exception:
                log.exception("Some gauges are left out")  # the alerts still need the others
        depths: Counter[str] = Counter()
        for queue in self._work_queues:
            depths[queue.name] += len(queue)
        yield _gauge(
            "fleetqueue_work_queue_depth", "Objects to reconcile", ["name"], depths.items()
        )

    def _queues(self) -> Iterator[GaugeMetricFamily]:
        queue_config = self._local.queue_config.current
        refused = self._refused()
        pending, reserving, admitted, status = [], [], [], []
        for name, queue in queue_config.cluster_queues.items():
            totals = self._tally.of_cluster_queue(name, queue_config)
            tried = sum(
                min(refused[key], self._tally.of_local_queue(key, queue_config).pending)
                for key in queue_config.feeders.get(name, ())
            )
            pending.append(("inadmissible", name, ROLE, tried))
            pending.append(("active", name, ROLE, totals.pending - tried))
            reserving.append((name, ROLE, totals.reserving))
            admitted.append((name, ROLE, totals.admitted))
            state = "active" if queue_config.cluster_queue_state(name).holds else "pending"
            state = "terminating" if queue.terminating else state
            status += [(s, name, ROLE, s == state) for s in ("active", "pending", "terminating")]
        by_status = ("status", *_BY_QUEUE)
        yield _gauge("kueue_pending_workloads", "Workloads that wait for quota", by_status, pending)
        yield _gauge("kueue_reserving_active_workloads", "Those with quota", _BY_QUEUE, reserving)
        yield _gauge("kueue_admitted_active_workloads", "Those admitted", _BY_QUEUE, admitted)
        yield _gauge("kueue_cluster_queue_status", "1 for the present status", by_status, status)

    def _resources(self) -> Iterator[GaugeMetricFamily]:
        queue_config = self._local.queue_config.current
        rows: dict[str, list[tuple[str | float, ...]]] = {name: [] for name in _RESOURCE_GAUGES}
        for name, queue in queue_config.cluster_queues.items():
            totals = self._tally.of_cluster_queue(name, queue_config)
            for flavor, quota in ((f, q) for f in queue.spec.flavors for q in f.resources):
                fr = flavor.name, quota.name
                units = {
                    field: quantity.parse_units(quota.name, amount)
                    for field in ("nominal_quota", "borrowing_limit", "lending_limit")
                    if (amount := getattr(quota, field)) is not None
                }
                units["resource_reservation"] = totals.reserved[fr]
                units["resource_usage"] = totals.used[fr]
                one = quantity.parse_units(quota.name, "1")
                for gauge, value in units.items():
                    rows[gauge].append(
                        (
                            queue.spec.cohort_name or "",
                            *fr,
                            name,
                            ROLE,
                            quantity.ratio(value, one),
                        )
                    )
        labels = ("cohort", "flavor", "resource", *_BY_QUEUE)
        for gauge, text in _RESOURCE_GAUGES.items():
            yield _gauge(f"kueue_cluster_queue_{gauge}", text, labels, rows[gauge])

    def _shares(self) -> Iterator[GaugeMetricFamily]:
        queue_config = self._local.queue_config.current
        if queue_config.settings.fair_sharing:
            quota, text = (
                self._tally.quota(queue_config),
                "What it borrows, per mille, over its weight",
            )
            queues = (
                (queue.spec.cohort_name or "", name, ROLE, quota[name].share)
                for name, queue in queue_config.cluster_queues.items()
            )
            yield _gauge("kueue_cluster_queue_weighted_share", text, ("cohort", *_BY_QUEUE), queues)
            cohorts = ((name, ROLE, node.share) for name, node in quota.cohorts.items())
            yield _gauge("kueue_cohort_weighted_share", text, ("cohort", "replica_role"), cohorts)

    def _watches(self) -> Iterator[GaugeMetricFamily]:
        informers = {
            name: worker.informers
            for name, worker in self._workers.by_name.items()
            if worker.reachable
        }
        yield _gauge(
            "fleetqueue_watch_failing",
            "1 for each kind that cannot be watched on a cluster that can be reached",
            ["cluster", "resource"],
            (
                (cluster, informer.store.resource.plural, bool(informer.failing))
                for cluster, each in (informers | {"": self._local.informers}).items()
                for informer in each
                # Not every kind of every worker, which would be thousands of series.
                if informer.failing or informer.store.resource == WORKLOAD
            ),
        )

    def _fleet(self) -> Iterator[GaugeMetricFamily]:
        workers = self._workers.by_name
        placed = Counter(info.winner for info in self._local.holders())
        active = ((name, bool(w.state and w.state.holds)) for name, w in workers.items())
        yield _gauge("fleetqueue_worker_active", "1 if connected", ["cluster"], active)
        running = ((name, placed[name]) for name in workers)
        yield _gauge("fleetqueue_worker_workloads", "Workloads placed there", ["cluster"], running)
        stranded = Counter(
            info.winner
            for info in self._local.holders()
            if info.winner and not (info.winner in workers and workers[info.winner].synced)
            if (workload := self._local.workload(info.key)) and workload.is_true(WORKER_UNREACHABLE)
        )
        yield _gauge(
            "fleetqueue_worker_stranded_workloads",
            "Workloads that stay on a lost worker until it returns or is evacuated",
            ["cluster"],
            ((name, stranded[name]) for name in {*workers, *stranded}),
        )
        yield _gauge(
            "fleetqueue_worker_token_life_left_ratio",
            "How much of its lifetime the manager's ServiceAccount token for a worker has left",
            ["cluster"],
            (
                (
                    name,
                    (c.expires_at - self._local.clock.now()) / max(c.expires_at - c.issued_at, 1),
                )
                for name, access in self._workers.endpoints.items()
                if (c := tokens.claims_of(access.token))
            ),
        )


def _gauge(
    name: str, text: str, labels: Iterable[str], rows: Iterable[tuple[str | float, ...]]
) -> GaugeMetricFamily:
    """Each row is the labels' values and then the gauge's."""
    gauge = GaugeMetricFamily(name, text, labels=list(labels))
    for *values, value in rows:
        gauge.add_metric(list(map(str, values)), float(value))
    return gauge
