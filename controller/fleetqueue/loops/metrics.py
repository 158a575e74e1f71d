"""Gauges, read from the loops' own state when Prometheus asks."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fleetqueue.fleet.home import Home
from fleetqueue.fleet.workers import Workers
from fleetqueue.policy.queue_status import Tally


class Gauges(Collector):
    def __init__(self, home: Home, workers: Workers, tally: Tally) -> None:
        self._home, self._workers, self._tally = home, workers, tally

    def collect(self) -> Iterator[GaugeMetricFamily]:
        catalog = self._home.catalog.current
        totals = {
            name: self._tally.of_cluster_queue(name, catalog) for name in catalog.cluster_queues
        }
        for name, description, field in (
            ("kueue_pending_workloads", "Workloads that wait for quota", "pending"),
            ("kueue_reserving_active_workloads", "Workloads that hold quota", "reserving"),
            ("kueue_admitted_active_workloads", "Admitted, unfinished Workloads", "admitted"),
        ):
            gauge = GaugeMetricFamily(name, description, labels=["cluster_queue"])
            for queue, total in totals.items():
                gauge.add_metric([queue], getattr(total, field))
            yield gauge
        gauge = GaugeMetricFamily("fleetqueue_worker_active", "1 if connected", labels=["cluster"])
        for name, worker in self._workers.members.items():
            gauge.add_metric([name], bool(worker.state and worker.state.holds))
        yield gauge
