"""Sums the pods of each open attempt that have gone from this cluster."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers.attempts import pod_watch
from fleetqueue.kube.client import KubeError
from fleetqueue.kube.log_fields import about
from fleetqueue.lifecycle.attempts import tally, unseen
from fleetqueue.lifecycle.attempts.entry import latest_end
from fleetqueue.lifecycle.attempts.tally import Record, Tally
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.workload import attempts
from fleetqueue.workload.model import Workload

log = logging.getLogger(__name__)


@dataclass
class Gone:
    uid: str
    number: int
    earlier: Tally = field(default_factory=Tally)
    """Those that went before this process looked."""
    seen: Tally = field(default_factory=Tally)
    replaying: set[str] | None = None
    """While `earlier` is being read from past events: the UIDs that this process counts itself."""
    read_early: set[str] = field(default_factory=set)
    """The UIDs of the pods whose logs have been read before the attempt's end."""


class GonePods:
    def __init__(self, local: LocalCluster, observed: Callable[[str], None]) -> None:
        self.by_key: dict[str, Gone] = {}
        self._local, self._observed = local, observed
        self._started_at = local.clock.now()
        self._to_replay = asyncio.Queue[tuple[Workload, Record, Sequence[PodRun], Gone]]()
        self._pods = next(each for each in local.informers if each.store is local.pods)

    @property
    def version(self) -> str | None:
        """The resource version up to which pods have been seen."""
        return self._pods.version

    async def run(self) -> None:
        listeners = self._local.pods.runs.listeners
        listeners.append(self._pod_changed)
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    group.create_task(self._replay(*await self._to_replay.get()))
        finally:
            listeners.remove(self._pod_changed)

    def of(self, workload: Workload, number: int, pods: Sequence[PodRun]) -> Gone:
        """The checkpoint is read once: what this process has written since is in memory too."""
        if known := self._known(workload, number):
            return known
        gone = self.by_key[attempts.pods_key(workload)] = Gone(workload.origin_uid, number)
        if (stored := attempts.current(workload)) and "checkpoint" in stored:
            record = Record.model_validate(stored)
            if record.checkpoint and record.checkpoint.time <= self._started_at:
                self._recover(workload, record, pods, gone)
            else:
                gone.earlier = tally.recovered(record, pods, self._local.clock.now())
        return gone

    def _recover(
        self, workload: Workload, record: Record, pods: Sequence[PodRun], gone: Gone
    ) -> None:
        """An estimate stands in for pods that may have gone, until past events tell the truth."""
        local = self._local
        jobs = local.jobs.of(workload.key, workload, local.queue_config.current)
        job = next((job for job in jobs if job.may_own(workload)), None)
        until = latest_end(workload, local.clock.now())
        gone.earlier = unseen.since_checkpoint(workload, record, pods, job, until)
        if gone.earlier.estimated or workload.is_stopping:
            gone.replaying = {pod.uid for pod in pods}
            self._to_replay.put_nowait((workload, record, pods, gone))

    def _known(self, workload: Workload, number: int) -> Gone | None:
        known = self.by_key.get(attempts.pods_key(workload))
        is_same = known and (known.uid, known.number) == (workload.origin_uid, number)
        return known if is_same else None

    async def _replay(
        self, workload: Workload, record: Record, pods: Sequence[PodRun], gone: Gone
    ) -> None:
        key, client = workload.key, self._local.client
        try:
            if record.checkpoint and (version := record.checkpoint.version):
                past = await pod_watch.gone_since(client, workload.namespace, version)
                own = (pod for pod in past if pod.workload == attempts.pods_key(workload))
                missed = tally.own_pods(
                    workload, (pod for pod in own if pod.uid not in (gone.replaying or ()))
                )
                until = latest_end(workload, self._local.clock.now())
                gone.earlier = tally.recovered(record, [*pods, *missed], until)
                gone.earlier += tally.of_pods(missed, until)
        except KubeError as error:
            message = 'The times of the deleted pods of Workload "%s" are estimated: %s'
            log.info(message, key, error, extra=about("Workload", key))
        finally:
            gone.replaying = None
            self._observed(key)

    def _pod_changed(self, _: str, old: PodRun | None, new: PodRun | None) -> None:
        if old is None:
            return
        key = self._local.slices.current(old.workload) or old.workload
        if new and new.uid == old.uid:
            if new.crash != old.crash or (new.is_deleting and not (old.is_deleting or new.ended)):
                self._observed(key)  # its log is read while it is there
            return
        info = self._local.workloads.summaries.get(key)
        workload = self._local.workload(key) if info and info.reservation else None
        if not (workload and (number := attempts.running_number(workload))):
            return
        if left := tally.own_pods(workload, [old]):
            if (gone := self._known(workload, number)) is None:
                pods = [*self._local.pods.runs_of(attempts.pods_key(workload)), old]
                gone = self.of(workload, number, tally.own_pods(workload, pods))
            gone.seen += tally.of_pods(left, self._local.clock.now())
            if gone.replaying is not None:
                gone.replaying.add(old.uid)
            self._observed(workload.key)
