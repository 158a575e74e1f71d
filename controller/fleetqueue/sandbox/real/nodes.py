"""Boots and stops the real nodes of a sandbox, and gives them images."""

import asyncio
import shutil
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack
from pathlib import Path

from fleetqueue.api.objects import Json, dig
from fleetqueue.api.times import parse_time
from fleetqueue.sandbox import SandboxError, pki
from fleetqueue.sandbox.children import Child, together
from fleetqueue.sandbox.nodes import Node
from fleetqueue.sandbox.plan import Files, Plan
from fleetqueue.sandbox.real import GATEWAY, Addresses, config, host, images, namespaces
from fleetqueue.sandbox.real.images import Blobs, Reference
from fleetqueue.sandbox.real.registry import BUSYBOX, Registry

_TOOLS = "bin/kubelet", "bin/kube-proxy"
_CNI_PLUGINS = "ptp", "host-local", "loopback", "portmap"
_DISKS = "mount --no-canonicalize -t tmpfs -o mode=755 disks disks; mkdir -m 1777 disks/shared"


class Machine(Child):
    """The process that holds one node's namespaces."""

    def __init__(self, files: Files, node: Node, addresses: Addresses) -> None:
        size = node.resources["cpu"] // 1000, node.resources["memory"] // 1024
        words = node.name, addresses.node, addresses.pods, GATEWAY, *map(str, size)
        name = f"node-{node.name}"
        options = {"cwd": files.nodes, "stdin": asyncio.subprocess.PIPE, **namespaces.AS_ROOT}
        super().__init__(name, ["sh", "boot.sh", *words], files.log(name), **options)
        self._directory, self._booted = files.nodes, 0.0
        self._socket = f"disks/{addresses.node}/run/containerd/containerd.sock"

    async def power_on(self) -> None:
        self._booted = int(time.time())  # as the Node has whole seconds
        await self.start()

    def is_up(self, node: Json) -> bool:
        """True once the Node is ready, and has said so since this boot."""
        ready = [c for c in dig(node, "status", "conditions") or () if c["type"] == "Ready"]
        return any(
            c["status"] == "True" and parse_time(c["lastHeartbeatTime"]) >= self._booted
            for c in ready
        )

    async def power_off(self) -> None:
        """Returns when every process of the node is gone."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            await self._process.wait()

    async def pull(self, names: Iterable[Reference]) -> None:
        for name in names:
            ctr = await asyncio.create_subprocess_exec(
                *("ctr", f"--address={self._socket}", "--namespace=k8s.io", "images", "pull"),
                *("--hosts-dir=registries", str(name)),
                cwd=self._directory,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.PIPE,
                **namespaces.AS_ROOT,
            )
            _, fault = await ctr.communicate()
            if ctr.returncode:
                cause = fault.decode(errors="replace").strip().rpartition("\n")[2]
                raise SandboxError(f"{self.name} cannot unpack {name}: {cause}")


class RealNodes:
    """All the real nodes of a sandbox. The supervisor must have entered its namespaces."""

    def __init__(self, files: Files, plan: Plan) -> None:
        self.machines: dict[str, Machine] = {}
        self.dns: dict[str, Child] = {}
        self._files = files
        assert plan.node_tools
        prefix = plan.node_tools.parent
        for name in ("tools", "registries", "disks"):
            (files.nodes / name).mkdir(parents=True)
        # Copies, because the nodes' root may have no way into the user's cache.
        for tool in (*_TOOLS, *(f"lib/cni/{plugin}" for plugin in _CNI_PLUGINS)):
            shutil.copy(prefix / tool, files.nodes / "tools")
        shutil.copy(Path(__file__).with_name("boot.sh"), files.nodes)
        for cluster in plan.clusters.values():
            for node in cluster.nodes:
                addresses = Addresses.of(cluster.number, len(self.machines))
                self._write_config(cluster.name, node, addresses)
                self.machines[node.name] = Machine(files, node, addresses)
            if cluster.nodes:
                self.dns[cluster.name] = self._dns(prefix, cluster.name, addresses.dns)
        for path in (files.nodes, *files.nodes.rglob("*")):
            path.chmod(0o755)  # the directory above keeps other users out
        namespaces.run(_DISKS, files.nodes)
        busybox = host.program("busybox")
        assert busybox
        self._registry = Registry(
            Blobs(files.state / "_images"), files.nodes / "registries", busybox
        )

    async def open(self, cleanup: AsyncExitStack) -> None:
        await self._registry.start(cleanup)
        for machine in self.machines.values():
            cleanup.push_async_callback(machine.power_off)

    async def preload(self, name: str) -> None:
        """Pull the known images onto a node, for pods whose pull policy is `Never`."""
        await self.machines[name].pull([*self._registry.images, BUSYBOX._replace(tag="1.37")])

    async def load(self, archive: Path) -> list[str]:
        found = await asyncio.to_thread(images.from_archive, archive, self._registry.blobs)
        before = dict(self._registry.images)
        self._registry.add(found)
        running = [name for name, machine in self.machines.items() if machine.pid]
        try:
            await together(self.machines[name].pull(found) for name in running)
        except SandboxError as error:
            # Or it would replace a good image, and fail every later boot of a node.
            self._registry.images = before
            await together(map(self.preload, running))
            raise SandboxError(f"{archive} is not loaded: {error}") from None
        return [str(name) for name in found]

    def _write_config(self, cluster: str, node: Node, addresses: Addresses) -> None:
        directory, state = self._files.nodes / "config" / node.name, self._files.state
        (directory / "cni").mkdir(parents=True)
        for name, content in config.node_files(addresses).items():
            (directory / name).write_bytes(content)
        shutil.copy(state / "kubelet-client-ca.crt", directory / "kubelet-clients.crt")
        shutil.copy(
            state / cluster / f"node-{node.name}.kubeconfig", directory / "kubelet.kubeconfig"
        )
        shutil.copy(state / cluster / "kube-proxy.kubeconfig", directory)

    def _dns(self, prefix: Path, cluster: str, address: str) -> Child:
        directory = (self._files.state / cluster).relative_to(self._files.root)
        corefile = config.corefile(address, directory / "admin.kubeconfig", cluster)
        pki.write_private(self._files.root / directory / "Corefile", corefile)
        command = [str(prefix / "bin/coredns"), f"-conf={directory}/Corefile"]
        return Child(f"{cluster}-dns", command, self._files.log(f"{cluster}-dns"))
