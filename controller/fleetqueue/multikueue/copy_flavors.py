"""Makes a copy ask for the flavors that the manager has charged, in ways that Kueue follows too."""

from collections.abc import Iterator

from fleetqueue.api.objects import Json, clone, put
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.binding import Binding

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def steered(spec: Json, local_queue: str, binding: Binding, queues: QueueConfig | None) -> Json:
    """A Workload's spec whose pod sets match no other flavor of its queue, as far as labels tell.

    Kueue does not compare selectors or affinity between a Workload and its job.
    """
    local = queues.local_queues.get(local_queue) if binding and queues else None
    if not (queues and local and (queue := queues.cluster_queues.get(local.cluster_queue))):
        return spec
    result: Json = clone(spec)
    pods = {pod_set["name"]: pod_set["template"]["spec"] for pod_set in result["podSets"]}
    for pod_set, resource, flavor in binding:
        if pod_set not in pods or flavor not in queues.flavors:
            continue
        pod, labels = pods[pod_set], queues.flavors[flavor].node_labels or {}
        rivals = [
            other.node_labels or {}
            for name, each in queue.nominal  # another queue's flavor may have the same nodes
            if each == resource and name != flavor and (other := queues.flavors.get(name))
        ]
        if rivals:
            put(pod, "nodeSelector", labels | (pod.get("nodeSelector") or {}))
        for exclusion in _exclusions(labels, rivals):
            _require(pod, exclusion)
    return result


def _exclusions(labels: dict[str, str], rivals: list[dict[str, str]]) -> Iterator[Json]:
    """Kueue tests a flavor by its own keys, so a selector misses those that have other keys."""
    for rival in rivals:
        differing = sorted(rival.items() - labels.items())
        if differing and labels.keys().isdisjoint(key for key, _ in differing):
            key, value = differing[0]
            yield {"key": key, "operator": "NotIn", "values": [value]}


def _require(pod: Json, requirement: Json) -> None:
    required = pod
    for key in ("affinity", "nodeAffinity", _REQUIRED):
        required[key] = required.get(key) or {}
        required = required[key]
    required["nodeSelectorTerms"] = required.get("nodeSelectorTerms") or [{}]
    for term in required["nodeSelectorTerms"]:
        term["matchExpressions"] = [*(term.get("matchExpressions") or ()), requirement]
