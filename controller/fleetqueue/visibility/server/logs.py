"""`runs/NAME/log`: the log of one of a run's pods, from wherever it runs."""

from aiohttp import web

from fleetqueue.api import view
from fleetqueue.api.objects import Json, controller_of, dig, join_key, key_of, namespace_of
from fleetqueue.api.resources import POD
from fleetqueue.clusters.job_cache import MAX_ANCESTORS, JobCache
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError, Client, KubeError, Unreachable
from fleetqueue.visibility import pods, runs
from fleetqueue.visibility.server import query
from fleetqueue.visibility.server.replies import StatusError, not_found, pass_on
from fleetqueue.workload.model import Workload

MAX_NAMED = 10


async def answer(request: web.Request, local: LocalCluster, fleet: Workers) -> web.StreamResponse:
    name = request.match_info["name"]
    workload = local.workload(key := join_key(request.match_info["namespace"], name))
    if workload is None and local.jobs.has(key):
        raise StatusError(400, "The job has no pod yet", view.NO_LOG_YET)
    if workload is None:
        raise not_found(view.RUN, name)
    cluster = workload.winner or ""
    try:
        client, job = _locate(workload, cluster, local, fleet)
        own = await _pods_of(client, job, local.jobs)
        if not own:
            raise _no_pods(workload)
        pod = _choose(own, request.query.get("pod"), query.flag(request, "follow"))
        async with client.open(POD.path(key_of(pod)) + "/log", _options(request, pod)) as source:
            # A log is asked for by name alone, and the name may have passed to another job's pod.
            now = await client.get(POD, key_of(pod))
            if dig(now, "metadata", "uid") != pod["metadata"]["uid"]:
                raise _no_pods(workload)
            headers = {"Content-Type": "text/plain", view.CLUSTER_HEADER: cluster}
            headers[view.POD_HEADER] = pod["metadata"]["name"]
            headers[view.POD_COUNT_HEADER] = str(len(own))
            return await pass_on(request, source, headers)
    except KubeError as error:
        raise _explain(error, workload) from None


def _locate(
    workload: Workload, cluster: str, local: LocalCluster, fleet: Workers
) -> tuple[Client, Job]:
    key = workload.key
    job = runs.job_of(workload, local.jobs.of(key, workload, local.queue_config.current))
    if job is None:
        raise StatusError(400, "The run has no job of a kind that is queued here; use kubectl logs")
    if not job.delegated:
        return local.client, job
    if worker := fleet.by_name.get(cluster):
        # A cache that is behind will do, because the pods are read anew and checked by UID.
        client, remote = worker.client, worker.job(key)
        if (
            remote
            and remote.kind.resource == job.kind.resource
            and (job.group or key_of(remote.obj) == key_of(job.obj))
        ):
            return client, remote
        if not worker.is_current(key):
            raise Unreachable(f"its {job.kind.resource.plural} cannot be watched")
    raise _no_pods(workload)


async def _pods_of(client: Client, job: Job, jobs: JobCache) -> list[Json]:
    """List the job's pods by their owner's UID. Anyone can copy labels, so those only narrow."""
    selector = ",".join(f"{k}={v}" for k, v in job.kind.pod_labels(job.obj).items())
    path = POD.collection(namespace_of(job.obj))
    listed = await client.request("GET", path, {"labelSelector": selector})
    ours = {part["metadata"]["uid"]: True for part in job.parts}

    async def descends(obj: Json, depth: int = 0) -> bool:
        """True if the job owns the object, directly or through other jobs."""
        owner = dig(controller_of(obj), "uid")
        if owner not in ours and depth < MAX_ANCESTORS and (parent := jobs.parent_of(obj)):
            key = join_key(namespace_of(obj), parent[1]["name"])
            found = await client.get(parent[0].kind.resource, key)
            same = found is not None and found["metadata"]["uid"] == owner
            ours[owner] = bool(found and same and await descends(found, depth + 1))
        return ours.get(owner, False)

    pods = [item | {"kind": POD.kind} for item in listed["items"]]  # a list leaves that out
    return [p for p in pods if p["metadata"]["uid"] in ours or await descends(p)]


def _choose(own: list[Json], name: str | None, follows: bool) -> Json:
    by_name = {pod["metadata"]["name"]: pod for pod in own}
    if name and name not in by_name:
        named = ", ".join(sorted(by_name)[:MAX_NAMED]) + ", ..." * (len(own) > MAX_NAMED)
        raise StatusError(404, f'The run has no pod "{name}"; it has {named}')
    return by_name[name] if name else pods.default_pod(own, can_wait=follows)


def _options(request: web.Request, pod: Json) -> dict[str, str]:
    name, known = pod["metadata"]["name"], pods.containers(pod)
    options = {"container": request.query.get("container") or known[0]}
    if options["container"] not in known:
        missing = f'Pod "{name}" has no container "{options["container"]}"'
        raise StatusError(404, f"{missing}; it has {', '.join(known)}")
    if not dig(pod, "spec", "nodeName"):
        raise StatusError(400, f'Pod "{name}" is waiting for a node', view.NO_LOG_YET)
    options |= {flag: "true" for flag in ("follow", "timestamps") if query.flag(request, flag)}
    for spelling in ("tail", "tailLines"):
        if (lines := query.number(request, spelling)) is not None:
            options["tailLines"] = str(lines)
    if since := request.query.get("sinceTime"):
        options["sinceTime"] = since
    return options


def _no_pods(workload: Workload) -> StatusError:
    if workload.is_finished:
        return StatusError(
            410,
            "The job has finished and its pods are gone; follow the log while a job runs, "
            "or set fleetqueue.placement.keepFinishedFor on the manager",
        )
    return StatusError(400, "The job has no pod yet", view.NO_LOG_YET)


def _explain(error: KubeError, workload: Workload) -> StatusError:
    cluster = workload.winner
    where = f'Worker "{cluster}"' if cluster else "The cluster"
    match error:
        case ApiError(code=404):
            return _no_pods(workload)
        case ApiError(code=400) if "waiting to start" in str(error):
            return StatusError(400, str(error), view.NO_LOG_YET)
        case ApiError(code=400 | 422):
            return StatusError(400, str(error))
        case ApiError(code=401 | 403):
            needs = "the operator needs to list pods and get pods/log there"
            return StatusError(403, f"{where} refused the log; {needs}: {error}")
    return StatusError(503, f"{where} cannot give the log now: {error}")
