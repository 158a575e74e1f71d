"""Reads the runtime that holds a job's pod templates. Nothing is watched for this."""

from fleetqueue.integrations.interface import WithRuntime
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import Client


class RuntimeNotFound(LookupError):
    pass


async def recorded(client: Client, job: Job) -> Job:
    """Returns the job with its runtime as it is stored now. Most kinds have none."""
    if not isinstance(job.kind, WithRuntime):
        return job
    try:
        resource, key = job.kind.runtime_of(job.obj)
    except (TypeError, AttributeError, LookupError):
        # A mutating webhook sees a custom resource before its schema has been checked.
        raise RuntimeNotFound("spec.runtimeRef: must be a mapping with a name") from None
    if (runtime := await client.get(resource, key)) is None:
        raise RuntimeNotFound(
            f'spec.runtimeRef: {resource.kind} "{key}" does not exist, so the size of the job is '
            "unknown; create it here, and on the workers too"
        )
    return Job(job.kind, job.kind.with_runtime(job.obj, runtime))
