"""One admission of a job, as a Run shows it in `status.attempts`."""

from typing import Literal

from pydantic import ConfigDict

from fleetqueue.api.models.common import Model, Time


class Part(Model):
    model_config = ConfigDict(populate_by_name=True)


class JobReference(Part):
    """A job of any kind."""

    kind: str
    """Its kind; Workload if its job is not known."""
    namespace: str
    """Its namespace."""
    name: str
    """Its name."""


class Drain(Part):
    """What was being drained."""

    kind: Literal["Node", "Cluster"]
    """A node, or a worker."""
    name: str
    """Its name."""


class Failure(Part):
    """The container whose failure came first, among those that ran together last."""

    pod: str
    """Its pod."""
    container: str | None = None
    """Its name. Absent if the pod failed as a whole."""
    node: str | None = None
    """The pod's node."""
    exit_code: int | None = None
    """What it exited with."""
    reason: str
    """The kubelet's reason, such as Error, OOMKilled or Evicted."""
    message: str | None = None
    """Why the pod failed, or the container's termination message, which counts as log text."""
    last_lines: list[str] | None = None
    """The end of its log. Log text needs the right runs/log, and no list of Runs has it."""


class ResourceUsage(Part):
    """One resource of one flavor. CPU is in cores, and memory in bytes."""

    flavor: str
    """The flavor that was charged."""
    resource: str
    """The resource."""
    amount: float
    """What was admitted, for all pods together."""
    held: float | None = None
    """While it runs, once some of its pods are done: the part of amount that the others hold."""
    seconds: float | None = None
    """Each pod's share times its own run time, summed. While it runs: until resizedAt."""


class Attempt(Part):
    """One admission of the job, until its pods had gone."""

    number: int
    """From 1. It never changes or repeats within a Workload."""
    cluster: str | None = None
    """The worker. Absent if it ran on this cluster."""
    copy_uid: str | None = None
    """The UID of its Workload's copy, under which a worker that runs fleetqueue keeps logs."""
    queue: str = ""
    """The LocalQueue that the job was in then."""
    cluster_queue: str
    """The ClusterQueue that admitted it."""
    flavors: list[str] | None = None
    """The flavors that were charged."""
    pods: int = 0
    """How many pods were admitted."""
    nodes: list[str] | None = None
    """The nodes of its pods; the first 16 by name."""
    admitted_at: Time
    """When it was admitted."""
    started_at: Time | None = None
    """When a kubelet started its first pod. Absent if none has."""
    resized_at: Time | None = None
    """While it runs: since when it has held what it does now, if that has changed."""
    ended_at: Time | None = None
    """When its last pod ended or, if none started, when it did. Absent until then."""
    reason: str | None = None
    """Why it ended, or is stopping: Succeeded, Failed, or a cause such as Preempted."""
    message: str | None = None
    """The same, for people."""
    preempted_by: JobReference | None = None
    """The job that it made room for."""
    drain: Drain | None = None
    """The drain that stopped it."""
    failure: Failure | None = None
    """Absent if it succeeded, or no container failed."""
    usage: list[ResourceUsage] | None = None
    """What it held, and what it used."""
    estimated: bool | None = None
    """True if nobody saw a pod end, as on a lost worker. Usage and endedAt are then estimates."""
    merged: int | None = None
    """How many attempts this entry stands for, up to its number. Their usage is summed."""
