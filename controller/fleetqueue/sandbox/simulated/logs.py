"""The logs of simulated nodes, served to the API server as a kubelet serves them."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncIterator, Callable, Container
from contextlib import asynccontextmanager

from aiohttp import web

from fleetqueue.api.objects import Json, dig, join_key
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.sandbox.plan import HOST
from fleetqueue.sandbox.simulated import scripts, statuses
from fleetqueue.sandbox.simulated.memory import PodMemory, Run
from fleetqueue.webhooks.certificates import Authority

CHECK_SECONDS = 0.05

Lookup = Callable[[str], tuple[Json, PodMemory] | None]

_WAITING = {
    "ErrImagePull": "image can't be pulled",
    "ImagePullBackOff": "trying and failing to pull image",
}


@asynccontextmanager
async def serving(lookup: Lookup, stopped: Container[str]) -> AsyncIterator[int]:
    """Serve the logs, and yield the port."""

    async def handle(request: web.Request) -> web.StreamResponse:
        return await _stream(request, lookup, stopped)

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    # As with most real kubelets, the certificate is the node's own, and nobody checks it.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    Authority.generate("node").issue_into(tls, [HOST])
    try:
        await web.TCPSite(runner, HOST, 0, ssl_context=tls).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def refusal(pod: Json, container: str, *, previous: bool) -> str | None:
    """Why a kubelet would give no log."""
    named = f'container "{container}" in pod "{pod["metadata"]["name"]}"'
    status = statuses.of_container(pod, container)
    state = status.get("state", {"waiting": {"reason": "ContainerCreating"}})
    if previous:
        return None if status.get("lastState") else f"previous terminated {named} not found"
    if reason := dig(state, "waiting", "reason"):
        return f"{named} is waiting to start: {_WAITING.get(reason, reason)}"
    never_ran = dig(state, "terminated", "reason") == "ContainerStatusUnknown"
    return f"{named} is terminated" if never_ran else None


async def _stream(
    request: web.Request, lookup: Lookup, stopped: Container[str]
) -> web.StreamResponse:
    names, options = request.match_info, request.query
    container, previous = names["container"], "previous" in options
    if (found := lookup(join_key(names["namespace"], names["pod"]))) is None:
        unseen = {"metadata": {"name": names["pod"]}}  # the scheduler has only just bound it
        raise web.HTTPBadRequest(text=refusal(unseen, container, previous=previous))
    pod, memory = found
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    if pod["spec"]["nodeName"] not in stopped:
        if cause := refusal(pod, container, previous=previous):
            raise web.HTTPBadRequest(text=cause)
        await response.prepare(request)
    # A container that waits for its neighbours to start has printed only what comes at once.
    run = memory.runs.get(statuses.restarts(pod) - previous) or Run(memory.seen, memory.seen)
    since = parse_time(options["sinceTime"]) if "sinceTime" in options else 0
    lines = [line for line in scripts.log_of(pod, container, run.started) if line.time >= since]
    tail = int(options.get("tailLines", len(lines)))
    while pod["spec"]["nodeName"] not in stopped:
        ended = run.ended
        due = [line for line in lines if line.time <= min(ended, time.time())]
        del lines[: len(due)]
        for line in due[max(len(due) - tail, 0) :]:
            stamp = f"{format_time(line.time, micro=True)[:-1]}000Z " * ("timestamps" in options)
            await response.write(f"{stamp}{line.text}\n".encode())
        if math.isfinite(ended) or "follow" not in options:
            return response
        tail = len(lines)
        await asyncio.sleep(CHECK_SECONDS)
    if request.transport:
        request.transport.abort()  # a dead node has no answer, and no end for one that it began
    return response
