"""The set of workers, as the MultiKueueClusters and their kubeconfigs describe it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from pathlib import Path

from fleetqueue.api.conditions import State
from fleetqueue.api.documents import MAX_BYTES, BadDocument
from fleetqueue.api.models.multikueue import KubeConfig
from fleetqueue.api.objects import join_key
from fleetqueue.clusters import kubeconfig
from fleetqueue.clusters.connection import Access, Worker
from fleetqueue.clusters.credential_plugins import Plugins
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.tokens import Renewal
from fleetqueue.kube.client import Endpoint
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import worker_lost
from fleetqueue.multikueue.worker_view import WorkerView

FILE_CHECK_SECONDS = 2.0


class Workers:
    def __init__(self, local: LocalCluster) -> None:
        self.members: dict[str, Worker] = {}
        self.endpoints: dict[str, Endpoint] = {}
        self.listeners: list[Callable[[Worker], None]] = []
        """Called when a worker comes, goes, or changes its state."""
        self.companions: list[Callable[[Worker], Coroutine[None, None, None]]] = []
        """Loops to run for each worker, for as long as it is a member."""
        self._local = local
        self._plugins = Plugins(local.configuration.fleetqueue.credential_plugins)
        self._tasks: dict[str, list[asyncio.Task[None]]] = {}
        self._group = asyncio.TaskGroup()
        self._turn = asyncio.Lock()
        self._absent_since: dict[str, float] = {}
        self._queue = WorkQueue("MultiKueueCluster", self._reconcile, concurrency=4)

    def view(self, name: str, key: str) -> WorkerView:
        if (member := self._local.clusters.summaries.get(name)) is None:
            for other in self.members.values():
                if other.stands_for(name, key):
                    return other.view(key)
            # It may still be running the job, just like an unreachable one.
            since = self._absent_since.setdefault(name, time.time())
            return WorkerView(False, since, is_member=False)
        worker = self.members.get(name)
        view = worker.view(key) if worker else WorkerView(synced=False)
        if view.synced and not member.out_of_service:
            return view
        unsent = worker.unsent.get(key) if worker else None
        return replace(view, unsent=unsent, out_of_service=member.out_of_service)

    async def run(self) -> None:
        self._local.clusters.listeners.append(lambda name, *_: self._queue.add(name))
        self._local.secrets.listeners.append(self._secret_changed)
        for name in self._local.clusters.summaries:
            self._queue.add(name)
        async with self._group:
            self._group.create_task(Renewal(self._local).run())
            await self._queue.run()

    def _secret_changed(self, key: str, _old: bytes | None, _new: bytes | None) -> None:
        for name, spec in self._local.clusters.summaries.items():
            source = spec.cluster_source.kube_config
            if source and join_key(self._local.namespace, source.location) == key:
                self._queue.add(name)

    async def _reconcile(self, name: str) -> None:
        spec = self._local.clusters.summaries.get(name)
        if spec is None:
            self._remove(name)
            return
        source = spec.cluster_source.kube_config
        worker = self.members.get(name) or self._add(name)
        worker.set_access(access := await self._access(source))
        self.endpoints.pop(name, None)
        if isinstance(access, Endpoint):
            self.endpoints[name] = access
        if source and source.location_type == "Path":
            self._queue.add_after(name, FILE_CHECK_SECONDS)

    def _add(self, name: str) -> Worker:
        local = self._local
        settings = local.configuration.multi_kueue
        is_member = local.clusters.summaries.__contains__
        worker = Worker(
            name, local.identity, settings, local.namespace, local.kinds, is_member, self._turn
        )
        worker.listeners = self.listeners
        worker.lost_since = self._absent_since.pop(name, None)
        if (counted := worker_lost.counted(local.clusters.get(name) or {})) is not None:
            worker.lost_since = time.time() - counted
        self.members[name] = worker
        loops = [*(companion(worker) for companion in self.companions), worker.run()]
        self._tasks[name] = [self._group.create_task(loop) for loop in loops]
        return worker

    def _remove(self, name: str) -> None:
        self.endpoints.pop(name, None)
        if worker := self.members.pop(name, None):
            for task in self._tasks.pop(name):
                task.cancel()
            self._absent_since[name] = worker.lost_since or time.time()
            for listener in self.listeners:
                listener(worker)

    async def _access(self, source: KubeConfig | None) -> Access:
        if source is None:
            return State(False, "BadConfig", "clusterProfileRef is not supported; use kubeConfig")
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
