"""The numbers in an equivalence key, by which one class can be said to ask for more than another.

They are taken container by container, so more is more under any cluster's defaults.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import orjson

from fleetqueue.api.objects import Json
from fleetqueue.api.quantity import format_units, parse_units
from fleetqueue.nodes.model import is_accelerator
from fleetqueue.scheduler.requests import MAX_REMEMBERED_CLASSES

Amounts = tuple[int, ...]


@lru_cache(maxsize=MAX_REMEMBERED_CLASSES)
def split(equivalence_key: str, *, same_gpus: bool = False) -> tuple[str, Amounts]:
    """What two keys must share to be compared, and the numbers to compare."""
    parsed, amounts = orjson.loads(equivalence_key), list[int]()
    for part in _parts(parsed):
        asked = {name: parse_units(name, where[name]) for name, where in _quantities(part)}
        part["resources"] = [
            (name, units if same_gpus and is_accelerator(name) else units > 0)
            for name, units in asked.items()
        ]
        amounts += asked.values()
    for pod_set in parsed["podSets"]:
        amounts += [pod_set["count"], pod_set.pop("minCount", pod_set["count"])]
        pod_set["count"] = pod_set["count"] > 0
    return orjson.dumps(parsed).decode(), tuple(amounts)


@lru_cache(maxsize=MAX_REMEMBERED_CLASSES)
def shrunk(equivalence_key: str, least: Sequence[int]) -> str:
    """With as many pods and accelerators, but with these amounts of everything else."""
    parsed = orjson.loads(equivalence_key)
    quantities = (each for part in _parts(parsed) for each in _quantities(part))
    for (name, where), units in zip(quantities, least, strict=False):
        if not is_accelerator(name):
            where[name] = format_units(name, units)
    return orjson.dumps(parsed).decode()


def _parts(parsed: Json) -> Iterator[Json]:
    for pod in (pod_set["pod"] for pod_set in parsed["podSets"]):
        yield from (pod, *pod["containers"], *pod.get("initContainers", ()))


def _quantities(part: Json) -> list[tuple[str, Json]]:
    """Each resource, with the mapping that says how much of it is requested."""
    stated = part.get("resources") or {}
    requests, limits = stated.get("requests") or {}, stated.get("limits") or {}
    return [(name, requests if name in requests else limits) for name in sorted(limits | requests)]
