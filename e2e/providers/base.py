"""What a source of clusters offers to tests."""

import signal
from enum import Enum, auto
from pathlib import Path
from typing import Protocol, Self

from fleetqueue.kube.client import Endpoint
from fleetqueue.sandbox.plan import LinkMode


class Capability(Enum):
    SIGNAL_PROCESS = auto()
    """signal_operator, stop_operator and start_operator work."""
    CUT_LINK = auto()
    """set_link and linked_endpoint work."""
    AUDIT_LOG = auto()
    """audit works."""
    SIMULATED_NODES = auto()
    """Nodes are the sandbox's: tests may add some, and pods run nothing."""
    LOCAL_FILES = auto()
    """Operators see the files that tests write."""


class Provider(Protocol):
    """A context manager. Inside it, the fleet of examples/fleet/ is running."""

    capabilities: frozenset[Capability]
    manager: str
    workers: list[str]
    """Cluster names are also the names of the contexts and of the MultiKueueClusters."""
    kubeconfig: Path
    kubectl: Path

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    def endpoint(self, cluster: str) -> Endpoint:
        """The administrator's access, which set_link does not interrupt."""

    def worker_kubeconfig(self, worker: str) -> str:
        """What the manager's Secret for this worker holds."""

    def set_link(self, worker: str, mode: LinkMode) -> None:
        """Break or mend the manager's way to a worker. sandbox/link.py describes the modes."""

    def linked_endpoint(self, worker: str) -> Endpoint:
        """Access from this machine that set_link does interrupt."""

    def signal_operator(self, cluster: str, signum: int) -> None: ...

    def stop_operator(self, cluster: str, signum: int = signal.SIGTERM) -> None:
        """Returns when it has exited, at once if it had already."""

    def start_operator(self, cluster: str, config: dict | None = None) -> None:
        """Returns when /readyz is 200. Without `config` it gets the provider's own."""

    def operator_log(self, cluster: str) -> str:
        """Everything it has printed, across restarts."""

    def operator_url(self, cluster: str) -> str:
        """Where /healthz, /readyz and /metrics are."""

    def audit(self, cluster: str) -> list[dict]:
        """Audit events of the completed requests that any operator sent to this cluster."""
