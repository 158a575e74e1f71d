"""A team's quota, and a waiting job's requests against it."""

from fleetqueue.api.models.common import Model, Time
from fleetqueue.api.view import Fit


class Reservation(Model):
    """The quota of one resource in one flavor."""

    flavor: str
    """The ResourceFlavor."""
    resource: str
    """The resource, such as nvidia.com/gpu."""
    nominal: str
    """The nominal quota."""
    reserved: str
    """What jobs hold, whether their pods run yet or not."""


class Quota(Reservation):
    """A ClusterQueue's quota of one resource in one flavor."""

    borrowed: str
    """The part of reserved that is beyond the nominal quota."""
    lent: str
    """The part of the nominal quota that other queues of the cohort hold."""
    available: str
    """What it could reserve now without preempting, borrowing included."""
    maximum: str
    """What it could reserve if nothing ran."""


class QueueUsageStatus(Model):
    """The figures of the whole ClusterQueue, which other namespaces may share."""

    cluster_queue: str
    """The ClusterQueue that the LocalQueue feeds."""
    cohort: str | None = None
    """The ClusterQueue's cohort."""
    active: bool
    """Whether jobs of this LocalQueue can be admitted."""
    reason: str | None = None
    """Why not."""
    pending: int | None = None
    """The number of jobs that wait."""
    admitted: int | None = None
    """The number of jobs that are admitted."""
    quotas: list[Quota]
    """Empty if the ClusterQueue takes no jobs from this namespace."""


class QueueUsage(Model):
    """The quota behind the LocalQueue of this name, for those who may not read ClusterQueues."""

    status: QueueUsageStatus


class RequestedQuota(Quota):
    """A job's request, beside the quota."""

    requested: str
    """For all its pods, or for the fewest that it can be admitted with."""
    missing: str
    """How much more than is available that is."""
    fit: Fit
    """When the quota could hold the request."""


class FlavorFit(Model):
    """What a job would take in one flavor."""

    name: str
    """The ResourceFlavor."""
    pod_sets: list[str] | None = None
    """The pod sets that the flavor suits."""
    mismatch: str | None = None
    """Why the other pod sets could not run on its nodes."""
    resources: list[RequestedQuota] | None = None
    """The sum for the pod sets that it suits."""


class HeldQuota(Model):
    """What a job holds of one resource in one flavor."""

    flavor: str
    """The ResourceFlavor."""
    resource: str
    """The resource."""
    amount: str
    """For all its pods."""


class OtherRun(Model):
    """A job that holds quota, or waits for it."""

    namespace: str
    """The Run's namespace."""
    name: str
    """The Run's name."""
    job: str
    """The job's name."""
    priority: int
    """Higher goes first."""
    since: Time
    """When it got its quota, or else when it was submitted."""
    requests: dict[str, str] | None = None
    """The total for all pods."""
    cluster_queue: str | None = None
    """The ClusterQueue in which it holds quota."""
    cluster: str | None = None
    """Its worker."""
    reserved: list[HeldQuota] | None = None
    """The quota that it holds."""


class OtherRuns(Model):
    """Some jobs. Only those that the asker may list are named."""

    total: int
    """How many there are."""
    hidden: int
    """How many of them are in namespaces where the asker may not list runs."""
    items: list[OtherRun]
    """The first ten of the others."""


class RunsAhead(OtherRuns):
    """Jobs that wait in the same ClusterQueue."""

    higher_priority: int
    """How many of them have a higher priority."""


class RunQuotaStatus(Model):
    """Either a reason, or the figures."""

    reason: str | None = None
    """Why there are no figures, as when the job is not waiting for quota."""
    cluster_queue: str | None = None
    """The ClusterQueue."""
    cohort: str | None = None
    """Its cohort."""
    queueing_strategy: str | None = None
    """Under StrictFIFO, no job passes one that is ahead of it."""
    fit: Fit | None = None
    """When the quota could hold the whole job. Nodes and the order of the queue count too."""
    flavors: list[FlavorFit] | None = None
    """In the ClusterQueue's order."""
    holders: OtherRuns | None = None
    """Those that hold what is missing, the largest first: the queue's jobs, and borrowers'."""
    ahead: RunsAhead | None = None
    """Those that are served before it, in order."""


class RunQuota(Model):
    """A waiting job's requests against its team's quota, at the moment of asking."""

    status: RunQuotaStatus
