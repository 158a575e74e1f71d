"""`runs/NAME/log`: the log of one of a run's pods, from wherever it runs or is kept."""

from functools import partial

from aiohttp import web

from fleetqueue.api import view
from fleetqueue.api.objects import Json, dig, join_key, key_of
from fleetqueue.api.resources import POD
from fleetqueue.clusters.job_pods import pods_of
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError, Client, KubeError, Unreachable
from fleetqueue.lifecycle.attempts import reading
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.visibility import pods, runs
from fleetqueue.visibility.server import kept_logs, query
from fleetqueue.visibility.server.replies import StatusError, not_found, pass_on, reply
from fleetqueue.workload import attempts
from fleetqueue.workload.model import Workload


async def answer(request: web.Request, local: LocalCluster, fleet: Workers) -> web.StreamResponse:
    name = request.match_info["name"]
    workload = local.workload(key := join_key(request.match_info["namespace"], name))
    if workload is None and local.jobs.has(key):
        raise StatusError(400, "The job has no pod yet", view.NO_LOG_YET)
    if workload is None:
        raise not_found(view.RUN, name)
    attempt, is_last = _attempt(request, workload)
    # One who follows a job that is queued again waits for its next attempt.
    waits = query.flag(request, "follow") and "attempt" not in request.query
    has_ended = "endedAt" in attempt and (workload.is_finished or not waits)
    # A worker may have stopped the job and started it again, while the manager was away.
    copy = fleet.view(workload.winner, key).copy if workload.winner else None
    has_kept = has_ended or bool(copy and attempt and len(attempts.stored(copy)) > 1)
    find = partial(kept_logs.find, local, fleet, workload.namespace, workload.origin_uid, attempt)
    if query.flag(request, "list"):
        live = await _live_list(workload, local, fleet, has_ended) if is_last else []
        kept = await find() if has_kept else None
        if not (live or (kept and kept.logs)):
            raise kept.absence if kept and has_ended else _no_pods(workload)
        return _listed(live, kept.logs if kept else [], attempt, workload)
    trouble = None
    if is_last:
        try:
            return await _live(request, workload, attempt, local, fleet)
        except StatusError as error:
            is_deleted = attempt and error.status["code"] == 404 and not waits
            if not (has_ended or ((has_kept or is_deleted) and request.query.get("pod"))):
                raise
            is_gone = has_ended and (error.status["code"] == 410 or _is_early(error))
            trouble = None if is_gone else error
    kept = await find()
    if not any(
        has_ended or not is_last or log["pod"] == request.query.get("pod") for log in kept.logs
    ):
        raise trouble or kept.absence
    return kept_logs.answer(request, kept.logs, attempt)


def _attempt(request: web.Request, workload: Workload) -> tuple[Json, bool]:
    """The one that is asked for, and whether it is the last. Empty if there has been none."""
    listed, number = attempts.stored(workload), query.number(request, "attempt")
    last = listed[-1] if listed else {}
    if number in (None, last.get("number")):
        return last, True
    if found := next((each for each in listed if each["number"] == number), None):
        return found, False
    had = f"{listed[0]['number']} to {last['number']}" if len(listed) > 1 else len(listed) or "none"
    raise StatusError(404, f"The run has no attempt {number}; it has {had}")


async def _live(
    request: web.Request, workload: Workload, attempt: Json, local: LocalCluster, fleet: Workers
) -> web.StreamResponse:
    try:
        client, job = locate(workload, local, fleet)
        own = await pods_of(client, job, local.jobs)
        failure = attempt.get("failure", {}) if "endedAt" in attempt else {}
        pod = _choose(request, own, workload, job, failure)
        options = _options(request, pod, failure)
        async with client.open(POD.path(key_of(pod)) + "/log", options) as source:
            # A log is asked for by name alone, and the name may have passed to another job's pod.
            now = await client.get(POD, key_of(pod))
            if dig(now, "metadata", "uid") != pod["metadata"]["uid"]:
                raise _no_pods(workload)
            headers = {"Content-Type": "text/plain", view.CLUSTER_HEADER: workload.winner or ""}
            headers[view.POD_HEADER] = pod["metadata"]["name"]
            headers[view.POD_COUNT_HEADER] = str(len(own))
            return await pass_on(request, source, headers)
    except KubeError as error:
        raise _explain(error, workload) from None


