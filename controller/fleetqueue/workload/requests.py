"""What a pod requests, counted as the API server and the scheduler count it."""

import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

from fleetqueue.api import quantity
from fleetqueue.api.config.queueing import Resources
from fleetqueue.api.objects import Json, dig

Amounts = Mapping[str, Fraction]


def amounts(quantities: Json | None) -> Amounts:
    """Raises ValueError, naming the resource, for what is not a quantity or is negative."""
    parsed = {}
    for resource, value in (quantities or {}).items():
        try:
            parsed[resource] = _rounded(str(value))
        except ValueError as error:
            raise ValueError(f"{resource}: {error}") from None
    return parsed


@lru_cache(maxsize=4096)
def _rounded(text: str) -> Fraction:
    """The API server rounds every request of a pod up to a thousandth before anything is added."""
    if (amount := quantity.parse(text)).numerator < 0:
        raise ValueError("must not be negative")
    return Fraction(math.ceil(amount * 1000), 1000) if 1000 % amount.denominator else amount


def pod_requests(
    pod: Json, defaults: Amounts, class_overhead: Amounts, rules: Resources | None = None
) -> dict[str, int]:
    """In quota units, given the namespace's LimitRange defaults and the RuntimeClass overhead."""
    # A container's own limit stands in for its request before any LimitRange is looked at.
    total = _containers_total(pod, defaults)
    if "resources" in pod:
        total |= _pod_level(pod)
    if overhead := amounts(pod.get("overhead")) or class_overhead:
        total = _sum([total, overhead])
    if rules and (rules.exclude_resource_prefixes or rules.transformations):
        total = _charged(total, rules)
    return {name: units for name, n in total.items() if (units := quantity.to_units(name, n))}


def _pod_level(pod: Json) -> Amounts:
    stated = _containers_total(pod, {})
    implied = {
        name: stated.get(name, limit) if not name.startswith("hugepages-") else limit
        for name, limit in amounts(dig(pod, "resources", "limits")).items()
    }
    return {**implied, **amounts(dig(pod, "resources", "requests"))}


def _charged(requested: Amounts, rules: Resources) -> dict[str, Fraction]:
    excluded = tuple(rules.exclude_resource_prefixes)
    counted = {name: amount for name, amount in requested.items() if not name.startswith(excluded)}
    retained, outputs = dict(counted), []
    for rule in (rule for rule in rules.transformations if rule.input in counted):
        amount = counted[rule.input] * counted.get(rule.multiply_by or "", 1)
        outputs.append({name: amount * factor for name, factor in rule.outputs.items()})
        if rule.strategy == "Replace":
            del retained[rule.input]
    # A negative factor is an allowance. It offsets other outputs, never what the pod requests.
    return _sum([retained, {name: amount for name, amount in _sum(outputs).items() if amount > 0}])


def _containers_total(pod: Json, defaults: Amounts) -> dict[str, Fraction]:
    def requests(container: Json) -> Amounts:
        resources = container.get("resources") or {}
        return {
            **defaults,
            **amounts(resources.get("limits")),
            **amounts(resources.get("requests")),
        }

    return containers_total(pod, requests)


def containers_total(pod: Json, each: Callable[[Json], Amounts]) -> dict[str, Fraction]:
    """The most that its containers need at one time."""
    sidecars: list[Amounts] = []
    peaks = []
    for container in pod.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars.append(each(container))
        else:
            # An init container runs beside the sidecars that were listed before it.
            peaks.append(_sum([each(container), *sidecars]))
    total = _sum([*map(each, pod.get("containers") or ()), *sidecars])
    for peak in peaks:
        total |= {name: max(amount, total.get(name, amount)) for name, amount in peak.items()}
    return total


def _sum(parts: Iterable[Amounts]) -> dict[str, Fraction]:
    total: dict[str, Fraction] = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total[name] + amount if name in total else amount
    return total
