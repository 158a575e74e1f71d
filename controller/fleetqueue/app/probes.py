"""/healthz, /readyz and /metrics."""

import asyncio
import socket
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, Gauge, Metric, generate_latest
from prometheus_client.registry import Collector

from fleetqueue.controllers.metrics.gpus import PAUSE

TASKS = Gauge("fleetqueue_tasks", "Concurrent tasks in this process")


class _Collected(list[Metric], Collector):
    def collect(self) -> list[Metric]:
        return self


async def _metrics(_: web.Request) -> web.Response:
    """A thousand queues take seconds, and webhooks and the Lease share the event loop."""
    families = _Collected()
    for family in REGISTRY.collect():
        if family is not PAUSE:
            families.append(family)
        await asyncio.sleep(0)
    # Not OpenMetrics, in which Kueue's gauge and counter of finished Workloads have one name.
    body = await asyncio.to_thread(generate_latest, families)
    response = web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
    response.enable_compression()
    return response


async def serve(listener: socket.socket, not_ready: Callable[[], str | None]) -> None:
    """`not_ready` says what is missing, if anything."""

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        cause = not_ready()
        return web.Response(text=f"{cause or 'ok'}\n", status=503 if cause else 200)

    loop = asyncio.get_running_loop()
    TASKS.set_function(lambda: len(asyncio.all_tasks(loop)))
    app = web.Application()
    app.router.add_get("/healthz", healthy)
    app.router.add_get("/readyz", ready)
    app.router.add_get("/metrics", _metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
