"""Answers in the form that Kubernetes clients expect."""

from http import HTTPStatus

import aiohttp
import orjson
from aiohttp import web

from fleetqueue.api.objects import Json, Resource

JSON = "application/json"


class StatusError(Exception):
    """An error that is answered as a Kubernetes Status. The message gives the remedy."""

    def __init__(self, code: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status: Json = {
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": code,
            "reason": reason or HTTPStatus(code).phrase.replace(" ", ""),
            "message": message,
        }

    def response(self) -> web.Response:
        response = reply(self.status, self.status["code"])
        if response.status == HTTPStatus.UNAUTHORIZED:
            response.force_close()  # it may have been opened before we asked for certificates
        return response


def not_found(resource: Resource, name: str) -> StatusError:
    return StatusError(404, f'{resource.plural}.{resource.group} "{name}" not found')


def reply(body: Json, code: int = 200, media: str = JSON) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=code, headers={"Content-Type": media})


async def pass_on(
    request: web.Request, source: aiohttp.ClientResponse, headers: dict[str, str]
) -> web.StreamResponse:
    """Copy a body as it arrives. If the source breaks off, so does the copy."""
    response = web.StreamResponse(status=source.status, headers=headers)
    await response.prepare(request)
    try:
        async for chunk in source.content.iter_any():
            await response.write(chunk)
    except (aiohttp.ClientError, OSError):
        hang_up(request)
    return response


def hang_up(request: web.Request) -> None:
    if request.transport:
        request.transport.abort()
