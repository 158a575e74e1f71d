"""A cluster's GPUs, by flavor and by node."""

from fleetqueue.api.models.common import Model


class IdleGPUs(Model):
    """Free GPUs that have one cause."""

    reason: str
    """The cause, as one word."""
    message: str
    """The cause, in words."""
    gpus: int
    """How many are idle for it."""


class _GPUCounts(Model):
    flavor: str
    """The ResourceFlavor. Empty for nodes that no flavor selects."""
    resource: str
    """The resource, such as nvidia.com/gpu."""
    total: int | None = None
    """The GPUs that the nodes have."""
    reserved: int
    """Those that queued jobs hold."""
    running: int | None = None
    """Those of queued jobs whose pods have started."""
    other: int | None = None
    """Those of pods that are in no queue."""
    free: int | None = None
    """Those that no pod holds."""
    idle: list[IdleGPUs] | None = None
    """The free GPUs, by cause."""


class FlavorGPUs(_GPUCounts):
    """The GPUs of one flavor."""

    quota: int
    """The nominal quota of the cluster's queues and cohorts."""
    nodes: int | None = None
    """The number of nodes."""


class NodeGPUs(_GPUCounts):
    """The GPUs of one node."""

    name: str
    """The node's name."""


class GPUUsageStatus(Model):
    """The GPUs, by flavor and by node."""

    flavors: list[FlavorGPUs]
    """By flavor."""
    nodes: list[NodeGPUs] | None = None
    """By node. The parameter omitNodes=true leaves these out."""
    reason: str | None = None
    """Why the nodes are unknown. Flavors then have only quota and reserved."""


class GPUUsage(Model):
    """The GPUs of a worker, or of this-cluster. Its creationTimestamp is when they were read."""

    status: GPUUsageStatus
