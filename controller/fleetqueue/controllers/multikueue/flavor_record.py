"""Records a worker's flavors on its MultiKueueCluster.

Otherwise a flavor that only a lost worker has would, after a restart, stand for all the others.
"""

from collections.abc import Iterator
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.actions import Update
from fleetqueue.api.objects import annotations_of, with_metadata
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.kube.controller import Controller, Watch, its_key
from fleetqueue.kube.workqueue import WorkQueue


class FlavorRecordController(Controller):
    def __init__(self, local: LocalCluster, workers: Workers) -> None:
        self.queue = WorkQueue("MultiKueueCluster's flavors", self.reconcile, kind="")
        self._local, self._workers = local, workers

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._local.clusters, its_key),
            Watch(self._workers, _its_name),
            Watch(self._workers.queue_configs, _its_name),
        ]

    async def reconcile(self, name: str) -> None:
        worker, cluster = self._workers.by_name.get(name), self._local.clusters.get(name)
        if not (cluster and worker and worker.synced and (queues := worker.queues)):
            return
        listed = " ".join(map("=".join, sorted(queues.flavor_resources)))
        annotations = annotations_of(cluster) | {names.FLAVORS_ANNOTATION: listed}
        if annotations != annotations_of(cluster):
            update = Update(with_metadata(cluster, annotations=annotations))
            await writer.write(self._local.client, [self._local.clusters], update)


def _its_name(worker: Worker) -> Iterator[str]:
    yield worker.name
