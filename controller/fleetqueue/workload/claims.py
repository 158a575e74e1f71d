"""What the devices that a pod claims through DRA cost in quota."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fleetqueue.api import quantity, unsupported
from fleetqueue.api.config.queueing import Resources
from fleetqueue.api.objects import Json, dig, join_key, key_of
from fleetqueue.api.times import parse_time

_MAPPINGS = "resources.deviceClassMappings in the operator's configuration"


class Uncountable(Exception):
    """Says why, to follow the name of a pod set."""


class ClaimTemplate(NamedTuple):
    devices: tuple[tuple[str, int], ...]
    """The DeviceClass and count of each request."""
    created: float
    fault: str = ""
    """Why it cannot be known beforehand what it takes."""

    @property
    def total(self) -> int:
        return sum(count for _, count in self.devices)

    @classmethod
    def of(cls, obj: Json) -> "ClaimTemplate":
        devices, stamp = [], dig(obj, "metadata", "creationTimestamp")
        created = parse_time(stamp) if stamp else 0
        for request in dig(obj, "spec", "spec", "devices", "requests") or ():
            exactly = request.get("exactly")
            if exactly is None:
                cause = "firstAvailable; name one DeviceClass under exactly"
            elif exactly.get("adminAccess"):
                cause = "adminAccess; remove it, or run the job outside the queues"
            elif (mode := exactly.get("allocationMode", "ExactCount")) != "ExactCount":
                cause = f"allocationMode {mode}; give a count"
            else:
                devices.append((exactly["deviceClassName"], exactly.get("count", 1)))
                continue
            return cls((), created, f'its request "{request["name"]}" has {cause}')
        return cls(tuple(devices), created)


class DeviceClass(NamedTuple):
    name: str
    extended_resource: str
    created: float
    selectors: tuple[str, ...] = ()
    """CEL expressions."""

    @classmethod
    def of(cls, obj: Json) -> "DeviceClass":
        resource = dig(obj, "spec", "extendedResourceName") or ""
        listed = dig(obj, "spec", "selectors") or ()
        selectors = tuple(dig(each, "cel", "expression") or "" for each in listed)
        return cls(
            key_of(obj), resource, parse_time(obj["metadata"]["creationTimestamp"]), selectors
        )


class Claim(NamedTuple):
    """One of a pod's `resourceClaims`. One of the names is empty."""

    template: str
    existing: str


def of_pod(pod: object) -> list[Claim]:
    # The API server does not validate a Workload's template, so nothing here may assume its form.
    listed = dig(pod, "resourceClaims")
    fields = "resourceClaimTemplateName", "resourceClaimName"
    entries = listed if isinstance(listed, list) else ()
    return sorted(Claim(*(str(dig(entry, field) or "") for field in fields)) for entry in entries)


def templates_of(pods: Iterable[object]) -> list[str]:
    return sorted({claim.template for pod in pods for claim in of_pod(pod)} - {""})


def charge(
    claims: Iterable[Claim],
    namespace: str,
    templates: Mapping[str, ClaimTemplate],
    rules: Resources,
) -> Counter[str]:
    """For one pod, in quota units. Raises Uncountable."""
    total, uses = Counter[str](), ""
    for name, existing in claims:
        if existing or not name:
            raise Uncountable(
                f'names ResourceClaim "{existing}", which other pods may share, so it cannot be '
                "charged; use a ResourceClaimTemplate"
            )
        uses = f'uses ResourceClaimTemplate "{name}"'
        if not rules.device_class_mappings:
            raise Uncountable(f"{uses}, but no DeviceClass has quota; set {_MAPPINGS}")
        if (template := templates.get(join_key(namespace, name))) is None:
            raise Uncountable(f"{uses}, which does not exist; create it in the job's namespace")
        if template.fault:
            raise Uncountable(f"{uses}, which cannot be charged: {template.fault}")
        for device_class, count in template.devices:
            if (resource := _resource_of(device_class, rules)) is None:
                raise Uncountable(
                    f'{uses}, whose DeviceClass "{device_class}" has no quota; '
                    f"add it to {_MAPPINGS}"
                )
            total[resource] += quantity.parse_units(resource, count)
    if uses and not total:  # it would pass for a job from before its devices had quota
        raise Uncountable(f"{uses}, but claims no device; remove its resourceClaims")
    return total


def renamed(
    requests: Mapping[str, int], classes: Iterable[DeviceClass], rules: Resources
) -> Counter[str]:
    """An extended resource that a DeviceClass serves shares the quota of claims for that class."""
    # Of several, kube-scheduler takes the newest, and then the first by name.
    ordered = sorted(classes, key=lambda each: (-each.created, each.name), reverse=True)
    serving = {each.extended_resource: each.name for each in ordered}
    total = Counter[str]()
    for resource, units in requests.items():
        mapped = _resource_of(serving.get(resource, ""), rules)
        total[mapped or resource] += quantity.parse_units(mapped, units) if mapped else units
    return total


def _resource_of(device_class: str, rules: Resources) -> str | None:
    for mapping in rules.device_class_mappings:
        if device_class in mapping.device_class_names:
            if mapping.sources:  # its quota is in other units, which a count would not use up
                raise Uncountable(
                    f'needs DeviceClass "{device_class}", whose mapping has sources in the '
                    f"operator's configuration. {unsupported.DEVICE_SOURCES.message()}"
                )
            return mapping.name
    return None
