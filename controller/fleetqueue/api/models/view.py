"""The fleet view's kinds, for its OpenAPI document. The view builds its answers without them."""

from typing import Any, Literal

from pydantic import Field

from fleetqueue.api.models import attempts as record
from fleetqueue.api.models.common import Model, Time
from fleetqueue.api.view import Certainty, Fit, RunState


class JobReference(Model):
    """The job that a run is for."""

    api_version: str
    """The job's API group and version."""
    kind: str
    """The job's kind."""
    name: str
    """The job's name."""
    uid: str
    """The job's UID."""


class RunSpec(Model):
    """What the job asks for."""

    job: JobReference | None = None
    """The job. Absent for a Workload that has none."""
    queue: str | None = None
    """The LocalQueue."""
    cluster_queue: str | None = None
    """The ClusterQueue."""
    priority: int
    """Higher goes first."""
    pods: int
    """The number of pods."""
    requests: dict[str, str] | None = None
    """The total for all pods. It appears once the scheduler has looked at the job."""


class Step(Model):
    """One step of a job's latest attempt."""

    time: Time
    """When it happened."""
    event: str
    """Submitted, or the type of the Workload's condition that became true."""
    message: str | None = None
    """The condition's message."""


class Estimate(Model):
    """How sure the estimated start is, or why there is none."""

    certainty: Certainty
    """Reserved is a promise, barring higher priorities and faults. Likely is not."""
    cluster: str | None = None
    """The worker that would run it."""
    flavors: list[str] | None = None
    """The flavors that it would have there."""
    reason: str | None = None
    """Why the start is unknown, as one word."""
    message: str | None = None
    """Why the start is unknown, in words."""


class StartEstimateStatus(Model):
    """When a job starts and ends, if every job runs to its time limit."""

    estimated_start: Time | None = None
    """When it starts. Absent if that is unknown, or if it does not wait for quota."""
    estimated_end: Time | None = None
    """When its time limit and grace period are over. Absent if it has no limit."""
    estimate: Estimate | None = None
    """Only the first 1,000 jobs that wait for capacity alone have one."""


class StartEstimateSpec(Model):
    """What would be submitted."""

    job: dict[str, Any]
    """The whole job, as the API server answers a dry run."""


class StartEstimate(Model):
    """When a job would start if it were submitted now. Creating one stores nothing."""

    spec: StartEstimateSpec
    status: StartEstimateStatus | None = None
    """The answer."""


class RunStatus(StartEstimateStatus):
    """Where the job is, or why it is nowhere yet."""

    state: RunState
    """How far it has come."""
    cluster: str | None = None
    """The worker. Absent for a job that runs on this cluster."""
    flavors: list[str] | None = None
    """The flavors that it is charged."""
    worker_flavors: list[str] | None = None
    """The flavors that it has on its worker, if they differ."""
    unschedulable: bool | None = None
    """True if it can never fit, until the job, the quota or the nodes change."""
    position: int | None = None
    """Its place among the jobs that wait in the ClusterQueue, up to 1,000. 1 is next."""
    reason: str | None = None
    """Why it is in that state, or that its worker is lost."""
    timeline: list[Step]
    """The steps of the latest attempt."""
    attempts: list[record.Attempt] | None = None
    """Each time that it was admitted, the oldest first."""


class Run(Model):
    """A queued job as its submitter sees it, on whichever cluster it runs. It has its Workload's
    name and its job's labels."""

    spec: RunSpec
    status: RunStatus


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


class WorkerStatus(Model):
    """The worker's health, drain state and use."""

    health: Literal["Ready", "Inactive", "Unreachable", "Unknown"]
    """Inactive means that it can be reached, but has no active ClusterQueue."""
    since: Time | None = None
    """Since when it can or cannot be reached."""
    reason: str | None = None
    """Why it is not ready, out of service or only partly watched."""
    drain_state: Literal["Idle", "Waiting", "Draining", "DrainComplete"]
    """Waiting means that a drain waits for its turn."""
    drain_message: str | None = None
    """What the drain waits for."""
    runs: int
    """The number of unfinished runs that are placed on it."""
    capacity: list[Reservation] | None = None
    """Summed over its ClusterQueues. Absent while they cannot be read."""


class Worker(Model):
    """A worker cluster. It has the name and labels of its MultiKueueCluster."""

    status: WorkerStatus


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


class RunReference(Model):
    """The Run that the job had."""

    name: str
    """The name of its Workload."""
    uid: str
    """The UID of its Workload; of the first, if it has grown."""


class AdmittedGPUs(Model):
    """The GPUs of one kind that an attempt was admitted with."""

    flavor: str
    """The ResourceFlavor."""
    resource: str
    """The resource, such as nvidia.com/gpu."""
    count: float
    """For all pods together."""


class AttemptSpec(Model):
    """The job, and whose it was."""

    job: JobReference
    """The job, which may have been deleted since."""
    run: RunReference
    submitter: str
    """The user whom the API server named when the job was queued. Empty if that is not known."""
    submitted: Time
    """When the job was created."""
    queue: str
    """The LocalQueue."""
    cluster_queue: str
    """The ClusterQueue."""
    gpus: list[AdmittedGPUs]
    """By flavor and resource."""


class AttemptStatus(record.Attempt):
    """What became of it, as in a Run's status.attempts."""

    gpu_hours: float
    """Each pod's GPUs times its run time, summed. While it runs, an estimate up to now."""


class Attempt(Model):
    """One admission of a job, from the history. It outlives the job."""

    spec: AttemptSpec
    status: AttemptStatus


class GPUHours(Model):
    """What one group of jobs used in one period, from the history."""

    group: dict[str, str]
    """The value of each field that the parameter `by` names."""
    start: Time
    """The period's start."""
    end: Time
    """Its end."""
    gpu_hours: float
    """Each pod's GPUs times its run time within the period, summed."""
    preempted_gpu_hours: float = Field(alias="preemptedGPUHours")
    """The part of that in attempts that were preempted."""
