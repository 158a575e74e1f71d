"""Names and amounts in a queue, cohort or flavor that cannot be meant.

The models do not check these, because they must read what earlier releases have stored.
"""

from collections.abc import Iterator

from fleetqueue.api import labels, min_run_time, quantity
from fleetqueue.api.objects import Json, dig
from fleetqueue.api.resources import CLUSTER_QUEUE

_AMOUNTS = ("nominalQuota", "borrowingLimit", "lendingLimit", "weight")


def of(obj: Json) -> Iterator[str]:
    spec = obj.get("spec") or {}
    if (fault := min_run_time.fault(obj)) and CLUSTER_QUEUE.describes(obj):
        yield fault
    for g, group in enumerate(spec.get("resourceGroups") or ()):
        for r, name in enumerate(group["coveredResources"]):
            yield from labels.key_faults(f"spec.resourceGroups[{g}].coveredResources[{r}]", name)
    if quantity.parse(dig(spec, "fairSharing", "weight") or 0) == quantity.parse("1n"):
        yield "spec.fairSharing.weight: must be 0 or more than 1n, to which all below is rounded"
    selector = spec.get("namespaceSelector") or {}
    yield from labels.faults("spec.namespaceSelector.matchLabels", selector.get("matchLabels"))
    for index, test in enumerate(selector.get("matchExpressions") or ()):
        path = f"spec.namespaceSelector.matchExpressions[{index}]"
        yield from labels.key_faults(f"{path}.key", test["key"])
        for value in test.get("values") or ():
            yield from labels.value_faults(f"{path}.values", value)
    yield from labels.faults("spec.nodeLabels", spec.get("nodeLabels"))
    seen = set()
    for index, taint in enumerate(spec.get("nodeTaints") or ()):
        path = f"spec.nodeTaints[{index}]"
        yield from labels.key_faults(f"{path}.key", taint["key"])
        yield from labels.value_faults(f"{path}.value", taint.get("value", ""))
        if (taint["key"], taint["effect"]) in seen:
            yield f"{path}: an earlier taint has this key and effect; keep one"
        seen.add((taint["key"], taint["effect"]))
    yield from of_tolerations("spec", spec)


def of_tolerations(path: str, parent: Json) -> Iterator[str]:
    for index, toleration in enumerate(parent.get("tolerations") or ()):
        if key := toleration.get("key"):
            yield from labels.key_faults(f"{path}.tolerations[{index}].key", key)


def negative_amounts(node: object, path: str) -> Iterator[str]:
    """The object may have any shape, since its schema has yet to be checked."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            yield from negative_amounts(item, f"{path}[{index}]")
    elif isinstance(node, dict):
        for key, value in node.items():
            if key in _AMOUNTS and str(value).startswith("-"):
                yield f"{path}.{key}: must not be negative"
            yield from negative_amounts(value, f"{path}.{key}")


def borrows_without_cohort(obj: Json) -> bool:
    """Kueue's schema refuses this, and its webhook the other faults of a ClusterQueue's limits."""
    groups = dig(obj, "spec", "resourceGroups") or ()
    quotas = (each for g in groups for flavor in g["flavors"] for each in flavor["resources"])
    is_alone = CLUSTER_QUEUE.describes(obj) and not dig(obj, "spec", "cohortName")
    return is_alone and any("borrowingLimit" in each for each in quotas)
