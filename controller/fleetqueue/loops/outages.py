"""Notes on a lost worker's MultiKueueCluster how long the manager has been trying to reach it.

A restarted manager goes on from that figure, so its own downtime does not count against the worker.
"""

import asyncio
import logging
import time

from fleetqueue.fleet.home import Home
from fleetqueue.fleet.worker import Worker
from fleetqueue.kube.client import KubeError
from fleetqueue.loops import writer
from fleetqueue.policy import outages

log = logging.getLogger(__name__)

NOTES_PER_TIMEOUT = 10


async def keep_count(home: Home, worker: Worker) -> None:
    timeout = home.configuration.multi_kueue.lost_timeout
    while True:
        await asyncio.sleep(max(timeout / NOTES_PER_TIMEOUT, 1))
        cluster = home.clusters.get(worker.name)
        if cluster is None or worker.state is None or worker.lost_since is None:
            continue
        if not any(info.winner == worker.name for info in home.holders()):
            continue
        if note := outages.noted(cluster, min(time.time() - worker.lost_since, timeout)):
            try:
                await writer.write(home.client, [home.clusters], note)
            except KubeError as error:
                log.warning('Cannot note the outage of "%s": %s', worker.name, error)
