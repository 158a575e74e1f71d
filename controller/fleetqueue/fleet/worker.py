"""The connection to one worker, and its health."""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from fleetqueue.api.conditions import State
from fleetqueue.api.config import MultiKueue
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.fleet.remote import RemoteCache
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, Client, Endpoint, KubeError, Unreachable
from fleetqueue.kube.informer import CONNECTION_GAP, Informer
from fleetqueue.policy.job import Job, JobKind
from fleetqueue.policy.workers import Refusal, WorkerView, refused

log = logging.getLogger(__name__)

# Together these bound how long a silent worker passes for connected.
PROBE_INTERVAL = 4.0
PROBE_TIMEOUT = 8.0
FIRST_RECONNECT_DELAY = 0.25
LONGEST_RECONNECT_DELAY = 5.0

STABLE_AFTER = 10.0

CONNECTED = State(True, "Active", "Connected")

Access = Endpoint | State
"""How to reach a worker, or why there is no way."""


class Worker(RemoteCache):
    def __init__(
        self,
        name: str,
        settings: MultiKueue,
        namespace: str,
        kinds: Sequence[JobKind],
        is_member: Callable[[str], bool],
        turn: asyncio.Lock,
    ) -> None:
        """All workers share the `turn` to open connections. None waits for an answer in it."""
        super().__init__(name, settings.origin, namespace, kinds, is_member)
        self.state: State | None = None
        """None until the first attempt to connect has ended."""
        self.lost_since: float | None = None
        self.synced = False
        self._longest_delay = longest_reconnect_delay(settings.worker_lost_timeout)
        self.refusals: dict[str, Refusal] = {}
        self.in_doubt: dict[str, Job] = {}
        """Jobs whose creation has not been answered, by the key of their Workload."""
        self.listeners: list[Callable[[Worker], None]] = []
        self.refusal_listeners: list[Callable[[str], None]] = []
        for informer in self.informers:
            informer.on_availability = self._announce
        self.fence.listeners.append(lambda _, old, new: self._announce() if old != new else None)
        self._turn = turn
        self._client: Client | None = None
        self._access: Access | None = None
        self._access_changed = asyncio.Event()

    @property
    def client(self) -> Client:
        if self._client is None:
            raise Unreachable(f'worker "{self.name}" is not connected')
        return self._client

    def view(self, key: str) -> WorkerView:
        if not self.synced:
            # After a restart the worker is tried once, before the stored clock counts against it.
            return WorkerView(False, self.lost_since if self.state else None)
        return WorkerView(
            copy=self.copy(key),
            job=self.job(key),
            refusal=self.refusals.get(key),
            can_fence=self.can_fence,
            job_in_doubt=key in self.in_doubt,
        )

    def back_off(self, key: str, message: str) -> None:
        earlier = self.refusals.get(key)
        self.refusals[key] = refused(earlier, message, time.time())
        if self.refusals[key] is not earlier:
            for listener in self.refusal_listeners:
                listener(key)

    def set_access(self, access: Access) -> None:
        if access != self._access:
            self._access = access
            self._access_changed.set()

    async def run(self) -> None:
        """Stay connected. New credentials replace the connection without a spell of inactivity."""
        await self._access_changed.wait()
        while True:
            self._access_changed.clear()
            async with asyncio.TaskGroup() as group:
                session = group.create_task(self._stay_connected(self._access))
                await self._access_changed.wait()
                session.cancel()

    async def _stay_connected(self, access: Access | None) -> None:
        failures = 0
        while isinstance(access, Endpoint):
            async with self._turn:
                await asyncio.sleep(CONNECTION_GAP)
            try:
                client = Client.connect(access, self.name)
            except ssl.SSLError:
                cause = "a certificate or key is malformed, or the two do not match"
                access = State(False, "BadKubeConfig", f"load client config failed: {cause}")
                break
            started = time.monotonic()
            try:
                # A task group that fails can leave its task marked as cancelled. In Python 3.11.2
                # the next time-out in that task would then end this loop.
                await asyncio.create_task(self._follow(client))
            except* Exception as group:
                was_stable = self.synced and time.monotonic() - started > STABLE_AFTER
                failures = 1 if was_stable else failures + 1
                self._report(State(False, "ClientConnectionFailed", _explain(group.exceptions[0])))
            finally:
                self.synced, self._client = False, None
                await client.close()
            await asyncio.sleep(backoff.delay(failures, FIRST_RECONNECT_DELAY, self._longest_delay))
        if isinstance(access, State):
            self._report(access)

    async def _follow(self, client: Client) -> None:
        listed = asyncio.Semaphore(0)

        async def follow(informer: Informer) -> None:
            await informer.sync(client)
            listed.release()
            await informer.follow(client)

        await _probe(client)  # a worker that is down takes no long turn
        async with asyncio.TaskGroup() as group:
            group.create_task(_keep_probing(client))
            async with self._turn:
                for informer in self.informers:
                    group.create_task(follow(informer))
                    await asyncio.sleep(CONNECTION_GAP)
            for _ in self.informers:
                await listed.acquire()
            self._client = client
            self._report(CONNECTED)

    def _report(self, state: State) -> None:
        if state != self.state:
            level = logging.INFO if state.holds else logging.WARNING
            log.log(level, 'MultiKueueCluster "%s": %s', self.name, state.message)
        elif not state.holds:
            return
        self.state, self.synced = state, state.holds
        self.lost_since = None if state.holds else self.lost_since or time.time()
        self._announce()

    def _announce(self) -> None:
        for listener in self.listeners:
            listener(self)


def longest_reconnect_delay(lost_timeout: float) -> float:
    """Far below the timeout, or a worker that is back in time could be given up untried."""
    return max(FIRST_RECONNECT_DELAY, min(lost_timeout / 10, LONGEST_RECONNECT_DELAY))


async def _probe(client: Client) -> None:
    """Reading a Workload that does not exist tries the link, the credentials and the storage."""
    try:
        async with asyncio.timeout(PROBE_TIMEOUT):
            await client.get(WORKLOAD, "default/fleetqueue-health-probe")
    except TimeoutError:
        raise Unreachable("the API server did not answer in time") from None


async def _keep_probing(client: Client) -> NoReturn:
    while True:
        await asyncio.sleep(PROBE_INTERVAL)
        await _probe(client)


def _explain(error: Exception) -> str:
    if isinstance(error, ExceptionGroup):
        return _explain(error.exceptions[0])
    if isinstance(error, ApiError) and error.code == 401:
        return "the API server rejected the credentials; renew them in the kubeconfig"
    if isinstance(error, ApiError) and error.code == 404:
        return (
            f"the worker does not serve {WORKLOAD.api_version}; install fleetqueue or Kueue there"
        )
    if isinstance(error, KubeError):
        return str(error)
    log.error("Unexpected answer from a worker", exc_info=error)
    return f"unexpected answer from the API server ({type(error).__name__})"
