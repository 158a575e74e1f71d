"""How soon a lost worker is noticed, and how soon a fenced job then runs elsewhere."""

import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from e2e.providers import SandboxProvider
from e2e.support import manifests
from e2e.support.cluster import Cluster
from e2e.support.placement import run_on
from e2e.support.team import Team, state
from e2e.support.waiting import eventually
from fleetqueue.admin.access import CLUSTER_ROLE_BINDING
from fleetqueue.api.names import ON_WORKER_LOST_ANNOTATION
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, SECRET
from fleetqueue.sandbox.plan import NAMESPACE

CONFIG = {"multiKueue": {"workerLostTimeout": "20s"}}
GRACE_SECONDS = 5


@contextmanager
def silent_link(provider: SandboxProvider, worker: Cluster) -> Iterator[None]:
    provider.set_link(worker.name, "stall")
    yield
    provider.set_link(worker.name, "up")


@contextmanager
def hung_server(provider: SandboxProvider, worker: Cluster) -> Iterator[None]:
    provider.sandbox.send_signal(worker.name, "apiserver", signal.SIGSTOP)
    yield
    provider.sandbox.send_signal(worker.name, "apiserver", signal.SIGCONT)


@contextmanager
def revoked_rights(_: SandboxProvider, worker: Cluster) -> Iterator[None]:
    name = "fleetqueue-manager"
    subjects = worker.get(CLUSTER_ROLE_BINDING, name)["subjects"]
    worker.patch(CLUSTER_ROLE_BINDING, name, {"subjects": None})
    yield
    worker.patch(CLUSTER_ROLE_BINDING, name, {"subjects": subjects})


@contextmanager
def deleted_secret(provider: SandboxProvider, worker: Cluster) -> Iterator[None]:
    manager, name = Cluster(provider, provider.manager), f"{worker.name}-kubeconfig"
    manager.delete(SECRET, f"{NAMESPACE}/{name}")
    yield
    text = provider.worker_kubeconfig(worker.name)
    manager.create(SECRET, manifests.kubeconfig_secret(name, text))


def seconds_until(condition: Callable[[], object]) -> float:
    start = time.monotonic()
    eventually(condition, timeout=120)
    return time.monotonic() - start


def measure(provider: SandboxProvider) -> Iterator[tuple[str, float]]:
    manager, east, west = (Cluster(provider, n) for n in (provider.manager, *provider.workers))

    def is_active() -> bool:
        return state(manager.get(MULTIKUEUE_CLUSTER, east.name)).holds

    team = Team(manager, [east, west])
    team.fleet(8, 8)
    fence = {ON_WORKER_LOST_ANNOTATION: "Fence"}
    # It takes all of its grace to stop.
    slow = {"stops_in": GRACE_SECONDS, "pod": {"terminationGracePeriodSeconds": GRACE_SECONDS}}
    job = run_on(team, east, "fenced", annotations=fence, **slow)
    with silent_link(provider, east):
        stopped = seconds_until(lambda: not job.running_pods(east) or job.running_pods(west))
        if job.running_pods(east):
            raise SystemExit("the fenced job ran on two workers at once")
        yield "A fenced job has stopped", stopped
        yield "It runs on another worker", stopped + seconds_until(lambda: job.running_pods(west))

    # The hung server comes last: the worker's own operator loses its Lease, and exits.
    for fault in (silent_link, revoked_rights, deleted_secret, hung_server):
        eventually(is_active)
        with fault(provider, east):
            seconds = seconds_until(lambda: not is_active())
        yield f"Inactive, {fault.__name__.replace('_', ' ')}", seconds


def main() -> None:
    with (
        tempfile.TemporaryDirectory(prefix="fleetqueue-bench-") as directory,
        SandboxProvider(Path(directory), 2, CONFIG, []) as provider,
    ):
        for name, seconds in measure(provider):
            print(f"{name:32}{seconds:5.1f} s after the fault")


if __name__ == "__main__":
    main()
