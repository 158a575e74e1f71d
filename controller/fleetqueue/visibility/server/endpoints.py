"""What is served. Routes, discovery, access reviews and APIServices all derive from this table."""

from typing import NamedTuple

from aiohttp import web

from fleetqueue.api.objects import Json, Resource
from fleetqueue.api.view import (
    CONNECTIONS,
    GPU_HOURS,
    GPU_USAGE,
    HISTORY,
    QUEUE_USAGE,
    RUN,
    RUN_QUOTA,
    START_ESTIMATE,
    WORKER,
)
from fleetqueue.visibility.server import pending, query


class Endpoint(NamedTuple):
    resource: Resource
    namespaced: bool
    subresource: str = ""
    answers_with: str = ""

    @property
    def paths(self) -> list[str]:
        root, plural = self.resource.root, self.resource.plural
        scoped = (
            f"{root}/namespaces/{{namespace}}/{plural}" if self.namespaced else f"{root}/{plural}"
        )
        if self.resource == START_ESTIMATE:
            return [scoped]
        if self.subresource:
            return [f"{scoped}/{{name}}/{self.subresource}"]
        return sorted({f"{root}/{plural}", scoped, f"{scoped}/{{name}}"})

    def attributes(self, request: web.Request) -> Json:
        name = request.match_info.get("name")
        verb = "get" if name else "watch" if query.flag(request, "watch") else "list"
        return {
            # An upgrade is a GET, which a role that reads everything would be allowed.
            "verb": "create"
            if self.subresource in CONNECTIONS or request.method == "POST"
            else verb,
            "group": self.resource.group,
            "version": self.resource.version,
            "resource": self.resource.plural,
            "subresource": self.subresource,
            "namespace": request.match_info.get("namespace", ""),
            "name": name or query.sole_name(request),
        }


AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
ENDPOINTS = (
    Endpoint(RUN, True),
    Endpoint(RUN, True, "log", RUN.kind),
    Endpoint(RUN, True, "quota", RUN_QUOTA),
    Endpoint(QUEUE_USAGE, True),
    Endpoint(START_ESTIMATE, True),
    Endpoint(HISTORY, True),
    Endpoint(HISTORY, True, "log", HISTORY.kind),
    Endpoint(GPU_HOURS, True),
    Endpoint(WORKER, False),
    *(Endpoint(RUN, True, name, RUN.kind) for name in CONNECTIONS),
    Endpoint(GPU_USAGE, False),
    *(
        Endpoint(
            Resource(f"{pending.GROUP}/{version}", kind, f"{kind.lower()}s"),
            kind == "LocalQueue",
            "pendingworkloads",
            pending.SUMMARY,
        )
        for version in pending.VERSIONS
        for kind in ("ClusterQueue", "LocalQueue")
    ),
)
API_VERSIONS = list(dict.fromkeys(endpoint.resource.api_version for endpoint in ENDPOINTS))


def discovery(api_version: str) -> Json:
    entries = []
    for resource, own in _by_resource(api_version).items():
        shared = {"namespaced": own[0].namespaced, "singularName": ""}
        entry = {"name": resource.plural, "singularName": resource.kind.lower()}
        entries.append(shared | entry | {"kind": resource.kind, "verbs": _verbs(own)})
        entries += [
            shared | {"name": f"{resource.plural}/{name}", "kind": kind, "verbs": ["get"]}
            for _, _, name, kind in own
            if name
        ]
    typed = {"apiVersion": "v1", "kind": "APIResourceList"}
    return {**typed, "groupVersion": api_version, "resources": entries}


def aggregated_discovery() -> Json:
    """Build discovery for all versions at once, which the API server asks for first."""
    groups: dict[str, list[Json]] = {}
    for api_version in API_VERSIONS:
        group, version = api_version.split("/")
        resources = [_aggregated(*entry) for entry in _by_resource(api_version).items()]
        groups.setdefault(group, []).append({"version": version, "resources": resources})
    return {
        "apiVersion": "apidiscovery.k8s.io/v2",
        "kind": "APIGroupDiscoveryList",
        "items": [{"metadata": {"name": name}, "versions": each} for name, each in groups.items()],
    }


def _aggregated(resource: Resource, own: list[Endpoint]) -> Json:
    typed = {"group": resource.group, "version": resource.version}
    return {
        "resource": resource.plural,
        "singularResource": resource.kind.lower(),
        "responseKind": typed | {"kind": resource.kind},
        "scope": "Namespaced" if own[0].namespaced else "Cluster",
        "verbs": _verbs(own),
        "subresources": [
            {"subresource": name, "responseKind": typed | {"kind": kind}, "verbs": ["get"]}
            for _, _, name, kind in own
            if name
        ],
    }


def _by_resource(api_version: str) -> dict[Resource, list[Endpoint]]:
    found: dict[Resource, list[Endpoint]] = {}
    for endpoint in ENDPOINTS:
        if endpoint.resource.api_version == api_version:
            found.setdefault(endpoint.resource, []).append(endpoint)
    return found


def _verbs(own: list[Endpoint]) -> list[str]:
    if own[0].resource == START_ESTIMATE:
        return ["create"]
    if own[0].resource == GPU_HOURS:
        return ["list"]
    if own[0].resource in (GPU_USAGE, QUEUE_USAGE, HISTORY):
        return ["get", "list"]
    return [] if all(endpoint.subresource for endpoint in own) else ["get", "list", "watch"]
