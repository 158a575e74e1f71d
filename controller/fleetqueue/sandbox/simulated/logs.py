"""The logs of simulated nodes, served to the API server as a kubelet serves them."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager

from aiohttp import web

from fleetqueue.api.objects import Json, dig, join_key
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.kube.client import private_file
from fleetqueue.sandbox import pki
from fleetqueue.sandbox.plan import HOST
from fleetqueue.sandbox.simulated import pods

CHECK_SECONDS = 0.05

Lookup = Callable[[str], tuple[Json, float] | None]
"""A pod, and when it started."""


@asynccontextmanager
async def serving(lookup: Lookup) -> AsyncIterator[int]:
    """Yields the port."""

    async def handle(request: web.Request) -> web.StreamResponse:
        return await _stream(request, lookup)

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    # As with most real kubelets, the certificate is the node's own, and nobody checks it.
    identity = pki.Authority("node").issue("node", serves=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with ExitStack() as files:
        tls.load_cert_chain(str(private_file(files, identity.certificate + identity.key)))
    try:
        await web.TCPSite(runner, HOST, 0, ssl_context=tls).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


async def _stream(request: web.Request, lookup: Lookup) -> web.StreamResponse:
    key = join_key(request.match_info["namespace"], request.match_info["pod"])
    name, options = request.match_info["container"], request.query
    if (found := lookup(key)) is None:
        raise web.HTTPBadRequest(text=f'container "{name}" is waiting to start')
    pod, started = found
    since = parse_time(options["sinceTime"]) if "sinceTime" in options else 0
    lines = [line for line in pods.log_of(pod, name, started) if line.time >= since]
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    await response.prepare(request)
    tail = int(options.get("tailLines", len(lines)))
    while True:
        until = _printed_until(pod, lookup(key))
        due = [line for line in lines if line.time <= min(until, time.time())]
        del lines[: len(due)]
        for line in due[max(len(due) - tail, 0) :]:
            stamp = f"{format_time(line.time, micro=True)[:-1]}000Z " * ("timestamps" in options)
            await response.write(f"{stamp}{line.text}\n".encode())
        if math.isfinite(until) or "follow" not in options:
            return response
        tail = len(lines)
        await asyncio.sleep(CHECK_SECONDS)


def _printed_until(pod: Json, found: tuple[Json, float] | None) -> float:
    """Infinite while the pod runs."""
    if found is None or found[0]["metadata"]["uid"] != pod["metadata"]["uid"]:
        return time.time()
    statuses = dig(found[0], "status", "containerStatuses") or [{}]
    ended = dig(statuses[0], "state", "terminated", "finishedAt")
    return parse_time(ended) + 1 if ended else math.inf  # the timestamp is rounded down
