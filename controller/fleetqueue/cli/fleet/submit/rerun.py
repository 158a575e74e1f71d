"""`rerun`: a stored job as a new one."""

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, join_key
from fleetqueue.api.view import RunState
from fleetqueue.cli.fleet import kinds
from fleetqueue.cli.fleet.session import Failure, Session, split_job
from fleetqueue.cli.fleet.submit import manifests
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.job import Job
from fleetqueue.workload import predecessors

_LONGEST_STEM = 50  # an Indexed Job's pods add their index to its name, within 63 characters


async def copy_of(session: Session, job: str) -> tuple[Job, list[str]]:
    """The new job, and the predecessors that the old one was still waiting for."""
    stored = manifests.as_job(await _at_rest(session, job), job)
    if stored.prebuilt_workload:
        raise Failure(f'"{job}" has a prebuilt Workload, which runs once; make both anew')
    workload = await manifests.workload_of(session, stored)
    copy = manifests.as_written(stored, workload)
    metadata, annotations = copy.obj["metadata"], dict(annotations_of(copy.obj))
    first = annotations.setdefault(names.RERUN_ANNOTATION, metadata.pop("name"))
    # Those that it saw succeed may be gone by now. One that has finished saw them all.
    awaited = predecessors.awaited(workload.annotations if workload else annotations)
    annotations.pop(names.AFTER_ANNOTATION, None)
    metadata |= {
        "generateName": f"{first[:_LONGEST_STEM].rstrip('-.')}-",
        "annotations": annotations,
    }
    return copy, [] if stored.outcome else awaited


async def _at_rest(session: Session, job: str) -> Json:
    kind, name = split_job(job)
    if (run := await session.find(job)) is None:
        # Its Workload may have been deleted after it finished.
        key = join_key(session.namespace, name)
        obj = await session.client.get(BatchJob.resource, key) if kind in ("", "job") else None
        if obj and BatchJob().outcome(obj):
            return obj
        raise session.no_such(job)
    owner, state = run["spec"].get("job"), run["status"]["state"]
    if owner is None or owner["kind"] == "Pod" or kinds.is_serving(owner):
        raise Failure(f'"{job}" is not a kind of job that can be copied; submit its file again')
    if state not in (RunState.SUCCEEDED, RunState.FAILED, RunState.HELD):
        raise Failure(f'"{job}" is {state}, and would run twice; wait for its end, or hold it')
    resource = await kinds.resource_of(session, owner)
    obj = await session.client.get(resource, join_key(session.namespace, owner["name"]))
    if obj is None:
        raise Failure(f'"{job}" has been deleted; submit it again')
    return obj
