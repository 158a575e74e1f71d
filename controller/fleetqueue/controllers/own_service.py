"""Creates a job's own Service. The job gets its Workload only then, and so never runs without."""

from fleetqueue.api.actions import Warn
from fleetqueue.api.objects import Json, controller_of, dig, is_deleting, key_of
from fleetqueue.api.resources import SERVICE
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.integrations import own_service
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError

RETRY_SECONDS = 10.0


async def ensure(local: LocalCluster, job: Job) -> bool:
    """False if the job must wait for it. An Event then says why."""
    wanted = own_service.of(job.obj)
    if wanted is None or job.prebuilt_workload or job.outcome or is_deleting(job.obj):
        return True
    try:
        cause = await _create(local, wanted, job.uid)
    except ApiError as error:
        if error.code not in (403, 422):
            raise
        cause = str(error)
    if cause:
        message = f'It waits for Service "{wanted["metadata"]["name"]}": {cause}'
        await writer.warn(local, Warn(job.obj, "ServiceNotCreated", message))
    return not cause


async def _create(local: LocalCluster, wanted: Json, job_uid: str) -> str | None:
    if found := await local.client.get(SERVICE, key_of(wanted)):
        # That of a deleted namesake is about to be collected.
        is_its = dig(controller_of(found), "uid") in (None, job_uid) and not is_deleting(found)
        return None if is_its else "another job has it; delete that, or change the pods' subdomain"
    if not wanted["metadata"]["name"].startswith(own_service.PREFIX):
        return f'create it, or submit the job with a subdomain that starts "{own_service.PREFIX}"'
    await local.client.create(SERVICE, wanted)
    return None
