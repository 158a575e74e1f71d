"""Gathers what `gpus/` needs from the operator's caches, for the fleet view and the metrics."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from fleetqueue.api.objects import Json
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.visibility.gpus import demand, node_use, report
from fleetqueue.visibility.gpus.node_use import NodeUse


class Reporter:
    """Make a new one for each moment. The workers share its pass over the manager's Workloads."""

    def __init__(self, local: LocalCluster, workers: Workers) -> None:
        self._local, self._workers = local, workers
        self._queues = demand.Queues(local.queue_config.current, local.workloads.summaries.values())
        # Taken with the Workloads, or a job that ends meanwhile would seem to hold idle GPUs.
        self._nodes, self._pods = dict(local.nodes.summaries), list(local.pods.summaries.values())
        self._clusters = dict(local.clusters.summaries)

    def prepare(self) -> Iterator[None]:
        """Makes that pass in steps. The caches may change between them."""
        return self._queues.scan()

    def of_this_cluster(self) -> Json:
        nodes = node_use.of_pods(self._nodes, self._pods, self._local.configuration.resources)
        waiting = demand.on_cluster(self._queues) if nodes else ()
        return report.status(report.Snapshot(self._queues, nodes, waiting))

    def of_worker(
        self, worker: Worker, nodes: Sequence[NodeUse] | None, unknown_labels: Collection[str] = ()
    ) -> Json | None:
        """None if its queues cannot be read."""
        cluster = self._clusters.get(worker.name)
        if not (worker.synced and cluster and (config := worker.queues)):
            return None
        config = config.counting_like(self._queues.config)
        there = demand.Queues(config, (each.info for each in worker.workloads.summaries.values()))
        sendable = self._on_manager.sendable_to(worker.name, there)
        waiting = [*demand.on_cluster(there), *sendable] if nodes else []
        draining = cluster.draining or cluster.out_of_service
        return report.status(report.Snapshot(there, nodes, waiting, draining, unknown_labels))

    @cached_property
    def _on_manager(self) -> demand.OnManager:
        statuses = {name: self._workers.status(name) for name in self._clusters}
        creates = self._local.configuration.fleetqueue.placement.create_namespaces
        return demand.OnManager(self._queues, statuses, creates_queues=creates)
