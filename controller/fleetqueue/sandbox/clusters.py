"""Starts the clusters of a plan, and owns their processes and links."""

import asyncio
import signal
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

import aiohttp
import orjson

from fleetqueue.admin.manager import CONFIG_MAP
from fleetqueue.api import crds, resources
from fleetqueue.api.objects import Json, dig
from fleetqueue.api.resources import (
    ADMISSION_CHECK,
    CLUSTER_QUEUE,
    MULTIKUEUE_CLUSTER,
    NODE,
    SERVICE_ACCOUNT,
)
from fleetqueue.api.view import RUN
from fleetqueue.kube.client import Client, KubeError
from fleetqueue.sandbox import SandboxError, install, manifests, pki, programs, rights
from fleetqueue.sandbox.children import Child, together
from fleetqueue.sandbox.layout import MANAGER
from fleetqueue.sandbox.link import Link
from fleetqueue.sandbox.plan import NAMESPACE, Cluster, Component, Files, Plan
from fleetqueue.sandbox.real.nodes import RealNodes
from fleetqueue.sandbox.simulated.kubelet import Kubelet

START_SECONDS = 120


class Clusters:
    def __init__(self, files: Files, plan: Plan, cleanup: AsyncExitStack) -> None:
        self.files = files
        self.plan = plan
        self.children = {"etcd": Child("etcd", programs.etcd(files, plan), files.log("etcd"))}
        self.links = {name: Link(plan.clusters[name].api_port) for name in plan.workers}
        self.real: RealNodes | None = None
        self.stopped_nodes: set[str] = set()
        self._kubelets: dict[str, Kubelet] = {}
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
                listener = socket.create_server((self.plan.bind_address, cluster.link_port))
                self._cleanup.callback((await self.links[cluster.name].listen(listener)).close)
        if self.plan.nodes == "real":
            self.real = RealNodes(self.files, self.plan)
            await self.real.open(self._cleanup)
        report("Starting etcd and the API servers")
        await self.children["etcd"].start()
        await together(self.start_component(c.name, "apiserver") for c in clusters)
        report("Starting the nodes")
        await together(self._start_nodes(cluster, tasks) for cluster in clusters if cluster.nodes)
        if not self.plan.bare:
            report("Installing the kinds and the queues")
            await together(map(self._install, clusters))
        report("Starting the controllers and the operators")
        await together(map(self._start_controllers, clusters))
        if not self.plan.bare:
            report("Connecting the manager to its workers")
            await together(map(self._await_queues, clusters))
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
            child.keep_running()
        elif component == "apiserver":
            directory = self.files.state / name
            tls = ssl.create_default_context(cafile=directory / "ca.crt")
            tls.load_cert_chain(directory / "apiserver.crt", directory / "apiserver.key")
            await self._until(child, "become ready", lambda: _is_ready(cluster.server, tls))

    async def stop_node(self, name: str) -> None:
        """Cut a node's power: its pods get no signal, and nobody tells the API server."""
        cluster = await self._cluster_of(name)
        if self.real:
            await self.real.machines[name].power_off()
        else:
            await self._kubelets[cluster].stop_node(name)
        self.stopped_nodes.add(name)

    async def start_node(self, name: str) -> None:
        cluster = await self._cluster_of(name)
        if not self.real:
            await self._kubelets[cluster].start_node(name)
        elif not self.real.machines[name].pid:
            await self._boot(self.real, cluster, name)
        self.stopped_nodes.discard(name)

    async def _cluster_of(self, node: str) -> str:
        known = {n.name: c.name for c in self.plan.clusters.values() for n in c.nodes}
        for cluster in self._kubelets:  # they also stand in for Nodes that users create
            with suppress(KubeError):
                listed = await self._clients[cluster].request("GET", NODE.collection())
                known = {obj["metadata"]["name"]: cluster for obj in listed["items"]} | known
        if node not in known:
            some = ", ".join(sorted(known)[:20]) + (" and more" if len(known) > 20 else "")
            raise SandboxError(f"the sandbox has no node {node!r}; it has {some}")
        return known[node]

    async def _start_nodes(self, cluster: Cluster, tasks: asyncio.TaskGroup) -> None:
        client = self._clients[cluster.name]
        for node in cluster.nodes:
            try:
                await client.create(NODE, node.manifest(self.plan.nodes))
            except KubeError as error:
                raise SandboxError(f'cannot create Node "{node.name}": {error}') from None
        if self.real:
            dns = self.real.dns[cluster.name]
            self.children[dns.name] = dns
            await dns.start()
            await together(self._boot(self.real, cluster.name, n.name) for n in cluster.nodes)
        else:
            self._kubelets[cluster.name] = Kubelet(client)
            tasks.create_task(self._kubelets[cluster.name].run())

    async def _boot(self, real: RealNodes, cluster: str, name: str) -> None:
        machine = real.machines[name]
        self.children[machine.name] = machine

        async def is_up() -> bool:
            return machine.is_up(await self._clients[cluster].get(NODE, name) or {})

        await machine.power_on()
        await self._until(machine, "become ready", is_up)
        await real.preload(name)

    async def _grant_rights(self, name: str) -> None:
        """Give a cluster's operator the rights that its present configuration needs."""
        configuration = orjson.loads(self.files.operator_config(name).read_bytes())
        if self._granted.get(name) != configuration:
            client = self._clients[name]
            await install.apply(client, await rights.of_operator(self.plan.tools, configuration))
            if name == MANAGER:
                granted = rights.of_manager_on_workers(configuration)
                await together(install.apply(self._clients[w], granted) for w in self.plan.workers)
                # Where the chart keeps it, and so where `join` and `doctor` look for it.
                data = {"config.yaml": orjson.dumps(configuration).decode()}
                await install.apply(client, [CONFIG_MAP.new(f"{NAMESPACE}/fleetqueue", data=data)])
            self._granted[name] = configuration

    async def _install(self, cluster: Cluster) -> None:
        client = self._clients[cluster.name]
        definitions = crds.definitions() + self.plan.extra_crds
        await install.apply(client, [*definitions, resources.NAMESPACE.new(NAMESPACE)])
        # The garbage collector reads discovery when it starts, and then only twice a minute.
        server = self.child(cluster.name, "apiserver")
        await self._until(server, "serve the CRDs", lambda: install.serves(client, definitions))
        if cluster.name == MANAGER:
            workers = [self.plan.clusters[name] for name in self.plan.workers]
            access = {w: self.files.manager_access(w).read_bytes() for w in self.plan.workers}
            nodes = [node for worker in workers for node in worker.nodes]
            objects = manifests.connections(workers, access) + manifests.for_manager(nodes)
        else:
            objects = manifests.for_worker(cluster.nodes) + manifests.load(
                "fleet/worker-access.yaml"
            )
        await install.apply(
            client, manifests.without_queues(objects) if cluster.queues else objects
        )

    async def _start_controllers(self, cluster: Cluster) -> None:
        await self.start_component(cluster.name, "controller-manager")
        if cluster.nodes:
            await self.start_component(cluster.name, "scheduler")
        if not self.plan.bare:
            await self.start_component(cluster.name, "operator")
        await self._until(
            self.child(cluster.name, "controller-manager"),
            "create the default ServiceAccount",
            lambda: self._clients[cluster.name].get(SERVICE_ACCOUNT, "default/default"),
        )

    async def _await_queues(self, cluster: Cluster) -> None:
        client, operator = self._clients[cluster.name], self.child(cluster.name, "operator")
        kinds = MULTIKUEUE_CLUSTER, ADMISSION_CHECK, CLUSTER_QUEUE
        goal = "make its ClusterQueue and MultiKueueClusters active"
        await self._until(operator, goal, lambda: install.all_active(client, *kinds))
        if dig(self.plan.config, "fleetqueue", "view", "enabled") is not False:
            await self._until(
                operator, "serve the fleet view", lambda: client.request("GET", RUN.root)
            )
        # Last, so that the webhooks check them, and so that they may be inactive on purpose.
        if cluster.queues:
            await install.apply_file(self.files, self.plan.tools, cluster.name, cluster.queues)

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


async def _is_ready(url: str, tls: ssl.SSLContext | bool = True) -> bool:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session,
        session.get(f"{url}/readyz", ssl=tls) as response,
    ):
        return response.status == 200
