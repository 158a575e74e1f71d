"""Lets an elastic job's pods through their gate, as far as its current slice has quota."""

from collections import Counter
from collections.abc import Sequence

from fleetqueue.api.objects import Json
from fleetqueue.integrations.paths import pointer
from fleetqueue.lifecycle.remaining_pods import MARGIN
from fleetqueue.lifecycle.ungating import PodPatch
from fleetqueue.nodes.model import ElasticGate, PodInfo
from fleetqueue.workload.model import Workload


def decide(workload: Workload, pods: Sequence[PodInfo], now: float) -> list[PodPatch]:
    if not workload.may_run:
        return []
    free = Counter(workload.pods_left)
    # A pod that is stuck on a dead node may be replaced, as in any other job.
    free.subtract(p.pod_set for p in pods if not p.elastic_gate and now < _stuck_at(p, now))
    gated = [(pod, pod.elastic_gate) for pod in pods if pod.elastic_gate and not pod.killed_at]
    patches = []
    # In this order, a patch whose reply was lost is repeated before any later pod is let through.
    for pod, gate in sorted(gated, key=lambda pair: int(pair[1].version)):
        if free[pod.pod_set] > 0:
            free[pod.pod_set] -= 1
            patches.append(PodPatch(pod.key, gate.version, _fields(workload, pod.pod_set, gate)))
    return patches


def next_look(pods: Sequence[PodInfo], now: float) -> float | None:
    """When a terminating pod stops keeping a gated one waiting."""
    if not any(pod.elastic_gate for pod in pods):
        return None
    times = (_stuck_at(pod, now) for pod in pods if pod.killed_at)
    return min((time for time in times if time > now), default=None)


def _fields(workload: Workload, pod_set: str, gate: ElasticGate) -> Json:
    """The template cannot change, and each slice's checks may name other nodes and requests."""
    fields: Json = {"/spec/schedulingGates": [{"name": name} for name in gate.others]}
    selector = dict(gate.selector)
    for update in (u for check in workload.checks for u in check.get("podSetUpdates") or ()):
        if update["name"] == pod_set:
            selector = (update.get("nodeSelector") or {}) | selector
            for key, value in (update.get("annotations") or {}).items():
                fields[pointer(("metadata", "annotations", key))] = value
    return fields | ({"/spec/nodeSelector": selector} if selector != gate.selector else {})


def _stuck_at(pod: PodInfo, now: float) -> float:
    return (pod.killed_at or now) + MARGIN
