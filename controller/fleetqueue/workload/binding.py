"""The flavors that a copy must get on its worker, because the manager has charged them."""

from typing import NamedTuple

import orjson
from pydantic import TypeAdapter, ValidationError

from fleetqueue.api import names
from fleetqueue.api.objects import dig
from fleetqueue.workload.model import AnyWorkload


class Bound(NamedTuple):
    pod_set: str
    resource: str
    flavor: str


Binding = tuple[Bound, ...]
_STORED = TypeAdapter(dict[str, dict[str, str]])


def annotation(binding: Binding) -> dict[str, str]:
    flavors: dict[str, dict[str, str]] = {}
    for pod_set, resource, flavor in binding:
        flavors.setdefault(pod_set, {})[resource] = flavor
    return {names.FLAVORS_ANNOTATION: orjson.dumps(flavors).decode()} if flavors else {}


def of(workload: AnyWorkload) -> Binding:
    if not (text := workload.annotations.get(names.FLAVORS_ANNOTATION)):
        return ()
    try:
        stored = _STORED.validate_json(text)
    except ValidationError:
        return ()  # no manager wrote it
    return tuple(Bound(name, *each) for name, flavors in stored.items() for each in flavors.items())


def violation(copy: AnyWorkload, binding: Binding) -> str | None:
    """A worker that runs Kueue does not read the annotation, so its choice is checked."""
    given = {each["name"]: each for each in dig(copy.admission, "podSetAssignments") or ()}
    for pod_set, resource, flavor in binding:
        if (other := dig(given, pod_set, "flavors", resource)) not in (None, flavor):
            return (
                f"it gave the job flavor {other} in place of {flavor}; "
                "give its flavors node labels that tell them apart"
            )
    return None
