"""Notes on a lost worker's MultiKueueCluster how long the manager has been trying to reach it.

A restarted manager goes on from that figure, so its own downtime does not count against the worker.
"""

import asyncio
import logging

from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.kube.client import KubeError
from fleetqueue.multikueue import restore, worker_lost

log = logging.getLogger(__name__)

NOTES_PER_TIMEOUT = 10


async def keep_count(local: LocalCluster, worker: Worker) -> None:
    timeout = local.configuration.multi_kueue.lost_timeout
    while True:
        await asyncio.sleep(max(timeout / NOTES_PER_TIMEOUT, 1))
        cluster = local.clusters.get(worker.name)
        if cluster is None or worker.state is None or worker.lost_since is None:
            continue
        if not (restore.mark_of(cluster) or any(i.winner == worker.name for i in local.holders())):
            continue
        if note := worker_lost.noted(cluster, min(local.clock.now() - worker.lost_since, timeout)):
            try:
                await writer.write(local.client, [local.clusters], note)
            except KubeError as error:
                log.warning('Cannot note the outage of "%s": %s', worker.name, error)
