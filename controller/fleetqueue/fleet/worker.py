"""The connection to one worker, its health, and the cache of what we have put there."""

import asyncio
import logging
import ssl
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn

from fleetqueue.api import names
from fleetqueue.api.conditions import State
from fleetqueue.api.objects import Json, Resource, annotations_of, labels_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.fleet.caches import CatalogCache, JobCache
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, Client, Endpoint, KubeError, Unreachable
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.policy import workloads
from fleetqueue.policy.catalog import Catalog
from fleetqueue.policy.job import Job, JobKind
from fleetqueue.policy.workers import Refusal, WorkerView, refused
from fleetqueue.policy.workloads import Slot, WorkloadInfo

log = logging.getLogger(__name__)

# Together these bound how long a silent worker passes for connected.
PROBE_INTERVAL = 4.0
PROBE_TIMEOUT = 8.0
LONGEST_RECONNECT_DELAY = 5.0

STABLE_AFTER = 10.0
UNAVAILABLE = (403, 404)
_COHORT = Resource(WORKLOAD.api_version, "Cohort", "cohorts")

CONNECTED = State(True, "Active", "Connected")

Access = Endpoint | State
"""How to reach a worker, or why there is no way."""


class Remote(NamedTuple):
    sent_to: str | None
    """The MultiKueueCluster that this manager sent it to; None if it is someone else's."""
    info: WorkloadInfo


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
        self.refusal_listeners: list[Callable[[str], None]] = []
        self.origin = origin
        # Every Workload is watched, not only our copies, because all of them take room.
        self.workloads = Store(WORKLOAD, self._summarize)
        self.jobs = JobCache(
            kinds, lambda job: job.workload_key, f"{names.ORIGIN_LABEL}={origin}", UNAVAILABLE
        )
        self.catalog = CatalogCache()
        self._cohorts = Store(_COHORT, bool)
        self._cohorts.listeners.append(lambda *_: self._announce())
        self._optional = {
            name: Informer(store, missing_on=UNAVAILABLE)
            for name, store in (self.catalog.stores | {"cohorts": self._cohorts}).items()
            if name not in ("fleets", "members")
        }
        self.informers = [
            *self._optional.values(),
            *(entry.informer for entry in self.jobs.entries),
        ]
        for informer in self.informers:
            informer.on_availability = self._announce
        self.informers.append(Informer(self.workloads))
        self._is_member = is_member
        self._client: Client | None = None
        self._access: Access | None = None
        self._access_changed = asyncio.Event()

    @property
    def client(self) -> Client:
        if self._client is None:
            raise Unreachable(f'worker "{self.name}" is not connected')
        return self._client

    @property
    def queues(self) -> Catalog | None:
        """None if the credentials may not read them."""
        unread = {name for name, informer in self._optional.items() if informer.forbidden}
        if unread & {"cluster_queues", "local_queues", "flavors"}:
            return None
        unread |= {"cohorts"} if self._cohorts.summaries else set()
        return replace(self.catalog.current, unread=frozenset(unread))

    def capacity(self) -> dict[Slot, tuple[int, int]] | None:
        """Nominal and reserved quota over all its ClusterQueues, if they can be read."""
        if (catalog := self.queues) is None:
            return None
        nominal, reserved = Counter[Slot](), Counter[Slot]()
        for queue in catalog.cluster_queues.values():
            nominal.update(queue.nominal)
        for _, info in self.workloads.summaries.values():
            reserved.update(info.holding.usage if info.holding else {})
        return {slot: (units, reserved[slot]) for slot, units in nominal.items()}

    def owns(self, obj: Json) -> bool:
        return self._claims(self._sent_to(obj))

    def has_copy(self, key: str) -> bool:
        remote = self.workloads.summaries.get(key)
        return remote is not None and self._claims(remote.sent_to)

    def has_job(self, key: str) -> bool:
        return self._job(key) is not None

    def has_any(self, key: str) -> bool:
        return self.has_copy(key) or key in self.refusals or self.has_job(key)

    def keys(self) -> set[str]:
        """Of the Workloads that we have something of here."""
        return set(
            filter(
                self.has_any,
                {*self.workloads.summaries, *self.jobs.workload_keys(), *self.refusals},
            )
        )

    def view(self, key: str) -> WorkerView:
        if not self.synced:
            # After a restart the worker is tried once, before the stored clock counts against it.
            return WorkerView(False, self.lost_since if self.state else None)
        copy = self.workloads.get(key) if self.has_copy(key) else None
        return WorkerView(True, None, copy, self._job(key), self.refusals.get(key))

    def back_off(self, key: str, message: str) -> None:
        earlier = self.refusals.get(key)
        self.refusals[key] = refused(earlier, message, time.time())
        if self.refusals[key] is not earlier:
            for listener in self.refusal_listeners:
                listener(key)

    def _job(self, key: str) -> Job | None:
        return next((job for job in self.jobs.naming(key) if self.owns(job.obj)), None)

    def _summarize(self, workload: Json) -> Remote:
        return Remote(self._sent_to(workload), workloads.summarize(workload))

    def _sent_to(self, obj: Json) -> str | None:
        ours = labels_of(obj).get(names.ORIGIN_LABEL) == self.origin
        return annotations_of(obj).get(names.WORKER_ANNOTATION, self.name) if ours else None

    def _claims(self, sent_to: str | None) -> bool:
        """Two MultiKueueClusters may lead to one cluster; each leaves the other's objects alone."""
        return sent_to is not None and (sent_to == self.name or not self._is_member(sent_to))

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
            started = time.monotonic()
            try:
                await self._follow(client)
            except* Exception as group:
                failures = (
                    1 if self.synced and time.monotonic() - started > STABLE_AFTER else failures + 1
                )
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
            async with asyncio.TaskGroup() as lists:
                for informer in self.informers:
                    lists.create_task(informer.sync(client))
            for informer in self.informers:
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
