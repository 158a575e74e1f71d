"""Real nodes: kubelets and containerd in namespaces of the sandbox's own.

The supervisor moves into new user, mount and network namespaces, and so do all its children. That
network has no way out. Each node is a further set of namespaces, on a link to the supervisor's.
"""

from ipaddress import IPv4Network
from typing import NamedTuple

GATEWAY = "10.0.0.1"
"""Where nodes and pods reach the API servers, the links and the images."""
DNS_SERVERS = IPv4Network("10.0.2.0/24")
PODS = "10.1.0.0/16"


class Addresses(NamedTuple):
    node: str
    pods: str
    dns: str

    @classmethod
    def of(cls, cluster: int, node: int) -> "Addresses":
        """Return a node's addresses. Nodes are numbered across the whole sandbox."""
        own = f"10.0.1.{node + 1}", f"10.1.{node + 1}.0/24"
        return cls(*own, str(DNS_SERVERS[cluster + 1]))


def services(cluster: int) -> IPv4Network:
    return IPv4Network(f"10.{96 + cluster}.0.0/16")
