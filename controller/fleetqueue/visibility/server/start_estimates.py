"""`startestimates`: when a job would start if it were submitted now. Nothing is stored."""

import asyncio
import uuid

import orjson
from aiohttp import web

from fleetqueue.api.objects import Json, annotations_of, split_key
from fleetqueue.api.times import format_time
from fleetqueue.api.view import RUN, START_ESTIMATE
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations.job import Job
from fleetqueue.scheduler import registry, summary
from fleetqueue.scheduler.backfill.forecast import MAX_JOBS
from fleetqueue.visibility import estimates, quota
from fleetqueue.visibility.server.forecasts import Forecasts
from fleetqueue.visibility.server.quotas import Allows
from fleetqueue.visibility.server.replies import StatusError, reply
from fleetqueue.workload import from_job, predecessors
from fleetqueue.workload.info import WorkloadInfo

ANSWER_SECONDS = 20
# Of the jobs that were submitted in one second, the one of the highest version is the last.
_LAST_VERSION = str(2**62)
_NOT_FORECAST = "NotForecast"


async def answer(
    request: web.Request, local: LocalCluster, forecasts: Forecasts, allows: Allows
) -> web.Response:
    try:
        job = orjson.loads(await request.read())["spec"]["job"]
    except (ValueError, LookupError, TypeError):
        raise StatusError(400, "Send a StartEstimate in JSON, with a job in spec.job") from None
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            status = await of_job(job, request.match_info["namespace"], local, forecasts, allows)
    except TimeoutError:
        raise StatusError(503, "The scheduler is too busy to forecast; try again") from None
    typed = {"apiVersion": START_ESTIMATE.api_version, "kind": START_ESTIMATE.kind}
    return reply({**typed, "metadata": {}, "status": status})


async def of_job(
    obj: Json, namespace: str, local: LocalCluster, forecasts: Forecasts, allows: Allows
) -> Json:
    try:
        info = _as_if_submitted(obj, namespace, local)
    except from_job.UnknownPriorityClass as error:
        info = str(error)
    except (AttributeError, LookupError, TypeError, ValueError):
        remedy = "send what the API server answers to a dry run"
        raise StatusError(400, f"spec.job is not a valid job; {remedy}") from None
    if isinstance(info, str):
        return estimates.unknown(_NOT_FORECAST, info)
    if (estimate := (await forecasts.make(info)).estimates.get(info.key)) is None:
        return estimates.unknown(_NOT_FORECAST, f"{MAX_JOBS:,} or more jobs would be ahead of it")
    theirs = split_key(estimate.waits_for)[0]
    listing = {"verb": "list", "group": RUN.group, "resource": RUN.plural, "namespace": theirs}
    may_know = bool(estimate.waits_for) and await allows(listing)
    return estimates.describe(
        estimate, lambda key: forecasts.job_name(theirs, key) if may_know else None
    )


def _as_if_submitted(obj: Json, namespace: str, local: LocalCluster) -> WorkloadInfo | str:
    """Its Workload, or why no forecast would include that."""
    now, config = format_time(local.clock.now()), local.queue_config.current
    stored = {"namespace": namespace, "uid": str(uuid.uuid4()), "creationTimestamp": now}
    obj = obj | {"metadata": obj["metadata"] | stored | {"resourceVersion": _LAST_VERSION}}
    kinds = (entry.kind for entry in local.jobs.entries if entry.kind.resource.describes(obj))
    if (kind := next(kinds, None)) is None or (job := Job.of(kind, obj)).group:
        return "Its Workload depends on objects that exist only once it is submitted"
    if predecessors.awaited(annotations_of(obj)):
        return "It is queued only once the jobs that it waits for have succeeded"
    made = from_job.new_workload(job, local.priorities, (), registry.ANNOTATIONS).stored
    made["metadata"] |= stored
    info = summary.summarize(made, local.configuration)
    if cause := quota.why_unknown(info.local_queue, config):
        return cause
    state = config.local_queue_state(info.local_queue)
    return info if state.holds else state.message
