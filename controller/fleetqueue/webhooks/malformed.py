"""Names the field that makes a custom resource unreadable.

A mutating webhook is called before the API server checks the schema, so its refusal is the only
one that the user sees.
"""

from collections.abc import Iterator

from fleetqueue.api.objects import Json, Resource, dig
from fleetqueue.clusters import managed_by
from fleetqueue.kube.client import Client
from fleetqueue.webhooks import submission

_TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}


async def located(fault: str | None, obj: Json, resource: Resource, client: Client) -> str | None:
    """Returns any other fault as it is."""
    if fault != submission.malformed(obj["kind"]):
        return fault
    schema = dig(await managed_by.schema_of(client, resource), "properties", "spec") or {}
    return next(_faults(obj.get("spec"), schema, "spec"), fault)


def _faults(value: object, schema: Json, path: str) -> Iterator[str]:
    wanted = schema.get("type", "")
    if wanted in _TYPES and type(value) is not _TYPES[wanted]:
        yield f"{path}: must be of type {wanted}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _faults(item, schema.get("items") or {}, f"{path}[{index}]")
    elif isinstance(value, dict):
        for name in schema.get("required", ()):
            if value.get(name) is None:
                yield f"{path}.{name}: is required"
        for name, item in value.items():
            inner = dig(schema, "properties", name) or schema.get("additionalProperties")
            if item is not None and isinstance(inner, dict):
                yield from _faults(item, inner, f"{path}.{name}")
