"""Leader election on a Lease. Only elapsed time is measured, so clocks need not agree."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from fleetqueue.api.objects import Json
from fleetqueue.api.resources import LEASE
from fleetqueue.api.times import format_time
from fleetqueue.kube.client import FENCE, ApiError, Client, KubeError
from fleetqueue.kube.clock import SYSTEM_CLOCK, Clock
from fleetqueue.kube.log_fields import about

log = logging.getLogger(__name__)


class LeadershipLost(Exception):
    pass


@dataclass
class Election:
    client: Client
    key: str
    identity: str
    duration: float
    renew_deadline: float
    retry_period: float
    clock: Clock = SYSTEM_CLOCK
    before_takeover: Callable[[Json], Awaitable[None]] | None = None
    """Gets the Lease as the last leader left it. If it raises KubeError, it is called again."""
    _lease: Json | None = None
    _renewed_at: float = -math.inf
    _writes_until: float = -math.inf

    async def lead(self, work: Callable[[], Awaitable[None]]) -> None:
        """Wait for the Lease, and do the work while it is held. Raises LeadershipLost."""

        async def fenced() -> None:
            # After a freeze, other tasks can run before the one that would cancel them.
            FENCE.set(lambda: self._writes_until - self.clock.monotonic())
            await work()

        log.info('Waiting for Lease "%s"', self.key, extra=about("Lease", self.key))
        try:
            await self.acquire()
            log.info('Leading, with Lease "%s"', self.key, extra=about("Lease", self.key))
            async with asyncio.TaskGroup() as group:
                group.create_task(self.keep())
                group.create_task(fenced())
        finally:
            await self.release()

    async def acquire(self) -> None:
        loop = asyncio.get_running_loop()
        seen, seen_at = None, loop.time()
        while True:
            try:
                self._lease = await self.client.get(LEASE, self.key)
                spec = self._lease.get("spec", {}) if self._lease else {}
                if spec != seen:
                    seen, seen_at = spec, loop.time()
                expired = loop.time() - seen_at >= spec.get("leaseDurationSeconds", self.duration)
                if expired or spec.get("holderIdentity", "") in ("", self.identity):
                    if self._lease and self.before_takeover:
                        await self.before_takeover(self._lease)
                    await self._claim()
                    return
            except KubeError as error:
                log.warning(
                    'Cannot take Lease "%s": %s', self.key, error, extra=about("Lease", self.key)
                )
            await asyncio.sleep(self.retry_period)

    async def keep(self) -> None:
        """Renew for ever. Raises LeadershipLost before another replica could take over."""
        while True:
            try:
                async with asyncio.timeout_at(self._renewed_at + self.renew_deadline):
                    await asyncio.sleep(self.renew_deadline / 4)
                    await self._renew()
            except TimeoutError:
                raise LeadershipLost(f'Lease "{self.key}" could not be renewed in time') from None

    async def release(self) -> None:
        """Hand over at once. Call it only when nothing writes any more."""
        try:
            async with asyncio.timeout(2):
                lease = await self.client.get(LEASE, self.key)
                if lease and lease["spec"].get("holderIdentity") == self.identity:
                    lease["spec"]["holderIdentity"] = ""
                    await self.client.update(LEASE, lease)
        except (KubeError, TimeoutError):
            log.warning(
                'Lease "%s" could not be released and will expire',
                self.key,
                extra=about("Lease", self.key),
            )

    async def _renew(self) -> None:
        while True:
            try:
                if self._lease is None:
                    self._lease = await self.client.get(LEASE, self.key)
                if self._lease and self._lease["spec"].get("holderIdentity") != self.identity:
                    raise LeadershipLost(f'Lease "{self.key}" was taken by another replica')
                await self._claim()
                return
            except KubeError as error:
                self._lease = None
                if not (isinstance(error, ApiError) and error.code == 409):
                    log.warning(
                        'Cannot renew Lease "%s": %s',
                        self.key,
                        error,
                        extra=about("Lease", self.key),
                    )
                await asyncio.sleep(self.retry_period)

    async def _claim(self) -> None:
        started = asyncio.get_running_loop().time()
        writes_until = self.clock.monotonic() + self.renew_deadline
        now = format_time(self.clock.now(), micro=True)
        lease = self._lease or LEASE.new(self.key)
        spec = dict(lease.get("spec", {}))
        if spec.get("holderIdentity") != self.identity:
            spec.update(acquireTime=now, leaseTransitions=spec.get("leaseTransitions", -1) + 1)
        spec.update(
            holderIdentity=self.identity,
            renewTime=now,
            leaseDurationSeconds=math.ceil(self.duration),
        )
        write = self.client.update if self._lease else self.client.create
        self._lease = await write(LEASE, lease | {"spec": spec})
        self._renewed_at, self._writes_until = started, writes_until
