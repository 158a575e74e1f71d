"""The kinds that are served. Custom ones are pruned and defaulted by their real schemas."""

from dataclasses import dataclass, field
from functools import cached_property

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

    @cached_property
    def conformed(self):
        """A function from an object to what the schema makes of it."""
        return _conformer(self.schema) or (lambda obj: obj)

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


def _conformer(schema):
    """A function that drops nulls and unknown fields and adds defaults. None if it has no work."""
    if "items" in schema:
        each = _conformer(schema["items"])
        return each and (lambda value: list(map(each, value)) if isinstance(value, list) else value)
    if not (known := schema.get("properties")):
        return None
    inner = {name: _conformer(part) for name, part in known.items()}
    defaults = {name: part["default"] for name, part in known.items() if "default" in part}
    keeps_unknown = schema.get("x-kubernetes-preserve-unknown-fields")

    def conformed(value):
        if not isinstance(value, dict):
            return value
        result = {}
        for name, given in (defaults | value if defaults else value).items():
            if name not in inner:
                if keeps_unknown:
                    result[name] = given
            elif given is not None or (given := defaults.get(name)) is not None:
                result[name] = inner[name](given) if inner[name] else given
        return result

    return conformed
