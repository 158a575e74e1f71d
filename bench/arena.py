"""The API servers of a sandbox, and the contenders that take turns on them."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import psutil

from e2e.mixed import stock
from e2e.providers import SandboxProvider
from e2e.support.cluster import Cluster
from e2e.support.team import Team, state
from e2e.support.waiting import eventually
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, SECRET
from fleetqueue.clusters import kubeconfig
from fleetqueue.sandbox import pki
from fleetqueue.sandbox.plan import NAMESPACE

# Neither side elects a leader, so a restart measures start-up and not the length of a Lease.
# As in the chart, there is no history.
OUR_CONFIG = {"leaderElection": {"leaderElect": False}, "fleetqueue": {"history": {"database": ""}}}
# The concurrency is that of Kueue's own manifests. Their limit of 300 QPS is lifted.
KUEUE_CONFIG = {
    "clientConnection": {"qps": -1},
    "controller": {
        "groupKindConcurrency": {
            "Job.batch": 5,
            "Workload.kueue.x-k8s.io": 10,
            "LocalQueue.kueue.x-k8s.io": 5,
            "ClusterQueue.kueue.x-k8s.io": 5,
        }
    },
}
AMPLE_GPUS = 100_000


class Arena:
    def __init__(self, provider: SandboxProvider, directory: Path) -> None:
        self.provider, self.directory = provider, directory
        self.names = [provider.manager, *provider.workers]
        self.manager, *self.workers = (Cluster(provider, name) for name in self.names)

    def process(self, name: str) -> psutil.Process:
        return psutil.Process(self.provider.sandbox.status().processes[name])

    def servers(self) -> list[psutil.Process]:
        return [self.process(n) for n in ("etcd", *(f"{c}-apiserver" for c in self.names))]

    def team(self, quota: int = AMPLE_GPUS) -> Team:
        """A new namespace whose queue is active everywhere."""
        team = Team(self.manager, self.workers)
        team.fleet(*[AMPLE_GPUS] * len(self.workers), quota=quota)
        eventually(lambda: self.connected() == len(self.workers), timeout=120)
        eventually(lambda: all(map(team.is_active, (self.manager, *self.workers))))
        return team

    def connected(self) -> int:
        states = map(state, self.manager.list(MULTIKUEUE_CLUSTER))
        return sum(bool(each and each.holds) for each in states)

    def direct_access(self, worker: str) -> str:
        """The manager's kubeconfig for a worker, without the sandbox's fault proxy between."""
        sandbox = self.provider.sandbox
        linked = pki.read_endpoint(sandbox.files.manager_access(worker), worker)
        direct = replace(linked, server=sandbox.endpoint(worker).server)
        return kubeconfig.render({worker: direct}).decode()


@contextmanager
def arena(workers: int) -> Iterator[Arena]:
    """Only etcd, the API servers and the operators run: no pod is made, and nothing collected."""
    with (
        tempfile.TemporaryDirectory(prefix="fleetqueue-bench-") as directory,
        SandboxProvider(Path(directory) / "fleet", workers, OUR_CONFIG, []) as provider,
    ):
        result = Arena(provider, Path(directory))
        for name in result.names:
            provider.sandbox.stop(name, "controller-manager", signal.SIGKILL)
        for name in provider.workers:
            provider.sandbox.stop(name, "scheduler", signal.SIGKILL)
            access = {"stringData": {"kubeconfig": result.direct_access(name)}}
            result.manager.patch(SECRET, f"{NAMESPACE}/{name}-kubeconfig", access)
        yield result


class Contender(Protocol):
    def process(self, cluster: str) -> psutil.Process: ...

    def kill(self, cluster: str) -> None: ...

    def start(self, cluster: str) -> None: ...


class Fleetqueue(NamedTuple):
    arena: Arena

    def process(self, cluster: str) -> psutil.Process:
        return self.arena.process(f"{cluster}-operator")

    def kill(self, cluster: str) -> None:
        self.arena.provider.stop_operator(cluster, signal.SIGKILL)

    def start(self, cluster: str) -> None:
        self.arena.provider.start_operator(cluster)


class Kueue(NamedTuple):
    operators: dict[str, stock.Kueue]

    def process(self, cluster: str) -> psutil.Process:
        return psutil.Process(self.operators[cluster].process.pid)

    def kill(self, cluster: str) -> None:
        self.operators[cluster].stop()

    def start(self, cluster: str) -> None:
        self.operators[cluster].start()


@contextmanager
def kueue(arena: Arena, binary: Path, manifests: Path) -> Iterator[Kueue]:
    """It takes every cluster for good, with its own schemas and webhooks."""
    with ExitStack() as stack:
        operators = {}
        for name in reversed(arena.names):  # the manager last, so that it connects at once
            home = arena.directory / name
            running = stock.running(arena.provider, name, binary, manifests, home, KUEUE_CONFIG)
            operators[name] = stack.enter_context(running)
        yield Kueue(operators)


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))
