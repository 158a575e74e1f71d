"""Gauges, read from the controllers' own state when Prometheus asks."""

import logging
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fleetqueue.api.conditions import WORKER_UNREACHABLE
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.clusters import tokens
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers.metrics import gpus
from fleetqueue.controllers.metrics.queues import QueueGauges
from fleetqueue.kube import workqueue
from fleetqueue.queues.status import Tally
from fleetqueue.queues.usage_history import UsageHistory

log = logging.getLogger(__name__)


class Gauges(Collector):
    def __init__(
        self,
        local: LocalCluster,
        workers: Workers,
        tally: Tally,
        refused: Callable[[], Counter[str]],
        requested: Callable[[], dict[str, Counter[str]]] = dict,
        usage: UsageHistory | None = None,
        deleted_cohorts: Container[str] = (),
    ) -> None:
        self._requested, self._usage, self._deleted_cohorts = requested, usage, deleted_cohorts
        self._local, self._workers, self._tally, self._refused = local, workers, tally, refused
        self._work_queues = workqueue.RUNNING.get(set())

    def describe(self) -> list[GaugeMetricFamily]:
        """Nothing, or the registry would take `finished_workloads` for the counter of that name."""
        return []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        of_gpus = partial(gpus.collect, self._local, self._workers)
        for family in (self._queues, self._fleet, self._watches, of_gpus):
            try:
                # The caches may change at a yield, and only `gpus.collect` is written for that.
                yield from family() if family is of_gpus else list(family())
            except Exception:
                log.exception("Some gauges are left out")  # the alerts still need the others
        depths: Counter[str] = Counter()
        for queue in self._work_queues:
            depths[queue.name] += len(queue)
        yield _gauge(
            "fleetqueue_work_queue_depth", "Objects to reconcile", ["name"], depths.items()
        )

    def _queues(self) -> Iterator[GaugeMetricFamily]:
        waiting = self._refused(), self._requested()
        return QueueGauges(self._local, self._tally, *waiting, self._usage).collect(
            self._deleted_cohorts
        )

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
