"""What a sandbox consists of, and where its files are."""

import random
import shutil
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fleetqueue.api.objects import Json
from fleetqueue.sandbox import SandboxError
from fleetqueue.sandbox.layout import MANAGER, Layout, NodeKind, Worker
from fleetqueue.sandbox.nodes import Node

HOST = "127.0.0.1"
NAMESPACE = "kueue-system"
# Below the ephemeral range, so that no outgoing connection takes the port of a stopped server.
PORTS = range(20000, 30000)

LinkMode = Literal["up", "cut", "stall", "fail", "lose", "idle"]
Component = Literal["apiserver", "controller-manager", "scheduler", "operator"]


class Cluster(BaseModel, frozen=True):
    name: str
    number: int
    api_port: int
    webhook_port: int
    http_port: int
    link_port: int | None
    """Where the manager reaches this cluster, if it is a worker."""
    labels: dict[str, str]
    """Of its MultiKueueCluster."""
    nodes: list[Node]
    queues: Path | None
    """Manifests that take the place of the default queues."""

    @property
    def server(self) -> str:
        return url(self.api_port)

    @property
    def operator_url(self) -> str:
        return f"http://{HOST}:{self.http_port}"


class Plan(BaseModel, frozen=True):
    tools: Path
    node_tools: Path | None
    """Only real nodes have any."""
    etcd_port: int
    etcd_peer_port: int
    clusters: dict[str, Cluster]
    config: Json
    extra_crds: list[Json]
    audit: bool
    bare: bool
    """Control planes and nodes alone: no CRDs, queues or operators."""

    @property
    def etcd_socket(self) -> str:
        """Cheaper than TLS, and as private as the working directory. etcd takes no path here."""
        return f"unix://etcd.sock:{self.etcd_port}"

    @property
    def workers(self) -> list[str]:
        return [name for name in self.clusters if name != MANAGER]

    @property
    def nodes(self) -> NodeKind:
        return "real" if self.node_tools else "simulated"

    @property
    def bind_address(self) -> str:
        """The address of what nodes must reach. Real nodes have a network to themselves."""
        return "0.0.0.0" if self.nodes == "real" else HOST


def make_plan(layout: Layout, nodes: NodeKind, **settings: object) -> Plan:
    ports, named = free_ports(), layout.nodes(nodes)
    clusters = {
        name: Cluster(
            name=name,
            number=number,
            api_port=next(ports),
            webhook_port=next(ports),
            http_port=next(ports),
            link_port=next(ports) if isinstance(spec, Worker) else None,
            labels=spec.labels if isinstance(spec, Worker) else {},
            nodes=[Node.of(*node) for node in named[name].items()],
            queues=spec.queues,
        )
        for number, (_, name, spec) in enumerate(layout.clusters())
    }
    etcd = {"etcd_port": next(ports), "etcd_peer_port": next(ports)}
    return Plan.model_validate({"clusters": clusters, **etcd, **settings})


def url(port: int) -> str:
    return f"https://{HOST}:{port}"


def free_ports() -> Iterator[int]:
    # In random order, so that two sandboxes starting at once are unlikely to collide.
    untried = iter(random.SystemRandom().sample(PORTS, len(PORTS)))

    def take() -> int:
        for port in untried:
            with suppress(OSError), socket.socket() as probe:
                probe.bind((HOST, port))
                return port
        raise SandboxError(f"no port from {PORTS[0]} to {PORTS[-1]} is free on {HOST}; close some")

    return iter(take, None)  # threads could not share a generator


@dataclass(frozen=True)
class Files:
    """A sandbox's directory. `state` lasts as long as the sandbox, `logs` until the next one."""

    root: Path

    @property
    def lock(self) -> Path:
        return self.root / "fleetqueue-sandbox.lock"

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def plan(self) -> Path:
        return self.state / "plan.json"

    @property
    def control(self) -> Path:
        return self.state / "control.sock"

    @property
    def nodes(self) -> Path:
        """What real nodes boot from. The underscore keeps it apart from the clusters' names."""
        return self.state / "_nodes"

    def log(self, process: str) -> Path:
        return self.logs / f"{process}.log"

    def audit(self, cluster: str) -> Path:
        return self.logs / f"{cluster}-audit.jsonl"

    def operator_config(self, cluster: str) -> Path:
        return self.state / cluster / "configuration.json"

    def manager_access(self, worker: str) -> Path:
        """The kubeconfig with which the manager reaches a worker."""
        return self.state / worker / "manager.kubeconfig"

    def remove_state(self) -> None:
        shutil.rmtree(self.state, ignore_errors=True)
        self.kubeconfig.unlink(missing_ok=True)
        for path in self.root.glob("etcd.sock:*"):
            path.unlink(missing_ok=True)
