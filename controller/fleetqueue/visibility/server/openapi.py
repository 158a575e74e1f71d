"""The view's OpenAPI document, from which `kubectl explain` takes its text."""

import hashlib
import re
from functools import cache

import orjson

from fleetqueue.api import crds
from fleetqueue.api.models.view import KINDS
from fleetqueue.api.objects import Json
from fleetqueue.api.view import RUN, START_ESTIMATE
from fleetqueue.visibility.server.endpoints import ENDPOINTS, Endpoint

INDEX = "/openapi/v3"
DOCUMENT = f"{INDEX}{RUN.root}"
_ENVELOPE = {
    "apiVersion": {"type": "string", "description": "The API group and version."},
    "kind": {"type": "string", "description": "The kind of the object."},
    "metadata": {
        "type": "object",
        "description": "Standard object metadata.",
        "x-kubernetes-preserve-unknown-fields": True,
    },
}


def index() -> Json:
    # Clients keep a document for as long as its hash stays the same.
    digest = hashlib.sha256(orjson.dumps(document())).hexdigest().upper()
    return {"paths": {RUN.root[1:]: {"serverRelativeURL": f"{DOCUMENT}?hash={digest}"}}}


@cache
def document() -> Json:
    own = [endpoint for endpoint in ENDPOINTS if endpoint.resource.group == RUN.group]
    return {
        "openapi": "3.0.0",
        "info": {"title": "The fleet view", "version": RUN.version},
        "paths": {path: _operations(endpoint, path) for endpoint in own for path in endpoint.paths},
        "components": {"schemas": {_name(kind): _schema(kind) for kind in map(_kind, own)}},
    }


def _kind(endpoint: Endpoint) -> str:
    """As in Kubernetes, a stream such as a log has the kind of the object that it belongs to."""
    return endpoint.answers_with if endpoint.answers_with in KINDS else endpoint.resource.kind


def _name(kind: str) -> str:
    return ".".join((*reversed(RUN.group.split(".")), RUN.version, kind))


def _typed(kind: str) -> Json:
    return {"group": RUN.group, "version": RUN.version, "kind": kind}


def _schema(kind: str) -> Json:
    schema = crds.schema_of(KINDS[kind])
    schema["properties"] = _ENVELOPE | schema["properties"]
    return schema | {"x-kubernetes-group-version-kind": [_typed(kind)]}


def _operations(endpoint: Endpoint, path: str) -> Json:
    kind, variables = _kind(endpoint), re.findall("{(.*?)}", path)
    schema: Json = {"$ref": f"#/components/schemas/{_name(kind)}"}
    action = "get" if "name" in variables else "list"
    if endpoint.resource == START_ESTIMATE:
        action = "post"
    if action == "list":
        schema = {"type": "object", "properties": {"items": {"type": "array", "items": schema}}}
    is_stream = endpoint.subresource and kind == endpoint.resource.kind
    content = {"*/*": {}} if is_stream else {"application/json": {"schema": schema}}
    return {
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in variables
        ],
        "post" if action == "post" else "get": {
            "responses": {"200": {"description": "OK", "content": content}},
            "x-kubernetes-action": action,
            "x-kubernetes-group-version-kind": _typed(kind),
        },
    }
