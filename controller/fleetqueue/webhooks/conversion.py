"""The conversion webhook. It needs no cache, because filling one may need it."""

import orjson
from aiohttp import web

from fleetqueue.api import crds
from fleetqueue.api.config import Address
from fleetqueue.api.objects import clone, dig, join_key
from fleetqueue.api.resources import CRD, SERVICE
from fleetqueue.api.versions import conversion
from fleetqueue.kube.client import Client

CALLERS = [(CRD, crds.name_of(resource)) for resource in conversion.CONVERTED]
# A whole list comes in one review, and the API server sets no limit to that.
MAX_BODY = 64 * 1024 * 1024


async def _convert(request: web.Request) -> web.Response:
    try:
        review = orjson.loads(await request.clone(client_max_size=MAX_BODY).read())
        asked = review.pop("request")
        objects = [conversion.convert(obj, asked["desiredAPIVersion"]) for obj in asked["objects"]]
        answer = {"uid": asked["uid"], "result": {"status": "Success"}, "convertedObjects": objects}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise web.HTTPBadRequest(text="expected a ConversionReview of Kueue's kinds") from None
    body = orjson.dumps(review | {"response": answer})
    return web.Response(body=body, content_type="application/json")


ROUTE = web.post(conversion.PATH, _convert)


async def register(client: Client, namespace: str, address: Address) -> None:
    """Registers an operator that runs outside the cluster. It is reached through a Service, as in
    `crds/`, because applying `crds/` again would fail over a URL."""
    host = "localhost" if address.host == "::1" else address.host
    alias = {"type": "ExternalName", "externalName": host}
    await client.apply(SERVICE, SERVICE.new(join_key(namespace, crds.SERVICE), spec=alias))
    for resource, name in CALLERS:
        stored = await client.get(resource, name) or {}
        wanted = clone(stored)
        service = dig(wanted, "spec", "conversion", "webhook", "clientConfig", "service") or {}
        if service.get("name") == crds.SERVICE:
            service.update(namespace=namespace, port=address.port)
        if wanted != stored:
            await client.update(resource, wanted)
