"""The page's server. Any site that the user visits can send it requests, and must get nothing."""

import os
import socket
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from fleetqueue.dashboard import channel
from fleetqueue.dashboard.cache import FleetCache

HOST = "127.0.0.1"
STATIC = Path(__file__).parent / "static"
_ESTABLISHED = "01"
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # With trusted types required and none defined, no string can be turned into markup.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class PortTaken(Exception):
    pass


async def serve(cache: FleetCache, port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise PortTaken(f"cannot listen on {port}: {os.strerror(error.errno or 0)}") from None
    app = web.Application(middlewares=[_own_pages_only])
    app.on_response_prepare.append(_harden)
    for path in STATIC.iterdir():
        route = "/" if path.name == "index.html" else f"/{path.name}"
        app.router.add_get(route, partial(_file, path.read_bytes(), _TYPES.get(path.suffix)))
    app.router.add_get("/channel", partial(channel.serve, cache), allow_head=False)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        announce(f"http://{HOST}:{listener.getsockname()[1]}/")
        await cache.run()
    finally:
        await runner.cleanup()


@web.middleware
async def _own_pages_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    # The port may differ from ours behind an SSH tunnel. Only the name tells of DNS rebinding.
    host = request.headers.get("Host", "")
    name, _, port = host.partition(":")
    own_host = name in (HOST, "localhost") and (port or "80").isdecimal()
    own_origin = request.headers.get("Origin", f"http://{host}") == f"http://{host}"
    own_site = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    if not (own_host and own_origin and (own_site or request.path == "/")):
        raise web.HTTPForbidden(text="Open the dashboard at the address that the command printed\n")
    # Scripts and styles hold no data, and reading the table of sockets is slow on a busy machine.
    if Path(request.path).suffix not in _TYPES and not _is_from_this_user(request):
        raise web.HTTPForbidden(
            text="This dashboard is another user's; run `fleetqueue dashboard`\n"
        )
    return await handler(request)


def _is_from_this_user(request: web.Request) -> bool:
    """The page shows what this user's credentials may see. Only Linux names a socket's owner."""
    if sys.platform != "linux" or request.transport is None:
        return sys.platform != "linux"
    ports = [request.transport.get_extra_info(end)[1] for end in ("peername", "sockname")]
    tables = [*Path("/proc/net").glob("tcp*")]
    sockets = (line.split() for table in tables for line in table.read_text().splitlines()[1:])
    owners = {
        int(uid)
        for _, client, server, state, _, _, _, uid, *_ in sockets
        if state == _ESTABLISHED and [int(end[-4:], 16) for end in (client, server)] == ports
    }
    return bool(owners) and owners <= {0, os.getuid()}


async def _harden(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _file(content: bytes, media: str | None, _: web.Request) -> web.Response:
    return web.Response(body=content, content_type=media, charset="utf-8")
