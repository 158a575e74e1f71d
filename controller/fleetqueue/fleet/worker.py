"""The connection to one worker, its health, and the cache of what we have put there."""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from fleetqueue.api import names
from fleetqueue.api.conditions import State
from fleetqueue.api.objects import Json, annotations_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.fleet.caches import JobCache
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, Client, Endpoint, KubeError, Unreachable
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.policy.job import JobKind
from fleetqueue.policy.workers import Refusal, WorkerView

log = logging.getLogger(__name__)

# Together these bound how long a silent worker passes for connected.
PROBE_INTERVAL = 4.0
PROBE_TIMEOUT = 8.0
LONGEST_RECONNECT_DELAY = 5.0

CONNECTED = State(True, "Active", "Connected")

Access = Endpoint | State
"""How to reach a worker, or why there is no way."""


class Worker:
    def __init__(
        self, name: str, origin: str, kinds: Sequence[JobKind], is_member: Callable[[str], bool]
    ) -> None:
        self.name = name
        self.state: State | None = None
        """None until the first attempt to connect has ended."""
        self.lost_since: float | None = None
        self.synced = False
        self.refusals: dict[str, Refusal] = {}
        self.listeners: list[Callable[[Worker], None]] = []
        selector = f"{names.ORIGIN_LABEL}={origin}"
        self.copies: Store[bool] = Store(WORKLOAD, self.owns)
        self.jobs = JobCache(
            kinds, lambda j: j.workload_key if self.owns(j.obj) else "", selector, (403, 404)
        )
        self.informers = [Informer(self.copies, selector=selector)]
        for entry in self.jobs.entries:
            entry.informer.on_availability = self._announce
            self.informers.append(entry.informer)
        self._is_member = is_member
        self._client: Client | None = None
        self._access: Access | None = None
        self._access_changed = asyncio.Event()

    @property
    def client(self) -> Client:
        if self._client is None:
            raise Unreachable(f'worker "{self.name}" is not connected')
        return self._client

    def owns(self, obj: Json) -> bool:
        """Two MultiKueueClusters may lead to one cluster; each leaves the other's objects alone."""
        sent_to = annotations_of(obj).get(names.WORKER_ANNOTATION, self.name)
        return sent_to == self.name or not self._is_member(sent_to)

    def has_copy(self, key: str) -> bool:
        return self.copies.summaries.get(key, False)

    def has_any(self, key: str) -> bool:
        return self.has_copy(key) or self.jobs.has(key) or key in self.refusals

    def keys(self) -> set[str]:
        return {*self.copies.summaries, *self.jobs.workload_keys(), *self.refusals}

    def view(self, key: str) -> WorkerView:
        if not self.synced:
            return WorkerView(False, self.lost_since)
        copy = self.copies.get(key) if self.has_copy(key) else None
        return WorkerView(
            True, None, copy, next(self.jobs.naming(key), None), self.refusals.get(key)
        )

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
            try:
                client = Client.connect(access, self.name)
            except ssl.SSLError:
                cause = "a certificate or key is malformed, or the two do not match"
                access = State(False, "BadKubeConfig", f"load client config failed: {cause}")
                break
            try:
                await self._follow(client)
            except* Exception as group:
                failures = 1 if self.state == CONNECTED else failures + 1
                self._report(State(False, "ClientConnectionFailed", _explain(group.exceptions[0])))
            finally:
                self.synced, self._client = False, None
                await client.close()
            await asyncio.sleep(backoff.delay(failures, 0.25, LONGEST_RECONNECT_DELAY))
        if isinstance(access, State):
            self._report(access)

    async def _follow(self, client: Client) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(_probe(client))
            for informer in self.informers:
                await informer.sync(client)
                group.create_task(informer.follow(client))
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


async def _probe(client: Client) -> NoReturn:
    """Reading a Workload that does not exist tries the link, the credentials and the storage."""
    while True:
        try:
            async with asyncio.timeout(PROBE_TIMEOUT):
                await client.get(WORKLOAD, "default/fleetqueue-health-probe")
        except TimeoutError:
            raise Unreachable("the API server did not answer in time") from None
        await asyncio.sleep(PROBE_INTERVAL)


def _explain(error: Exception) -> str:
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
