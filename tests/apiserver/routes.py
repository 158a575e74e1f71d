"""The API server's paths and verbs, and where it calls admission webhooks."""

import re
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

import jsonpatch
import orjson

from fleetqueue.api.objects import Resource, join_key
from fleetqueue.api.resources import POD
from tests.apiserver import reads
from tests.apiserver.errors import Refused
from tests.apiserver.kinds import JOB

_PATH = re.compile(
    r"/(?:api|apis(?=/[^/]+/v))/((?:[^/]+/)??v[^/]+)(?:/namespaces/([^/]+))?"
    r"/([^/]+)(?:/([^/]+))?(/[^/]+)?"
)


class Target(NamedTuple):
    resource: Resource
    namespace: str
    name: str
    subresource: str

    @property
    def key(self):
        return join_key(self.namespace, self.name)


async def _admit_all(resource, obj):
    return obj


class Routes:
    def __init__(self, server):
        self.server = server
        self.admit = _admit_all
        """The webhooks for a create. They return the object to store, or raise Refused."""
        self.target = cache(self._target)

    async def serve(self, request, author=""):
        """The HTTP status and the answer."""
        try:
            target, admitted = self.target(request.path), None
            if request.method == "POST" and not target.name:
                body = self.server.decoded(target.resource, orjson.loads(request.data))
                admitted = await self.admit(target.resource, body)
        except Refused as error:
            return error.code, error.status
        return self.answer(request, author, admitted)

    def answer(self, request, author="", admitted=None):
        """Likewise, for a request that waits for no webhook, or whose body has passed them."""
        self.server.storage.author = author
        try:
            body = admitted or (request.data and orjson.loads(request.data))
            answer = self._answer(request, self.target(request.path), body)
            return 201 if request.method == "POST" else 200, answer
        except Refused as error:
            return error.code, error.status
        finally:
            self.server.storage.author = ""

    def watch(self, request):
        target = self.target(request.path)
        return self.server.watch(target.resource, _selector(target, request), request.params)

    def _answer(self, request, target, body):
        server, params, dry_run = self.server, request.params, "dryRun" in request.params
        resource, subresource = target.resource, target.subresource
        match request.method, request.content_type:
            case "GET", _ if target.name:
                return server.stored(resource, target.key)
            case "GET", _:
                return reads.page(server.storage, resource, _selector(target, request), params)
            case "POST", _ if subresource == "/eviction":
                self._delete(target, body.get("deleteOptions", {}))
                return _SUCCESS
            case "POST", _ if not target.name:
                return server.create(resource, body, dry_run=dry_run)
            case "PUT", _:
                return server.update(resource, body, subresource, dry_run=dry_run)
            case "DELETE", _:
                return self._delete(target, body or {})
            case "PATCH", "application/apply-patch+yaml":
                return server.apply(resource, body, params["fieldManager"], subresource)
            case "PATCH", "application/json-patch+json":
                patched = jsonpatch.apply_patch(server.stored(resource, target.key), body)
                return server.update(resource, patched, subresource, dry_run=dry_run)
        raise NotImplementedError(request)

    def _delete(self, target, options):
        resource = target.resource
        last = self.server.stored(resource, target.key)
        stays = self.server.delete(
            resource,
            target.key,
            options.get("propagationPolicy", "Orphan" if resource == JOB else "Background"),
            options.get("preconditions"),
            options.get("gracePeriodSeconds"),
        )
        return stays or (last if resource == POD else _SUCCESS)

    def _target(self, path):
        found = _PATH.fullmatch(path)
        version, namespace, plural, name, subresource = found.groups("") if found else [""] * 5
        for resource in self.server.kinds:
            if (resource.api_version, resource.plural) == (version, plural):
                return Target(resource, unquote(namespace), unquote(name), subresource)
        raise Refused(404, "the server could not find the requested resource")


_SUCCESS = {"kind": "Status", "status": "Success"}


def _selector(target, request):
    labels, fields = (request.params.get(f"{kind}Selector", "") for kind in ("label", "field"))
    return reads.selector(target.namespace, labels, fields)
