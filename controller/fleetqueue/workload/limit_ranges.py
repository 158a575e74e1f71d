"""What a namespace's LimitRanges add to a pod, and which pods the API server would refuse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from fleetqueue.api import quantity
from fleetqueue.api.objects import Json, dig
from fleetqueue.workload.requests import Amounts, amounts, containers_total


@dataclass(frozen=True)
class LimitRange:
    name: str
    items: Sequence[Json]

    @classmethod
    def of(cls, obj: Json) -> "LimitRange":
        return cls(obj["metadata"]["name"], dig(obj, "spec", "limits") or [])

    def of_type(self, kind: str) -> list[Json]:
        return [item for item in self.items if item.get("type") == kind]


def container_defaults(ranges: Sequence[LimitRange], field: str = "defaultRequest") -> Amounts:
    """The first LimitRange wins. The API server has filled both fields in from max and min."""
    defaults: dict[str, Fraction] = {}
    for limit_range in reversed(ranges):
        for item in limit_range.of_type("Container"):
            defaults |= amounts(item.get(field))
    return defaults


def violation(pod: Json, ranges: Sequence[LimitRange]) -> str | None:
    """Why no such pod could be created. It starts with a path below the pod's spec."""
    parts = pod, *(pod.get("initContainers") or ()), *(pod.get("containers") or ())
    if ranges or any(dig(part, "resources", "requests") for part in parts):
        return next(_violations(pod, ranges), None)
    return None  # its limits stand in for its requests


def _violations(pod: Json, ranges: Sequence[LimitRange]) -> Iterator[str]:
    default_requests, default_limits = (
        container_defaults(ranges, field) for field in ("defaultRequest", "default")
    )

    def limits_of(container: Json) -> Amounts:
        return {**default_limits, **_stated(container, "limits")}

    def requests_of(container: Json) -> Amounts:
        stated = {**_stated(container, "limits"), **_stated(container, "requests")}
        return {**default_requests, **stated}

    for field in ("initContainers", "containers"):
        for index, container in enumerate(pod.get(field) or ()):
            place = f"{field}[{index}].resources"
            requests, limits = requests_of(container), limits_of(container)
            yield from _above_limits(place, requests, limits, _stated(container, "limits"))
            yield from _out_of_range(place, requests, limits, ranges, "Container")
    own_requests, own_limits = _stated(pod, "requests"), _stated(pod, "limits")
    yield from _above_limits("resources", own_requests, own_limits, own_limits)
    if ranges:
        requests = {**containers_total(pod, requests_of), **own_requests}
        limits = {**containers_total(pod, limits_of), **own_limits}
        yield from _out_of_range("containers", requests, limits, ranges, "Pod")


def _above_limits(place: str, requests: Amounts, limits: Amounts, stated: Amounts) -> Iterator[str]:
    for name in sorted(requests.keys() & limits.keys()):
        if requests[name] > limits[name]:
            whose = "its limit" if name in stated else "a LimitRange's default limit"
            yield (
                f"{place}: requests {_text(name, requests[name])}, above {whose} of "
                f"{_text(name, limits[name])}; request less, or set a higher limit"
            )


def _out_of_range(
    place: str, requests: Amounts, limits: Amounts, ranges: Sequence[LimitRange], kind: str
) -> Iterator[str]:
    for limit_range in ranges:
        for item in limit_range.of_type(kind):
            for rule in _broken_rules(item, requests, limits):
                yield (
                    f'{place}: LimitRange "{limit_range.name}" wants {rule} for each {kind}; '
                    "change the job or the LimitRange"
                )


def _broken_rules(item: Json, requests: Amounts, limits: Amounts) -> Iterator[str]:
    for name, least in amounts(item.get("min")).items():
        if name not in requests or min(requests[name], limits.get(name, least)) < least:
            yield f"a request of at least {_text(name, least)}"
    for name, most in amounts(item.get("max")).items():
        if name not in limits or max(limits[name], requests.get(name, most)) > most:
            yield f"a limit of at most {_text(name, most)}"
    for name, ratio in amounts(item.get("maxLimitRequestRatio")).items():
        if not (requests.get(name) and limits.get(name)) or limits[name] > ratio * requests[name]:
            yield f"a {name} limit of at most {float(ratio):g} times the request"


def _stated(holder: Json, field: str) -> Amounts:
    return amounts(dig(holder, "resources", field))


def _text(name: str, amount: Fraction) -> str:
    return f"{quantity.format_units(name, quantity.to_units(name, amount))} {name}"