async def _live_list(
    workload: Workload, local: LocalCluster, fleet: Workers, has_ended: bool
) -> list[Json]:
    try:
        client, job = locate(workload, local, fleet)
        return await pods_of(client, job, local.jobs)
    except (StatusError, KubeError) as error:
        if has_ended:
            return []
        raise _explain(error, workload) if isinstance(error, KubeError) else error from None


def _listed(live: list[Json], kept: list[Json], attempt: Json, workload: Workload) -> web.Response:
    """The pods whose logs can be read, by rank."""
    found: dict[str, Json] = {}
    for log in kept:
        entry = found.setdefault(log["pod"], {"rank": log.get("rank"), "containers": []})
        entry["containers"].append(log["container"])
    names = {pod["metadata"]["name"]: pods.containers(pod) for pod in live}
    for run in reading.by_rank(workload, [*map(PodRun.of, live)]):
        found[run.name] = {"rank": run.rank(workload), "containers": names[run.name]}
    items = [
        {"name": name, "attempt": attempt.get("number", 0)} | each for name, each in found.items()
    ]
    return reply({"items": sorted(items, key=lambda item: item["rank"] or 0)})


def locate(workload: Workload, local: LocalCluster, fleet: Workers) -> tuple[Client, Job]:
    key = workload.key
    job = runs.job_of(workload, local.jobs.of(key, workload, local.queue_config.current))
    if job is None:
        raise StatusError(400, "The run has no job of a kind that is queued here; use kubectl logs")
    if not job.delegated:
        return local.client, job
    if worker := fleet.by_name.get(workload.winner or ""):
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


def _choose(
    request: web.Request, own: list[Json], workload: Workload, job: Job, failure: Json
) -> Json:
    """By default the pod that failed, if the attempt has ended."""
    name, rank = request.query.get("pod"), query.number(request, "rank")
    if not name and rank is None and any(p["metadata"]["name"] == failure.get("pod") for p in own):
        name = failure["pod"]
    follows = query.flag(request, "follow")
    try:
        pod = pods.choose(own, workload, job, name, rank, can_wait=follows) if own else None
    except LookupError as error:
        raise StatusError(404, str(error)) from None
    if pod is None:
        raise _no_pods(workload)
    return pod


def _options(request: web.Request, pod: Json, failure: Json) -> dict[str, str]:
    name, known = pod["metadata"]["name"], pods.containers(pod)
    failed = failure.get("container") if failure.get("pod") == name else None
    options = {"container": request.query.get("container") or failed or known[0]}
    if options["container"] not in known:
        missing = f'Pod "{name}" has no container "{options["container"]}"'
        raise StatusError(404, f"{missing}; it has {', '.join(known)}")
    if not dig(pod, "spec", "nodeName"):
        raise StatusError(400, f'Pod "{name}" is waiting for a node', view.NO_LOG_YET)
    options |= {flag: "true" for flag in ("follow", "timestamps") if query.flag(request, flag)}
    if (lines := query.tail_lines(request)) is not None:
        options["tailLines"] = str(lines)
    if since := request.query.get("sinceTime"):
        options["sinceTime"] = since
    return options


def _is_early(error: StatusError) -> bool:
    return bool(error.status["reason"] == view.NO_LOG_YET)


def _no_pods(workload: Workload) -> StatusError:
    if workload.is_finished:
        return StatusError(410, "The job has finished and its pods are gone")
    earlier = [each["number"] for each in attempts.stored(workload) if "endedAt" in each]
    hint = f" (attempt {earlier[-1]} has ended, and can be asked for)" if earlier else ""
    return StatusError(400, f"The job has no pod yet{hint}", view.NO_LOG_YET)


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
