"""Where tests get their clusters from."""

from e2e.providers.base import Capability, Provider
from e2e.providers.kind import KindProvider
from e2e.providers.real import RealNodesProvider
from e2e.providers.sandbox import SandboxProvider

__all__ = ["Capability", "KindProvider", "Provider", "RealNodesProvider", "SandboxProvider"]
