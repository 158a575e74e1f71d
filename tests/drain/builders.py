"""Members and pools for the tests of draining."""

from fleetqueue.api.models.drain import DrainPoolSpec
from fleetqueue.api.resources import NODE
from fleetqueue.drain import pools
from fleetqueue.drain.members import Member


def a_node(name, request=None, labels=None, uid=None, **spec):
    metadata = {"uid": uid or name, "resourceVersion": "1", "labels": labels or {}}
    metadata["annotations"] = {"fleetqueue.io/drain": request} if request else {}
    return NODE.new(name, metadata=metadata, spec=spec)


def a_member(name, request="DrainRequired", state=None, version=1, **fields):
    return Member(name, name, version, request=request, state=state, **fields)


def a_pool(label=None, **spec):
    selector = {"selector": {"matchLabels": {label: "yes"}}} if label else {}
    return DrainPoolSpec.model_validate({"members": "Nodes", **selector, **spec})


def pooled(members, **specs):
    return pools.partition("Nodes", specs, list(members))
