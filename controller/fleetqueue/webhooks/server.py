"""The HTTPS server that hands admission reviews to Kopf."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from typing import Any

import kopf
import orjson
from aiohttp import web

from fleetqueue.api.objects import dig
from fleetqueue.webhooks import conversion, registration
from fleetqueue.webhooks.handlers import ROUTING_RESOURCE
from fleetqueue.webhooks.refusal import REASONS

# An update carries the old object and the new, each up to the API server's own 3 MiB.
MAX_BODY = 8 * 1024 * 1024


class WebhookServer:
    def __init__(self, listener: socket.socket, synced: asyncio.Event) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.answering = asyncio.Event()
        self.routes: list[web.RouteDef] = []
        """What else is served on this port."""
        self._listener = listener
        self._synced = synced

    async def __call__(self, review: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        async def handle(request: web.Request) -> web.Response:
            await self._synced.wait()
            body = _for_kopf(await request.read())
            answer: Any = await review(body, webhook=request.path.removeprefix("/"))
            if status := answer["response"].get("status"):
                # kubectl prints the reason, and client libraries test it.
                status["reason"] = REASONS.get(status["code"], "")
            return web.Response(body=orjson.dumps(answer), content_type="application/json")

        app = web.Application(client_max_size=MAX_BODY)
        # Kopf would allow a review that matches no handler, so other paths must be a 404.
        app.add_routes(web.post(f"/{name}", handle) for name in registration.WEBHOOKS)
        app.add_routes([conversion.ROUTE, *self.routes])
        # Without cancellation, a watch that sends nothing would outlive its client.
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
        await runner.setup()
        try:
            await web.SockSite(runner, self._listener, ssl_context=self.context).start()
            self.answering.set()
            yield {}
            await asyncio.Event().wait()
        finally:
            self.answering.clear()
            await runner.cleanup()


def _for_kopf(data: bytes) -> Any:
    try:
        body = orjson.loads(data)
    except orjson.JSONDecodeError:
        body = None
    if not isinstance(dig(body, "request", "object", "metadata"), dict):
        raise web.HTTPBadRequest(text="expected an AdmissionReview for a create or an update")
    request = body["request"]
    request["resource"] = {
        "group": ROUTING_RESOURCE.group,
        "version": ROUTING_RESOURCE.version,
        "resource": ROUTING_RESOURCE.plural,
    }
    # Kopf keeps a record for each UID until it sees the object deleted, which it never would.
    request["object"]["metadata"].pop("uid", None)
    # No handler reads these, and Kopf would copy and compare them to make its patch.
    request["object"]["metadata"].pop("managedFields", None)
    return body
