"""`runs/NAME/exec` and `runs/NAME/portforward`: a way into one of a run's pods, where it runs."""

from collections import Counter

from aiohttp import web

from fleetqueue.api import view
from fleetqueue.api.objects import Json, dig, is_deleting, join_key, key_of
from fleetqueue.api.resources import POD
from fleetqueue.clusters.job_pods import pods_of
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.integrations.job import Job
from fleetqueue.kube import websocket
from fleetqueue.kube.client import ApiError, Client, KubeError
from fleetqueue.visibility import pods
from fleetqueue.visibility.server import logs, query, tunnel
from fleetqueue.visibility.server.replies import StatusError, not_found, reply
from fleetqueue.workload.model import Workload

MAX_PER_NAMESPACE = 200
MAX_PORT = 65535
NOT_RUNNING = "NotRunning"


class Connections:
    def __init__(self, local: LocalCluster) -> None:
        self._local = local
        self._open: Counter[str] = Counter()

    async def answer(
        self, request: web.Request, subresource: str, fleet: Workers
    ) -> web.StreamResponse:
        namespace, name = request.match_info["namespace"], request.match_info["name"]
        workload = self._local.workload(key := join_key(namespace, name))
        if workload is None:
            raise _not_running(None) if self._local.jobs.has(key) else not_found(view.RUN, name)
        if self._open[namespace] >= MAX_PER_NAMESPACE:
            held = f'Namespace "{namespace}" has {MAX_PER_NAMESPACE} connections to pods open'
            raise StatusError(429, f"{held}; close some")
        self._open[namespace] += 1
        try:
            return await self._connect(request, subresource, workload, fleet)
        except KubeError as error:
            raise _explain(error, subresource, workload) from None
        finally:
            self._open -= Counter([namespace])

    async def _connect(
        self, request: web.Request, subresource: str, workload: Workload, fleet: Workers
    ) -> web.StreamResponse:
        only_checks = request.query.get("dryRun") == "All"
        protocols = [p for p in tunnel.offered(request) if p in (websocket.V5, websocket.V4)]
        if not only_checks and not (protocols and tunnel.is_upgrade(request)):
            raise StatusError(400, f"Open a WebSocket with {websocket.V5} or {websocket.V4}")
        cluster = workload.winner or ""
        try:
            client, job = logs.locate(workload, self._local, fleet)
        except StatusError:
            raise _not_running(workload) from None
        own = await pods_of(client, job, self._local.jobs)
        pod = _choose(request, own, workload, job)
        path = f"{POD.path(key_of(pod))}/{subresource}"
        params = _exec_options(request, pod) if subresource == view.EXEC else _ports(request)
        if only_checks:
            await _check_right(client, path)
            return reply({"apiVersion": "v1", "kind": "Status", "status": "Success"})
        async with websocket.connect(client, path, params, protocols) as socket:
            # A pod is asked for by name alone, and the name may have passed to another job's pod.
            if dig(await client.get(POD, key_of(pod)), "metadata", "uid") != pod["metadata"]["uid"]:
                raise _not_running(workload)
            headers = {view.CLUSTER_HEADER: cluster, view.POD_HEADER: pod["metadata"]["name"]}
            headers[view.POD_COUNT_HEADER] = str(len(own))
            return await tunnel.join(request, socket, headers)


def _choose(request: web.Request, own: list[Json], workload: Workload, job: Job) -> Json:
    name, rank = request.query.get("pod"), query.number(request, "rank")
    try:
        # Rank 0 even while it starts, so that the connections to one port all reach one pod.
        pod = pods.choose(own, workload, job, name, rank, can_wait=True) if own else None
    except LookupError as error:
        raise StatusError(400, str(error)) from None
    if pod is None:
        raise _not_running(workload)
    called = f'Pod "{pod["metadata"]["name"]}"'
    # The name of one that is being deleted could be another's before a command has started.
    if is_deleting(pod) or dig(pod, "status", "phase") in ("Succeeded", "Failed"):
        ended = StatusError(400, f"{called} has ended, or is being deleted", NOT_RUNNING)
        raise _not_running(workload) if workload.is_finished else ended
    if not dig(pod, "spec", "nodeName"):
        raise StatusError(400, f"{called} is waiting for a node", NOT_RUNNING)
    return pod


def _exec_options(request: web.Request, pod: Json) -> websocket.Params:
    name, known = pod["metadata"]["name"], pods.containers(pod)
    container = request.query.get("container") or known[0]
    if container not in known:
        missing = f'Pod "{name}" has no container "{container}"'
        raise StatusError(400, f"{missing}; it has {', '.join(known)}")
    kinds = "containerStatuses", "initContainerStatuses"
    states = {s["name"]: s.get("state") for kind in kinds for s in dig(pod, "status", kind) or ()}
    if dig(states, container, "running") is None:
        cause = dig(states, container, "waiting", "reason") or "see `fleetqueue why`"
        idle = f'Container "{container}" of pod "{name}" is not running'
        raise StatusError(400, f"{idle}: {cause}", NOT_RUNNING)
    if not (command := request.query.getall("command", ())):
        raise StatusError(400, "command: give it once for each word")
    streams = [s for s in ("stdin", "stdout", "stderr", "tty") if query.flag(request, s)]
    words = [("command", word) for word in command]
    return [("container", container), *words, *((stream, "true") for stream in streams)]


def _ports(request: web.Request) -> websocket.Params:
    if not 0 < (port := query.number(request, "ports") or 0) <= MAX_PORT:
        raise StatusError(400, f"ports: give one port from 1 to {MAX_PORT}")
    return [("ports", str(port))]


async def _check_right(client: Client, path: str) -> None:
    """A request that is no upgrade is authorised, and only then refused for that."""
    try:
        await client.request("GET", path)
    except ApiError as error:
        if error.code != 400:
            raise


def _not_running(workload: Workload | None) -> StatusError:
    if workload and workload.is_finished:
        return StatusError(410, "The job has finished; `fleetqueue logs` shows what it printed")
    return StatusError(400, "The job has no running pod; `fleetqueue why` says why", NOT_RUNNING)


def _explain(error: KubeError, subresource: str, workload: Workload) -> StatusError:
    worker = workload.winner
    where = f'Worker "{worker}"' if worker else "The cluster"
    if isinstance(error, ApiError) and error.code == 403:
        remedy = f"run `fleetqueue join {worker}` again" if worker else "upgrade the chart"
        if "cannot" not in str(error):  # RBAC's word; an admission policy has its own
            return StatusError(403, f"{where} refuses pods/{subresource}: {error}")
        return StatusError(
            403,
            f"{where} has not granted pods/{subresource} to the operator; "
            f"ask an administrator to {remedy}",
        )
    if isinstance(error, ApiError) and error.code == 400:
        return StatusError(400, f"{where} refused the connection: {error}")
    return StatusError(503, f"{where} cannot connect to the pod now: {error}")
