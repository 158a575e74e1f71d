"""The connection to one worker, and its health."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from fleetqueue.api import names
from fleetqueue.api.conditions import PARTLY_WATCHED, WATCH_FAILED, State
from fleetqueue.api.objects import split_key
from fleetqueue.api.resources import LEASE, WORKLOAD
from fleetqueue.api.times import format_time
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.pacing import Pacer
from fleetqueue.clusters.probe import PROBE_TIMEOUT, probe, until_next_probe
from fleetqueue.clusters.worker_cache import Remote, RemoteCache
from fleetqueue.clusters.worker_index import ByWorkload, WorkerIndex
from fleetqueue.integrations.job import Job, Outcome
from fleetqueue.kube import backoff
from fleetqueue.kube.client import (
    FIELD_MANAGER,
    ApiError,
    Client,
    Connector,
    Endpoint,
    KubeError,
    Unreachable,
)
from fleetqueue.kube.controller import Signal
from fleetqueue.kube.informer import RECHECK_MISSING_SECONDS, Informer
from fleetqueue.kube.log_fields import about
from fleetqueue.kube.transport import unreachable
from fleetqueue.multikueue import shared_workers
from fleetqueue.multikueue.dependencies import Dependency
from fleetqueue.multikueue.worker_view import WorkerBackoff, WorkerView, next_backoff
from fleetqueue.workload.info import WorkloadInfo

log = logging.getLogger(__name__)

FIRST_RECONNECT_DELAY = 0.25
LONGEST_RECONNECT_DELAY = 5.0

STABLE_AFTER = 10.0
# At the first contact, other managers get this long to show that they are alive.
ANSWER_SECONDS = 5.0

CONNECTED = State(True, "Active", "Connected")
_WORKLOADS_REMEDY = (
    f"It must serve {WORKLOAD.api_version}, from fleetqueue or Kueue, and grant the rights that "
    "`fleetqueue join` does; run `fleetqueue doctor`"
)

Access = Endpoint | State
"""How to reach a worker, or why there is no way."""


class Worker(RemoteCache):
    def __init__(
        self,
        name: str,
        local: LocalCluster,
        connect: Connector,
        pacer: Pacer,
        index: "WorkerIndex[Worker]",
    ) -> None:
        exists = local.clusters.summaries.__contains__
        mention = partial(index.count, self)
        super().__init__(
            name, local.identity, local.namespace, local.kinds, exists, local.slices, mention
        )
        self.state: State | None = None
        """None until the first attempt to connect has ended."""
        self.lost_since: float | None = None
        self.reachable = False
        self.synced = False
        """Whether its Workloads are current. A kind of job may not be: see `is_current`."""
        self.unread_kinds: frozenset[str] = frozenset()
        """The kinds of job whose cache may be behind, or empty for want of rights."""
        self._longest_delay = longest_reconnect_delay(local.configuration.multi_kueue.lost_timeout)
        self.backoffs = ByWorkload[WorkerBackoff](mention)
        self.refused_jobs: dict[str, str] = {}
        """Why it would not create the job of each Workload, until a dry run has succeeded."""
        self.refusals = Signal[[str]]()
        self.missing_dependencies = ByWorkload[dict[Dependency, str]](mention)
        """What the starting job of each Workload lacks there, with the message for its user."""
        self.summary_wanted = Signal[[]]()
        self.unanswered = ByWorkload[tuple[float, Job]](mention)
        """The creates of jobs that may yet land, and when each was sent."""
        self.in_doubt = ByWorkload[Job](mention)
        """Jobs whose creation has not been answered, by the key of their Workload."""
        self.lost_results: dict[str, tuple[str, Outcome]] = {}
        """What its record had, on connecting, of Workloads that the manager took for unfinished."""
        self.on_answer: list[Callable[[Worker], Awaitable[None]]] = []
        """Awaited on connecting, when the caches are full and nothing has acted on them yet."""
        self.listeners: list[Callable[[Worker], None]] = []
        self.changes = Signal[[]]()
        """Its state has changed. Unlike `Workers.listeners`, this tells of no other worker."""
        self.edits = Signal[[]]()
        """Its MultiKueueCluster has been edited."""
        self.local_workloads = Signal[[str, WorkloadInfo | None, WorkloadInfo | None]]()
        """A manager's Workload has changed. The `Router` filters this and the next two."""
        self.local_changes = Signal[[str]]()
        """The key of a Workload whose job, deferred reservation or kept logs have changed."""
        self.remote_changes = Signal[[str]]()
        """The key of a Workload that has changed on any worker."""
        self.backoff_listeners: list[Callable[[str], None]] = []
        for informer in self.informers:
            informer.on_availability = self._availability_changed
        self.fence.listeners.append(self._lease_changed)
        self.workloads.listeners.append(self._forget_refusal_if_adopted)
        self._lease_news = asyncio.Event()
        self._clock, self._connect, self._pacer = local.clock, connect, pacer
        self._client: Client | None = None
        self._access: Access | None = None
        self._access_changed = asyncio.Event()
        self._probe_due = asyncio.Event()
        self._forbidden = ""
        self._news = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._client is not None

    @property
    def client(self) -> Client:
        if self._client is None:
            raise Unreachable(f'worker "{self.name}" is not connected')
        return self._client

    def is_current(self, key: str) -> bool:
        """Whether the caches can be trusted about this Workload's copy and job."""
        if not (self.synced and self.unread_kinds):
            return self.synced
        jobs = self.job(key), self.in_doubt.get(key)
        owners = copy.owners if (copy := self.copy(key)) else ()
        kinds = [job.kind.resource.kind for job in jobs if job] + [o["kind"] for o in owners]
        return self.unread_kinds.isdisjoint(kinds)

    def view(self, key: str) -> WorkerView:
        if not self.is_current(key):
            # After a restart the worker is tried once, before the stored clock counts against it.
            return WorkerView(False, self.lost_since if self.state else None)
        return WorkerView(
            copy=self.copy(key),
            job=self.job(key),
            backoff=self.backoffs.get(key),
            job_in_doubt=key in self.in_doubt,
            namespace_deleted_at=self.deleted_namespaces.get(split_key(key)[0]),
        )

    def back_off(self, key: str, message: str) -> None:
        earlier = self.backoffs.get(key)
        self.backoffs[key] = next_backoff(earlier, message, self._clock.now())
        if self.backoffs[key] is not earlier:
            for listener in self.backoff_listeners:
                listener(key)

    def note_refusal(self, key: str, cause: str | None) -> None:
        earlier = self.refused_jobs.pop(key, None)
        if cause:
            self.refused_jobs[key] = cause
            self.back_off(key, cause)
        if cause != earlier:
            self.refusals.emit(key)

    def _forget_refusal_if_adopted(self, _: str, old: Remote | None, new: Remote | None) -> None:
        """The orphan was in its adopter's way. That back-off would now end the adopted run."""
        if old and new and (key := new.adopted_by) and key != old.adopted_by:
            self.backoffs.pop(key, None)
            self.note_refusal(key, None)

    @property
    def must_introduce_itself(self) -> bool:
        if self.optional["fence"].unavailable:
            return False
        return not shared_workers.is_introduced(self.identity.uid, self.sightings)

    async def renew_lease(self, client: Client) -> None:
        origin, uid = self.identity
        spec = {"holderIdentity": uid, "renewTime": format_time(self._clock.now(), micro=True)}
        metadata = {
            "labels": {names.ORIGIN_LABEL: origin},
            "annotations": shared_workers.introduction(uid, self.sightings),
        }
        lease = LEASE.new(self.fence_key, metadata=metadata, spec=spec)
        # As a field manager of its own, or it would remove the others' annotations.
        self.fence.remember_created(await client.apply(LEASE, lease, "", f"{FIELD_MANAGER}-{uid}"))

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
            await self._pacer.first_turn()
            client, started = None, self._clock.monotonic()
            try:
                client = self._connect(access, self.name)
                # A task group that fails can leave its task marked as cancelled. In Python 3.11.2
                # the next time-out in that task would then end this loop.
                await asyncio.create_task(self._follow(client))
            except* ssl.SSLError:
                cause = "a certificate or key is malformed, or the two do not match"
                access = State(False, "BadKubeConfig", f"load client config failed: {cause}")
            except* Exception as group:
                was_stable = self.reachable and self._clock.monotonic() - started > STABLE_AFTER
                failures = 1 if was_stable else failures + 1
                self.reachable = False
                self._report(State(False, "ClientConnectionFailed", _explain(group.exceptions[0])))
            finally:
                self.reachable, self.synced, self._client = False, False, None
                if client:
                    await client.close()
            await asyncio.sleep(backoff.delay(failures, FIRST_RECONNECT_DELAY, self._longest_delay))
        if isinstance(access, State):
            self._report(access)

    async def _follow(self, client: Client) -> NoReturn:
        """Raises once the worker cannot be reached. A kind that fails is retried by itself."""
        heartbeat = client.urgent(PROBE_TIMEOUT)
        for informer in self.informers:
            informer.reset()
        self._forbidden = await probe(heartbeat)  # a worker that is down takes no long turn
        self.reachable, self.lost_since = True, None
        async with asyncio.TaskGroup() as group:
            group.create_task(self._start_informers(client, group))
            while True:
                pause = until_next_probe(self.name, asyncio.get_running_loop().time())
                await backoff.sleep_unless(self._probe_due, pause)
                self._forbidden = await probe(heartbeat)
                self._report_watches()

    async def _start_informers(self, client: Client, group: asyncio.TaskGroup) -> None:
        def start(informer: Informer) -> None:
            group.create_task(informer.run(client))

        copies = self.informers[0]
        await self._pacer.each([copies], start)
        await copies.tried.wait()
        # An API server that is starting forbids everything, which would pass for missing rights.
        while copies.failing:
            self._news.clear()
            await self._news.wait()
        # Most kinds of job are not installed. Later informers reuse the connections that find that.
        for informers in (self.jobs.informers, self.optional.values()):
            await self._pacer.each(informers, start)
            for informer in informers:
                await informer.tried.wait()
        await self._meet_other_managers(client)
        for hook in self.on_answer:
            await hook(self)
        self._client = client
        self._note_unread_kinds()
        self._report_watches()
        await self._ask_again_for_forbidden_kinds()

    async def _meet_other_managers(self, client: Client) -> None:
        """This comes before any decision, or a live manager's job could be adopted."""
        if self.identity.uid in self.sightings or not self.must_introduce_itself:
            return
        with suppress(KubeError, TimeoutError):  # `LeaseRenewalController` tries again
            async with asyncio.timeout(ANSWER_SECONDS):
                await self.renew_lease(client)
                while self.silent_managers():
                    self._lease_news.clear()
                    await self._lease_news.wait()

    def _lease_changed(self, _: str, old: object, new: object) -> None:
        self._lease_news.set()
        if old != new and self.connected:
            self._announce()

    async def _ask_again_for_forbidden_kinds(self) -> NoReturn:
        """A forbidden kind is asked for again only while it hides a job of ours."""
        while True:
            await asyncio.sleep(RECHECK_MISSING_SECONDS)
            if self.unread_kinds and not all(map(self.is_current, self.keys())):
                for entry in self.jobs.entries:
                    self.jobs.look_for(entry.kind)

    def _note_unread_kinds(self) -> None:
        unread = (e for e in self.jobs.entries if e.informer.failing or e.informer.forbidden)
        self.unread_kinds = frozenset(entry.kind.resource.kind for entry in unread)

    def _availability_changed(self) -> None:
        self._note_unread_kinds()
        self._news.set()
        if any(informer.failing for informer in self.informers):
            self._probe_due.set()  # it may be the first sign of an outage
        else:
            self._report_watches()
        if self.state:  # the end of the first attempt tells of all its missing kinds at once
            self._announce()

    def _report_watches(self) -> None:
        failing = [informer.failing for informer in self.informers if informer.failing]
        if cause := self.informers[0].failing or self._forbidden:
            self._report(State(False, WATCH_FAILED, f"Reachable, but {cause}. {_WORKLOADS_REMEDY}"))
        elif self._client and failing:
            self._report(State(True, PARTLY_WATCHED, f"Connected, but {'; '.join(failing)}"))
        elif self._client:
            self._report(CONNECTED)

    def _report(self, state: State) -> None:
        lost_since = None if self.reachable else self.lost_since or self._clock.now()
        if (state, state.holds, lost_since) == (self.state, self.synced, self.lost_since):
            return
        if state != self.state:
            level = logging.INFO if state == CONNECTED else logging.WARNING
            log.log(
                level,
                'MultiKueueCluster "%s": %s',
                self.name,
                state.message,
                extra=about("MultiKueueCluster", self.name),
            )
        self.state, self.synced, self.lost_since = state, state.holds, lost_since
        self._announce()

    def _announce(self) -> None:
        for listener in self.listeners:
            try:
                listener(self)
            except Exception:
                # It would pass for a failure of the connection.
                log.exception(
                    'A change of MultiKueueCluster "%s" could not be handled',
                    self.name,
                    extra=about("MultiKueueCluster", self.name),
                )


def longest_reconnect_delay(lost_timeout: float) -> float:
    """The delay stays far below the timeout, or a worker could be given up untried."""
    return max(FIRST_RECONNECT_DELAY, min(lost_timeout / 10, LONGEST_RECONNECT_DELAY))


def _explain(error: Exception) -> str:
    if isinstance(error, ExceptionGroup):
        return _explain(error.exceptions[0])
    if isinstance(error, ApiError) and error.code == 401:
        return "the API server rejected the credentials; renew them in the kubeconfig"
    if isinstance(error, KubeError):
        return str(error)
    if isinstance(error, OSError):
        return str(unreachable(error))
    log.error("Unexpected answer from a worker", exc_info=error)
    return f"unexpected answer from the API server ({type(error).__name__})"
