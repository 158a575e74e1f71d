"""Runs, and the estimates of their start."""

from typing import Any

from fleetqueue.api.models import attempts as record
from fleetqueue.api.models.common import Model, Time
from fleetqueue.api.view import Certainty, RunState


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
