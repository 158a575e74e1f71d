"""What the devices that a pod claims through DRA cost in quota."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

from fleetqueue.api import device_selectors, quantity, unsupported
from fleetqueue.api.config.queueing import CounterSource, DeviceClassMapping, Resources
from fleetqueue.api.objects import Json, dig, join_key, key_of
from fleetqueue.api.times import parse_time
from fleetqueue.workload.published_devices import ResourceSlice

_MAPPINGS = "resources.deviceClassMappings in the operator's configuration"


class Uncountable(Exception):
    """Says why, to follow the name of a pod set."""


class DeviceRequest(NamedTuple):
    device_class: str
    devices: int
    selectors: tuple[str, ...]
    """CEL expressions."""


class ClaimTemplate(NamedTuple):
    requests: tuple[DeviceRequest, ...]
    created: float
    fault: str = ""
    """Why it cannot be known beforehand what it takes."""

    @property
    def total(self) -> int:
        return sum(request.devices for request in self.requests)

    @classmethod
    def of(cls, obj: Json) -> "ClaimTemplate":
        requests, stamp = [], dig(obj, "metadata", "creationTimestamp")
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
                name, count = exactly["deviceClassName"], exactly.get("count", 1)
                requests.append(DeviceRequest(name, count, _selectors_of(exactly)))
                continue
            return cls((), created, f'its request "{request["name"]}" has {cause}')
        if not device_selectors.are_cheap(text for each in requests for text in each.selectors):
            requests = [each._replace(selectors=()) for each in requests]  # so any device may match
        return cls(tuple(requests), created)


class DeviceClass(NamedTuple):
    name: str
    extended_resource: str
    created: float
    selectors: tuple[str, ...] = ()
    """CEL expressions."""

    @classmethod
    def of(cls, obj: Json) -> "DeviceClass":
        resource = dig(obj, "spec", "extendedResourceName") or ""
        created = parse_time(obj["metadata"]["creationTimestamp"])
        return cls(key_of(obj), resource, created, _selectors_of(obj.get("spec")))


class Devices(NamedTuple):
    """What a cluster has."""

    classes: Mapping[str, DeviceClass]
    slices: Sequence[ResourceSlice]

    def selectors(self, request: DeviceRequest) -> tuple[str, ...]:
        known = self.classes.get(request.device_class)
        return (*(known.selectors if known else ()), *request.selectors)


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
    devices: Devices,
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
        for request in template.requests:
            try:
                total.update(_charge_for(request, rules, devices))
            except Uncountable as cause:
                whose = f'{uses}, whose DeviceClass "{request.device_class}"'
                raise Uncountable(f"{whose} {cause}") from None
    if uses and not +total:  # it would pass for a job from before its devices had quota
        raise Uncountable(f"{uses}, but claims no device; remove its resourceClaims")
    return total


def check_selectors(
    claims: Iterable[Claim],
    namespace: str,
    templates: Mapping[str, ClaimTemplate],
    devices: Devices,
) -> None:
    """For claims that can be charged. Raises Uncountable if too few devices would do for one."""
    for name, _ in claims:
        for request in (r for r in templates[join_key(namespace, name)].requests if r.selectors):
            selectors = devices.selectors(request)
            matching = (device for each in devices.slices for device in each.selected_by(selectors))
            if (found := len(list(islice(matching, request.devices)))) < request.devices:
                raise Uncountable(
                    f'uses ResourceClaimTemplate "{name}", whose DeviceClass '
                    f'"{request.device_class}" {_too_few(found, request)}'
                )


def renamed(
    requests: Mapping[str, int], classes: Iterable[DeviceClass], rules: Resources
) -> Counter[str]:
    """An extended resource that a DeviceClass serves shares the quota of claims for that class."""
    # Of several, kube-scheduler takes the newest, and then the first by name.
    ordered = sorted(classes, key=lambda each: (-each.created, each.name), reverse=True)
    serving = {each.extended_resource: each.name for each in ordered}
    total = Counter[str]()
    for resource, units in requests.items():
        mappings = _mappings_of(serving.get(resource, ""), rules)
        if any(mapping.sources for mapping in mappings):
            raise Uncountable(
                f'requests {resource}, whose DeviceClass "{serving[resource]}" is not charged by '
                "the device; claim it with a ResourceClaimTemplate"
            )
        mapped = mappings[0].name if mappings else None
        total[mapped or resource] += quantity.parse_units(mapped, units) if mapped else units
    return total


def _charge_for(request: DeviceRequest, rules: Resources, devices: Devices) -> Counter[str]:
    """Raises Uncountable, to follow the name of the DeviceClass."""
    if not (mappings := _mappings_of(request.device_class, rules)):
        raise Uncountable(f"has no quota; add it to {_MAPPINGS}")
    total = Counter[str]()
    for mapping in mappings:
        each = Fraction(0 if mapping.sources else 1)
        for source in mapping.sources:
            if source.counter is None:
                raise Uncountable(f"cannot be charged: {unsupported.DEVICE_CAPACITY.message()}")
            each += _most_consumed(request, source.counter, devices)
        total[mapping.name] += quantity.to_units(mapping.name, each) * request.devices
    return total


def _most_consumed(request: DeviceRequest, counter: CounterSource, devices: Devices) -> Fraction:
    """kube-scheduler may choose any device that matches, so the largest is charged."""
    if request.device_class not in devices.classes:
        raise Uncountable(
            "is charged by its devices' counters, and does not exist on this cluster; "
            "submit the job where the devices are"
        )
    selectors = (counter.device_selector.cel.expression, *devices.selectors(request))
    slices = (each for each in devices.slices if each.driver == counter.driver)
    found = [device.counters for each in slices for device in each.selected_by(selectors)]
    if len(found) < request.devices:
        raise Uncountable(_too_few(len(found), request))
    if not (amounts := [each[counter.name] for each in found if counter.name in each]):
        raise Uncountable(
            f'is charged by the counter "{counter.name}", which no matching device consumes; '
            f"correct {_MAPPINGS}"
        )
    return max(amounts)


def _too_few(found: int, request: DeviceRequest) -> str:
    return (
        f"has {found} matching device(s) on this cluster, and {request.devices} are requested; "
        "change the selectors, or add such devices"
    )


def _mappings_of(device_class: str, rules: Resources) -> list[DeviceClassMapping]:
    return [each for each in rules.device_class_mappings if device_class in each.device_class_names]


def _selectors_of(holder: Json | None) -> tuple[str, ...]:
    return tuple(dig(each, "cel", "expression") or "" for each in dig(holder, "selectors") or ())
