"""The set of workers, as the MultiKueueClusters and their kubeconfigs describe it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fleetqueue.api import unsupported
from fleetqueue.api.conditions import State
from fleetqueue.api.documents import MAX_BYTES, BadDocument
from fleetqueue.api.models.multikueue import KubeConfig
from fleetqueue.api.objects import join_key
from fleetqueue.api.times import parse_time
from fleetqueue.clusters import kubeconfig
from fleetqueue.clusters.connection import Access, Worker
from fleetqueue.clusters.credential_plugins import Plugins
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.pacing import Pacer
from fleetqueue.clusters.worker_cache import Remote
from fleetqueue.clusters.worker_index import WorkerIndex
from fleetqueue.integrations.job import Job, Outcome
from fleetqueue.kube.client import Client, Connector, Endpoint
from fleetqueue.kube.controller import Controller, Signal, Watch, its_key
from fleetqueue.kube.log_fields import for_worker
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import orphans, worker_lost
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.scheduler.workers import WorkerStatus
from fleetqueue.workload.model import Workload

FILE_CHECK_SECONDS = 2.0
# A dead worker fails sooner. This limits the wait for one that answers, but very slowly.
FIRST_ANSWER_SECONDS = 30.0
# Connecting to a large fleet takes longer than that, so the wait grows with the fleet.
FIRST_ANSWER_SECONDS_A_WORKER = 0.25
_NOTHING_THERE = WorkerView()


class Workers(Controller):
    """Keeps a connection for each MultiKueueCluster, and passes on the changes in their caches."""

    def __init__(self, local: LocalCluster, connect: Connector = Client.connect) -> None:
        self.queue = WorkQueue("MultiKueueCluster", self.reconcile, concurrency=4)
        self.by_name: dict[str, Worker] = {}
        self.endpoints: dict[str, Endpoint] = {}
        self.per_worker: list[Callable[[Worker], Coroutine[None, None, None]]] = []
        """Tasks to run for each worker, for as long as its MultiKueueCluster exists."""
        self.listeners: list[Callable[[Worker], None]] = [self._worker_changed]
        """Called when a worker comes, goes, or changes its state."""
        self.on_answer: list[Callable[[Worker], Awaitable[None]]] = []
        self.workloads = Signal[[Worker, Remote | None, Remote | None]]()
        self.jobs = Signal[[Worker, str | None, str | None]]()
        """With the keys of the job's Workload there, before and after."""
        self.queue_configs = Signal[[Worker]]()
        self.queue_configs.listeners.append(lambda worker: self._outdate(worker.name))
        self.node_summaries = Signal[[Worker]]()
        self.backoffs = Signal[[Worker, str]]()
        self.refusals = Signal[[Worker, str]]()
        self.remote_changes = Signal[[str]]()
        """The key of a local Workload whose copy, remote job or refusal has changed."""
        self.settled_creates = Signal[[str]]()
        """The key of a local Workload whose remote job is no longer in doubt."""
        self._local, self._connect = local, connect
        self._plugins = Plugins(local.configuration.fleetqueue.credential_plugins, local.clock)
        self._tasks: dict[str, list[asyncio.Task[None]]] = {}
        self._pacer = Pacer()
        self._index = WorkerIndex[Worker]()
        self._started_at = local.clock.now()
        fleet_seconds = FIRST_ANSWER_SECONDS_A_WORKER * len(local.clusters.summaries)
        self.first_answers_due = self._started_at + max(FIRST_ANSWER_SECONDS, fleet_seconds)
        self._is_starting = True
        self._absent_since: dict[str, float] = {}
        self._statuses: dict[str, WorkerStatus] = {}
        local.clusters.listeners.append(self._cluster_changed)

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._local.clusters, its_key),
            Watch(self._local.secrets, self._clusters_using),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        group.create_task(self._stop_awaiting())
        for name in self._local.clusters.summaries:
            self.queue.add(name)

    def involved_in(self, key: str) -> list[Worker]:
        """No other worker has a copy or a job of this Workload, or a note about it."""
        if key in self._local.slices.slices:
            return list(self.by_name.values())  # its copy may have the name of another slice
        return list(self._index.of(key))

    def view(self, name: str, key: str) -> WorkerView:
        if (cluster := self._local.clusters.summaries.get(name)) is None:
            for other in self.by_name.values():
                if other.stands_for(name, key):
                    return other.view(key)
            # It may still be running the job, just like an unreachable one.
            since = self._absent_since.setdefault(name, self._local.clock.now())
            return WorkerView(False, since, has_multikueue_cluster=False)
        worker = self.by_name.get(name)
        if worker and worker.synced and not self._knows_of(worker, key):
            view = _NOTHING_THERE
        else:
            view = worker.view(key) if worker else WorkerView(synced=False)
        if view.synced and not cluster.out_of_service:
            return view
        unsent = worker.unsent.get(key) if worker else None
        return replace(view, unsent=unsent, out_of_service=cluster.out_of_service)

    def _knows_of(self, worker: Worker, key: str) -> bool:
        """A job that is not placed yet asks this of every worker, several times."""
        is_slice = key in self._local.slices.slices
        return is_slice or worker in self._index.of(key) or bool(worker.deleted_namespaces)

    def awaits_first_answers_for(self, workload: Workload) -> bool:
        """Any start may follow a restore, after which an older Workload may be on any worker."""
        is_early = self._local.clock.now() < self.first_answers_due
        return is_early and workload.submitted_at < self._started_at

    def awaits_adoption(self, workload: Workload, job: Job) -> bool:
        """True while its orphan is being marked. If it were placed first, that would be stopped."""
        created = parse_time(workload.metadata["creationTimestamp"])
        return self._local.clock.now() < created + FIRST_ANSWER_SECONDS and any(
            orphans.matches(worker.view(key), workload)
            for worker in self.by_name.values()
            if worker.orphaned_at
            if (key := worker.jobs.workload_of(job)) and key in worker.orphaned_at
        )

    def lost_result(self, workload: Workload) -> Outcome | None:
        key = workload.key
        found = (w.lost_results[key] for w in self.by_name.values() if key in w.lost_results)
        return next((outcome for uid, outcome in found if uid == workload.uid), None)

    def status(self, name: str) -> WorkerStatus:
        if name not in self._statuses:
            self._statuses[name] = self._status_of(name)
        return self._statuses[name]

    def _status_of(self, name: str) -> WorkerStatus:
        spec, worker = self._local.clusters.summaries.get(name), self.by_name.get(name)
        if spec is None:
            return WorkerStatus(connected=False)
        recorded = None if spec.flavors is None else dict.fromkeys(spec.flavors)
        awaited = recorded is None and self._is_starting
        if worker is None or worker.state is None:
            return WorkerStatus(spec, connected=None, flavors=recorded, awaited=awaited)
        queues = worker.queues if worker.synced else None
        flavors = queues.flavor_resources if queues else recorded
        missing = {e.kind.resource.kind: e.informer.unavailable for e in worker.jobs.entries}
        # Of these, only the pods go to a worker.
        missing |= {e.kind.resource.kind: missing["Pod"] for e in self._local.jobs.serving.entries}
        return WorkerStatus(
            spec,
            worker.state.holds,
            missing,
            worker.unread_kinds,
            worker.can_fence,
            flavors,
            awaited and not worker.synced,
        )

    async def _stop_awaiting(self) -> None:
        await asyncio.sleep(self.first_answers_due - self._started_at)
        self._is_starting = False
        for name in [name for name, status in self._statuses.items() if status.awaited]:
            self._outdate(name)
            for listener in self.listeners if name in self.by_name else ():
                listener(self.by_name[name])

    def _outdate(self, name: str) -> None:
        self._statuses.pop(name, None)

    def _worker_changed(self, worker: Worker) -> None:
        self._outdate(worker.name)
        worker.changes.emit()

    def _cluster_changed(self, name: str, old: object, new: object) -> None:
        self._outdate(name)
        if old != new and (worker := self.by_name.get(name)):
            worker.edits.emit()

    def _clusters_using(self, secret: str, *_: object) -> Iterator[str]:
        for name, spec in self._local.clusters.summaries.items():
            source = spec.cluster_source.kube_config
            if source and join_key(self._local.namespace, source.location) == secret:
                yield name

    async def reconcile(self, name: str) -> None:
        spec = self._local.clusters.summaries.get(name)
        if spec is None:
            self._remove(name)
            return
        source = spec.cluster_source.kube_config
        worker = self.by_name.get(name) or self._add(name)
        worker.set_access(access := await self._access(source))
        self.endpoints.pop(name, None)
        if isinstance(access, Endpoint):
            self.endpoints[name] = access
        if source and source.location_type == "Path":
            self.queue.add_after(name, FILE_CHECK_SECONDS)

    def _add(self, name: str) -> Worker:
        local = self._local
        worker = self.by_name[name] = Worker(name, local, self._connect, self._pacer, self._index)
        worker.lost_since = self._absent_since.pop(name, None)
        if (counted := worker_lost.counted(local.clusters.get(name) or {})) is not None:
            worker.lost_since = local.clock.now() - counted
        worker.listeners, worker.on_answer = self.listeners, self.on_answer
        worker.workloads.listeners.append(partial(self._workload_changed, worker))
        worker.queue_config.listeners.append(partial(self.queue_configs.emit, worker))
        worker.node_summaries.listeners.append(lambda *_: self.node_summaries.emit(worker))
        worker.backoff_listeners.append(partial(self._refused, worker))
        worker.refusals.listeners.append(partial(self.refusals.emit, worker))
        for entry in worker.jobs.entries:
            entry.store.listeners.append(partial(self._job_changed, worker))
        tasks = [*(task(worker) for task in self.per_worker), worker.run()]
        self._tasks[name] = [
            self._group.create_task(task, context=for_worker(name)) for task in tasks
        ]
        return worker

    def _remove(self, name: str) -> None:
        self.endpoints.pop(name, None)
        if worker := self.by_name.pop(name, None):
            self._index.forget(worker)
            for task in self._tasks.pop(name):
                task.cancel()
            self._absent_since[name] = worker.lost_since or self._local.clock.now()
            for key in list(worker.refused_jobs):
                worker.note_refusal(key, None)
            for remote in worker.workloads.summaries.values():
                self.workloads.emit(worker, remote, None)
            self.node_summaries.emit(worker)
            for listener in self.listeners:
                listener(worker)

    def _workload_changed(
        self, worker: Worker, _: str, old: Remote | None, new: Remote | None
    ) -> None:
        if self.by_name.get(worker.name) is not worker:
            return  # it has been removed, and its informers take a moment to stop
        self.workloads.emit(worker, old, new)
        for key in dict.fromkeys(each.info.key for each in (old, new) if each and each.sent_to):
            self._remote_changed(key)
        if (found := new or old) and found.sent_to and found.info.slice:
            # The manager may have no slice of this name.
            self._remote_changed(
                self._local.slices.current(found.info.slice.chain) or found.info.key
            )

    def _remote_changed(self, key: str) -> None:
        for each in self._local.slices.chain(key) or [key]:
            self.remote_changes.emit(each)

    def _job_changed(self, worker: Worker, job: str, old: str | None, new: str | None) -> None:
        self.jobs.emit(worker, old, new)
        # A newer job of the same name may be waiting for this one to go.
        namesakes = (e.store.summaries.get(job) for e in self._local.jobs.entries if not new)
        for key in filter(None, dict.fromkeys((old, new, *namesakes))):
            self._remote_changed(worker.local_key(key))

    def _refused(self, worker: Worker, key: str) -> None:
        self.backoffs.emit(worker, key)
        self.remote_changes.emit(key)

    async def _access(self, source: KubeConfig | None) -> Access:
        if source is None:
            return State(
                False,
                "MultiKueueClusterProfileFeatureDisabled",
                unsupported.CLUSTER_PROFILES.message(),
            )
        failed = f'load client config failed: {source.location_type} "{source.location}"'
        secrets = self._local.secrets.summaries
        try:
            if source.location_type == "Path":
                data = await asyncio.to_thread(_read, source.location)
            elif (key := join_key(self._local.namespace, source.location)) not in secrets:
                return State(False, "BadConfig", f'Secret "{source.location}" not found')
            elif not (data := secrets[key]):
                raise BadDocument('it has no "kubeconfig" key; add one')
            # A large one takes a while, and webhooks and the Lease share the event loop.
            return self._plugins.complete(await asyncio.to_thread(kubeconfig.parse, data))
        except kubeconfig.InsecureKubeconfig as error:
            return State(False, "InsecureKubeConfig", f"{failed}: {error}")
        except BadDocument as error:
            return State(False, "BadKubeConfig", f"{failed}: {error}")


def _read(location: str) -> bytes:
    path = Path(location)
    try:
        if not path.is_file():  # a pipe or a device could block, or never end
            raise BadDocument("there is no such file; mount it into the operator's pod")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadDocument(f"it cannot be read: {error.strerror}") from None
