"""Keeps a worker's orphans until they are adopted, or have been orphans for a whole interval."""

import logging

from fleetqueue.api import conditions
from fleetqueue.api.actions import UpdateStatus, Warn
from fleetqueue.api.conditions import State
from fleetqueue.api.objects import clone
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.kube.log_fields import about
from fleetqueue.multikueue import orphans

log = logging.getLogger(__name__)


class OrphanSweep:
    def __init__(self, local: LocalCluster, worker: Worker) -> None:
        self.orphaned_at = worker.orphaned_at
        self.expired: set[str] = set()
        """The orphans that are to be removed."""
        self._local, self._worker = local, worker

    def note(self, key: str, *, orphaned: bool) -> None:
        if orphaned:
            self.orphaned_at.setdefault(key, self._local.clock.monotonic())
        else:
            self.orphaned_at.pop(key, None)
            self.expired.discard(key)

    async def sweep(self, interval: float) -> None:
        worker, cluster = self._worker, self._local.clusters.get(self._worker.name)
        if cluster is None or not worker.synced:
            return
        spared = self.orphaned_at.keys() - self.expired
        spared, manager = set(filter(worker.is_current, spared)), worker.identity.uid
        jobs = {key for key in spared if orphans.needs_confirmation(worker.view(key), manager)}
        pause = orphans.pause(worker.name, jobs, cluster)
        # While it asks, a restore may be going on, so finished jobs are kept for adoption too.
        due = {key for key in spared if not (pause and worker.has_job(key))}
        old_enough = self._local.clock.monotonic() - interval
        self.expired.update(key for key in due if self.orphaned_at[key] <= old_enough)
        await self._report(pause)

    async def _report(self, pause: State | None) -> None:
        cluster = self._local.clusters.get(self._worker.name)
        if cluster is None or conditions.state_of(cluster, orphans.SWEEP_PAUSED) == pause:
            return
        wanted = clone(cluster)
        if pause:
            log.warning(
                'MultiKueueCluster "%s": %s',
                self._worker.name,
                pause.message,
                extra=about("MultiKueueCluster", self._worker.name),
            )
            conditions.set_state(wanted, orphans.SWEEP_PAUSED, pause, self._local.clock.now())
            await writer.warn(self._local, Warn(cluster, orphans.SWEEP_PAUSED, pause.message))
        else:
            conditions.remove(wanted, orphans.SWEEP_PAUSED)
        await writer.write(self._local.client, [self._local.clusters], UpdateStatus(wanted))
