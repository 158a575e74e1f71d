"""Starts the clusters of a plan, and owns their processes and links."""

import asyncio
import signal
import ssl
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress

import aiohttp
import orjson

from fleetqueue.api import conditions, crds, resources
from fleetqueue.api.objects import Json, Resource, key_of
from fleetqueue.fleet.membership.access import SERVICE_ACCOUNT
from fleetqueue.kube.client import Client, KubeError
from fleetqueue.sandbox import SandboxError, manifests, nodes, pki, programs, rights
from fleetqueue.sandbox.children import Child
from fleetqueue.sandbox.link import Link
from fleetqueue.sandbox.plan import MANAGER, NAMESPACE, Cluster, Component, Files, Plan
from fleetqueue.sandbox.simulated.kubelet import Kubelet

START_SECONDS = 120


class Clusters:
    def __init__(self, files: Files, plan: Plan, cleanup: AsyncExitStack) -> None:
        self.files = files
        self.plan = plan
        self.children = {"etcd": Child("etcd", programs.etcd(files, plan), files.log("etcd"))}
        self.links = {name: Link(plan.clusters[name].api_port) for name in plan.workers}
        self._cleanup = cleanup
        self._clients: dict[str, Client] = {}
        self._granted: dict[str, Json] = {}
        self._started = False
        cleanup.push_async_callback(self._kill_all)

    async def start(self, tasks: asyncio.TaskGroup, report: Callable[[str], None]) -> None:
        """Returns once a job can be submitted. `tasks` keeps the simulated nodes running."""
        clusters = self.plan.clusters.values()
        programs.write_files(self.files, self.plan)
        for cluster in clusters:
            client = Client.connect(pki.read_endpoint(self.files.kubeconfig, cluster.name))
            self._clients[cluster.name] = client
            self._cleanup.push_async_callback(client.close)
            if cluster.link_port:
                server = await self.links[cluster.name].listen(cluster.link_port)
                self._cleanup.callback(server.close)
        report("Starting etcd and the API servers")
        await self.children["etcd"].start()
        await _together(self.start_component(c.name, "apiserver") for c in clusters)
        for worker in self.plan.workers:
            await self._clients[worker].create(resources.NODE, nodes.node(worker))
        if not self.plan.bare:
            report("Installing the kinds and the queues")
            await _together(map(self._install, clusters))
        report("Starting the controllers and the operators")
        await _together(map(self._start_controllers, clusters))
        for worker in self.plan.workers:
            tasks.create_task(Kubelet(self._clients[worker]).run())
        if not self.plan.bare:
            report("Connecting the manager to its workers")
            await _together(map(self._await_queues, clusters))
        self._started = True

    def child(self, cluster: str, component: Component) -> Child:
        name = f"{cluster}-{component}"
        if name not in self.children:
            command = programs.command(
                self.files, self.plan, self.plan.clusters[cluster], component
            )
            self.children[name] = Child(name, command, self.files.log(name))
        return self.children[name]

    async def start_component(self, name: str, component: Component) -> None:
        """Returns when it is ready, if it has a way to say so."""
        child, cluster = self.child(name, component), self.plan.clusters[name]
        if component == "operator":
            await self._grant_rights(name)
        await child.start()
        if component == "operator":
            await self._until(child, "become ready", lambda: _is_ready(cluster.operator_url))
        elif component == "apiserver":
            home = self.files.state / name
            tls = ssl.create_default_context(cafile=home / "ca.crt")
            tls.load_cert_chain(home / "apiserver.crt", home / "apiserver.key")
            await self._until(child, "become ready", lambda: _is_ready(cluster.server, tls))

    async def _grant_rights(self, name: str) -> None:
        """Those that its present configuration calls for."""
        configuration = orjson.loads(self.files.operator_config(name).read_bytes())
        if self._granted.get(name) != configuration:
            await _apply(
                self._clients[name], await rights.of_operator(self.plan.tools, configuration)
            )
            for worker in self.plan.workers if name == MANAGER else ():
                await _apply(self._clients[worker], rights.of_manager_on_workers(configuration))
            self._granted[name] = configuration

    async def _install(self, cluster: Cluster) -> None:
        client = self._clients[cluster.name]
        definitions = crds.definitions() + self.plan.extra_crds
        await _apply(client, [*definitions, resources.NAMESPACE.new(NAMESPACE)])
        # The garbage collector reads discovery when it starts, and then only twice a minute.
        server = self.child(cluster.name, "apiserver")
        await self._until(server, "serve the CRDs", lambda: _serves(client, definitions))
        if cluster.name == MANAGER:
            access = {w: self.files.manager_access(w).read_bytes() for w in self.plan.workers}
            await _apply(client, manifests.for_manager(access))
        else:
            await _apply(client, manifests.for_worker())

    async def _start_controllers(self, cluster: Cluster) -> None:
        await self.start_component(cluster.name, "controller-manager")
        if cluster.name != MANAGER:  # the manager has no nodes
            await self.start_component(cluster.name, "scheduler")
        if not self.plan.bare:
            await self.start_component(cluster.name, "operator")
        await self._until(
            self.child(cluster.name, "controller-manager"),
            "create the default ServiceAccount",
            lambda: self._clients[cluster.name].get(SERVICE_ACCOUNT, "default/default"),
        )

    async def _await_queues(self, cluster: Cluster) -> None:
        async def all_active(resource: Resource) -> bool:
            listed = await self._clients[cluster.name].request("GET", resource.collection())
            return all(conditions.is_true(obj, conditions.ACTIVE) for obj in listed["items"])

        async def ready() -> bool:
            kinds = (resources.MULTIKUEUE_CLUSTER, resources.CLUSTER_QUEUE)
            return all([await all_active(resource) for resource in kinds])

        operator = self.child(cluster.name, "operator")
        await self._until(operator, "make its ClusterQueue and MultiKueueClusters active", ready)

    async def _until(self, child: Child, goal: str, probe: Callable[[], Awaitable[object]]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            # Later on, other processes may have been stopped on purpose.
            for needed in [child] if self._started else self.children.values():
                needed.raise_if_exited()
            with suppress(KubeError, aiohttp.ClientError, OSError):
                if await probe():
                    return
            await asyncio.sleep(0.15)
        raise SandboxError(f"{child.name} did not {goal} in {START_SECONDS} s; see {child.log}")

    async def _kill_all(self) -> None:
        # The data goes with the sandbox, so there is nothing to shut down gently for.
        await asyncio.gather(*(child.stop(signal.SIGKILL) for child in self.children.values()))


async def _together(steps: Iterable[Awaitable[object]]) -> None:
    """Like gather, but a failure also ends the other steps, which might start processes."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _apply(client: Client, objects: list[Json]) -> None:
    for obj in objects:
        try:
            await client.apply(manifests.resource_of(obj), obj, manager="fleetqueue-sandbox")
        except KubeError as error:
            raise SandboxError(f'cannot create {obj["kind"]} "{key_of(obj)}": {error}') from None


async def _serves(client: Client, definitions: list[Json]) -> bool:
    wanted: dict[str, set[str]] = {}
    for spec in (definition["spec"] for definition in definitions):
        version = next(v["name"] for v in spec["versions"] if v["served"])
        wanted.setdefault(f"/apis/{spec['group']}/{version}", set()).add(spec["names"]["plural"])
    for path, plurals in wanted.items():
        if plurals - {kind["name"] for kind in (await client.request("GET", path))["resources"]}:
            return False
    return True


async def _is_ready(url: str, tls: ssl.SSLContext | bool = True) -> bool:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session,
        session.get(f"{url}/readyz", ssl=tls) as response,
    ):
        return response.status == 200
