"""/healthz, /readyz and /metrics."""

import asyncio
import socket
from collections.abc import Callable

from aiohttp import web
from prometheus_client import Gauge
from prometheus_client.aiohttp import make_aiohttp_handler

TASKS = Gauge("fleetqueue_tasks", "Concurrent tasks in this process")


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
    app.router.add_get("/metrics", make_aiohttp_handler())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
