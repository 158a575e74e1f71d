"""The kinds that are served. Custom ones are pruned and defaulted by their real schemas."""

from dataclasses import dataclass, field

from fleetqueue.api import crds, resources
from fleetqueue.api.objects import Json, Resource

JOB = Resource("batch/v1", "Job", "jobs")
STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")
FLOW = Resource("example.com/v1", "Flow", "flows")
"""A kind whose controller is the test."""


@dataclass(frozen=True)
class Kind:
    resource: Resource
    namespaced: bool = True
    has_status: bool = False
    """Whether the status is a subresource."""
    has_generation: bool = False
    is_custom: bool = False
    schema: Json = field(default_factory=dict)

    @classmethod
    def defined_by(cls, crd):
        spec = crd["spec"]
        [version] = (version for version in spec["versions"] if version["storage"])
        names = spec["names"]
        return cls(
            Resource(f"{spec['group']}/{version['name']}", names["kind"], names["plural"]),
            namespaced=spec["scope"] == "Namespaced",
            has_status="status" in version.get("subresources", {}),
            has_generation=True,
            is_custom=True,
            schema=version["schema"]["openAPIV3Schema"],
        )


ALL = (
    Kind(JOB, has_status=True, has_generation=True),
    Kind(STATEFUL_SET, has_status=True, has_generation=True),
    Kind(FLOW, has_status=True, has_generation=True, is_custom=True),
    Kind(resources.POD, has_status=True),
    Kind(resources.NODE, namespaced=False, has_status=True),
    Kind(resources.NAMESPACE, namespaced=False, has_status=True),
    Kind(resources.PRIORITY_CLASS, namespaced=False),
    Kind(resources.RUNTIME_CLASS, namespaced=False),
    *map(Kind, (resources.CONFIG_MAP, resources.SECRET, resources.EVENT)),
    *map(Kind, (resources.LEASE, resources.LIMIT_RANGE, resources.SERVICE)),
    Kind(resources.PERSISTENT_VOLUME_CLAIM),
    Kind(resources.POD_TEMPLATE),
    Kind(resources.DEVICE_CLASS, namespaced=False),
    Kind(resources.RESOURCE_CLAIM_TEMPLATE),
    Kind(resources.RESOURCE_CLAIM),
    Kind(resources.RESOURCE_SLICE, namespaced=False),
    *map(Kind.defined_by, crds.definitions()),
)


def conformed(value, schema):
    """Without nulls and unknown fields, and with the schema's defaults."""
    if isinstance(value, list) and "items" in schema:
        return [conformed(item, schema["items"]) for item in value]
    known = schema.get("properties")
    if not (isinstance(value, dict) and known):
        return value
    keeps_unknown = schema.get("x-kubernetes-preserve-unknown-fields")
    result = {name: item for name, item in value.items() if keeps_unknown and name not in known}
    for name, inner in known.items():
        given = value.get(name)
        if given is not None or (given := inner.get("default")) is not None:
            result[name] = conformed(given, inner)
    return result
