"""The devices that DRA drivers publish, as a resource of their nodes.

Each DeviceClass that has quota is a resource of its own, under Kubernetes' name for that. A class
is counted only where its number of devices is certain, since too few would keep a job waiting.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fleetqueue.api.config import queueing
from fleetqueue.api.objects import Json, dig, join_key, namespace_of
from fleetqueue.nodes.model import Resources
from fleetqueue.workload.claims import ClaimTemplate, DeviceClass

PREFIX = "deviceclass.resource.kubernetes.io/"
NO_NODE = "*"
"""Stands for the node of a slice whose devices several nodes can reach."""

DeviceId = tuple[str, str]
"""Its driver and pool, and its name."""

_TEXT = r"""["']([^"'\\]*)["']"""
_DRIVER = re.compile(rf"device\.driver\s*==\s*{_TEXT}")
_ATTRIBUTE = re.compile(rf"device\.attributes\[{_TEXT}\](?:\.(\w+)|\[{_TEXT}\])\s*==\s*{_TEXT}")


class Device(NamedTuple):
    name: str
    texts: Mapping[str, str]
    """Its string attributes by their full names, and its driver under the empty name."""
    is_whole: bool
    """False if it can be shared, or is one of several ways to divide the same hardware."""


class Slice(NamedTuple):
    node: str
    pool: str
    generation: int
    devices: tuple[Device, ...]

    @classmethod
    def of(cls, obj: Json) -> "Slice":
        spec = obj["spec"]
        driver, pool = spec["driver"], spec["pool"]
        devices = tuple(_device(each, driver) for each in spec.get("devices") or ())
        node = spec.get("nodeName") or NO_NODE
        return cls(node, f"{driver}/{pool['name']}", pool["generation"], devices)


class Allocation(NamedTuple):
    """What a ResourceClaim has been given."""

    pod: str
    """The key of the first pod that uses it, to which a shared claim is charged."""
    devices: tuple[DeviceId, ...]

    @classmethod
    def of(cls, claim: Json) -> "Allocation":
        users = (u for u in dig(claim, "status", "reservedFor") or () if u["resource"] == "pods")
        pod = next((join_key(namespace_of(claim), user["name"]) for user in users), "")
        results = dig(claim, "status", "allocation", "devices", "results") or ()
        taken = (each for each in results if not each.get("adminAccess"))
        return cls(pod, tuple((f"{r['driver']}/{r['pool']}", r["device"]) for r in taken))


class OnNode(NamedTuple):
    resources: Mapping[DeviceId, str] = {}
    """The resource that each device counts as."""
    uncertain: frozenset[str] = frozenset()
    """The resources that cannot be counted, on any node, because of a device here."""


def selectors(
    classes: Iterable[DeviceClass], rules: queueing.Resources
) -> dict[str, list[tuple[str, str]]]:
    """By resource, the `texts` that a device must have. Other CEL than that is not evaluated."""
    found = {}
    for each in classes:
        tests = [_test(term.strip()) for text in each.selectors for term in text.split("&&")]
        if PREFIX + each.name in quota_names(rules) and all(tests):
            found[PREFIX + each.name] = list(filter(None, tests))
    return found


def on_node(slices: Collection[Slice], wanted: Mapping[str, list[tuple[str, str]]]) -> OnNode:
    newest: dict[str, int] = {}
    for each in slices:
        newest[each.pool] = max(each.generation, newest.get(each.pool, 0))
    resources, uncertain = {}, set()
    for each in (each for each in slices if each.generation == newest[each.pool]):
        for device in each.devices:
            matched = [r for r, tests in wanted.items() if device.texts.items() >= set(tests)]
            if len(matched) == 1 and device.is_whole and each.node != NO_NODE:
                resources[each.pool, device.name] = matched[0]
            else:
                uncertain.update(matched)
    return OnNode(resources, frozenset(uncertain))


def claimed(templates: Iterable[ClaimTemplate | None]) -> Counter[str]:
    """What one pod with these takes of its node."""
    total = Counter[str]()
    for template in filter(None, templates):
        for request in template.requests:
            total[PREFIX + request.device_class] += request.devices
    return total


def with_devices(amounts: Resources, devices: Mapping[str, int]) -> Resources:
    """In place of those that it had."""
    return {name: n for name, n in amounts.items() if not name.startswith(PREFIX)} | dict(devices)


def quota_names(rules: queueing.Resources) -> dict[str, str]:
    """The name under which each class's resource has quota."""
    whole = (mapping for mapping in rules.device_class_mappings if not mapping.sources)
    return {PREFIX + name: each.name for each in whole for name in each.device_class_names}


def by_quota_name(amounts: Resources, names: Mapping[str, str]) -> Counter[str]:
    """Sums the devices alone."""
    total = Counter[str]()
    for resource in amounts.keys() & names.keys():
        total[names[resource]] += amounts[resource]
    return total


def _device(listed: Json, driver: str) -> Device:
    texts = {
        name if "/" in name else f"{driver}/{name}": value["string"]
        for name, value in (listed.get("attributes") or {}).items()
        if "string" in value
    }
    is_divided = listed.get("consumesCounters") or listed.get("allowMultipleAllocations")
    return Device(listed["name"], texts | {"": driver}, not is_divided)


def _test(term: str) -> tuple[str, str] | None:
    if found := _DRIVER.fullmatch(term):
        return "", found[1]
    found = _ATTRIBUTE.fullmatch(term)
    return (f"{found[1]}/{found[2] or found[3]}", found[4]) if found else None
