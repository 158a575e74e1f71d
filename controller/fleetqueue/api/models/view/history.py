"""What the history has: attempts, and GPU-hours."""

from pydantic import Field

from fleetqueue.api.models import attempts as record
from fleetqueue.api.models.common import Model, Time
from fleetqueue.api.models.view.runs import JobReference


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
    """One admission of a job, from the history. It has the job's labels, and outlives it."""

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
