"""Finds a job's kind. The operator's configuration may describe some that are not built in."""

from fleetqueue.api.objects import Json, Resource
from fleetqueue.cli.fleet.session import Failure, Session
from fleetqueue.integrations import registry, serving
from fleetqueue.kube.client import ApiError

BUILT_IN = [*(kind.resource for kind in registry.ALL), *(kind.resource for kind in serving.ALL)]


async def resource_of(session: Session, typed: Json) -> Resource:
    """`typed` is an object, or a reference to one."""
    wanted = Resource(str(typed["apiVersion"]), str(typed["kind"]), "")
    for known in BUILT_IN:
        if (known.api_version, known.kind) == (wanted.api_version, wanted.kind):
            return known
    try:
        served = (await session.client.request("GET", wanted.root))["resources"]
    except ApiError as error:
        if error.code != 404:
            raise
        served = []
    for each in served:
        if each["kind"] == wanted.kind and "/" not in each["name"]:
            return Resource(wanted.api_version, wanted.kind, each["name"])
    raise Failure(
        f'Context "{session.context}" has no kind {wanted.kind} in {wanted.api_version}; '
        "check the spelling, or install its CRD"
    )


def is_serving(typed: Json) -> bool:
    return any(kind.resource.describes(typed) for kind in serving.ALL)
