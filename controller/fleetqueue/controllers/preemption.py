"""Evicts a preemptor's victims in the background, so that admission of others goes on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from fleetqueue.api.resources import WORKLOAD
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.kube.log_fields import about
from fleetqueue.lifecycle import eviction
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.workload import attempts
from fleetqueue.workload.model import Workload

log = logging.getLogger(__name__)

CONFLICT_RETRIES = 5


class Evictor:
    """A preemptor is marked from before the first call until its last victim is going.

    The last victim is evicted only after all others were. So once that one is seen going, the
    preemptor can be let out without waiting for the call to return, and without choosing anew
    among victims that are half evicted.
    """

    def __init__(
        self,
        evict: Callable[[str, Victim], Awaitable[None]],
        is_going: Callable[[Victim], bool],
        ended: Callable[[str, bool], None],
        can_start: Callable[[str], Awaitable[bool]] | None = None,
    ) -> None:
        """`ended` is called once for each `start`, with the preemptor and whether a call failed.

        Nobody is evicted for a preemptor unless `can_start` agrees.
        """
        self.preempting: dict[str, object] = {}
        self.last_victims: dict[str, Victim] = {}
        self._evict, self._is_going, self._ended = evict, is_going, ended
        self._can_start = can_start
        self._failures: dict[str, int] = {}

    def start(self, group: asyncio.TaskGroup, preemptor: str, victims: Sequence[Victim]) -> None:
        running = [victim for victim in victims if not self._is_going(victim)]
        if not running:
            self._ended(preemptor, False)
            return
        self.preempting[preemptor] = round_ = object()
        self.last_victims.pop(preemptor, None)
        group.create_task(self._evict_all(preemptor, running, round_))

    def victim_changed(self, key: str) -> None:
        for preemptor, last in list(self.last_victims.items()):
            if last.info.key == key and self._is_going(last):
                self._end(preemptor, self.preempting[preemptor], failed=False)

    async def _evict_all(self, preemptor: str, victims: Sequence[Victim], round_: object) -> None:
        if (failures := self._failures.pop(preemptor, 0)) > 1:
            await asyncio.sleep(backoff.delay(failures - 1, 0.25, 10))
        *others, last = victims
        succeeded = (self._can_start is None or await self._can_start(preemptor)) and all(
            await asyncio.gather(*(self._try(preemptor, victim) for victim in others))
        )
        if succeeded and self.preempting.get(preemptor) is round_:
            self.last_victims[preemptor] = last
            succeeded = await self._try(preemptor, last)
        if not succeeded:
            self._failures[preemptor] = failures + 1
        self._end(preemptor, round_, failed=not succeeded)

    async def _try(self, preemptor: str, victim: Victim) -> bool:
        try:
            await self._evict(preemptor, victim)
        except KubeError as error:
            log.warning(
                'Cannot evict Workload "%s" for "%s": %s',
                victim.info.key,
                preemptor,
                error,
                extra=about("Workload", victim.info.key),
            )
            return False
        return True

    def _end(self, preemptor: str, round_: object, *, failed: bool) -> None:
        if self.preempting.get(preemptor) is round_:
            del self.preempting[preemptor]
            self.last_victims.pop(preemptor, None)
            self._ended(preemptor, failed)


def is_going(local: LocalCluster, victim: Victim) -> bool:
    info = local.workloads.summaries.get(victim.info.key)
    return not (
        info and info.uid == victim.info.uid and info.reservation and not info.reservation.stopping
    )


async def evict(local: LocalCluster, preemptor: str, victim: Victim) -> None:
    key = victim.info.key
    workload, wanting = local.workload(key), local.workload(preemptor)
    if wanting is None:
        return  # it has been deleted, and needs no room
    job = attempts.job_of(wanting)
    for retries_left in reversed(range(CONFLICT_RETRIES)):
        try:
            for action in eviction.preempt(workload, victim, job, local.clock.now()):
                await writer.write(local.client, [local.workloads], action)
            return
        except ApiError as error:
            if error.code not in (404, 409) or not retries_left:
                raise
            workload = Workload(obj) if (obj := await local.client.get(WORKLOAD, key)) else None
