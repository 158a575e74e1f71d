"""Quota stays with a job's pods after the job has ended, been evicted or been deleted.

A job's status cannot say when they have gone: most kinds leave terminating pods out of it, and a
deleted job has none. So the cluster that runs the pods watches them, and a worker tells its manager
through the copy's status.
"""

from collections import Counter
from collections.abc import Sequence

from fleetqueue.api.actions import Action, Delete, WakeAt
from fleetqueue.api.conditions import State
from fleetqueue.api.objects import split_key
from fleetqueue.api.resources import POD
from fleetqueue.nodes.model import PodInfo
from fleetqueue.workload.model import PODS_STUCK, WAITING_FOR_PODS, WorkloadCopy
from fleetqueue.workload.status import StatusUpdate

# A kubelet that is alive confirms the end of a pod within seconds of its grace period.
MARGIN = 30.0
MAX_PODS_NAMED = 3


def report(update: StatusUpdate, pods: Sequence[PodInfo], quiet_until: float = 0) -> list[Action]:
    """Name the pods that it waits for. If all are stuck, it keeps no more than their quota."""
    if update.now < quiet_until:
        return [WakeAt(quiet_until)]
    deadlines = [pod.killed_at + MARGIN for pod in pods if pod.killed_at is not None]
    if len(deadlines) < len(pods):
        running = _named([pod for pod in pods if pod.killed_at is None])
        update.await_pods(State(True, "PodsRunning", f"Quota is held while these run: {running}"))
        return []
    if update.now < max(deadlines):
        message = f"Quota is held while these terminate: {_named(pods)}"
        update.await_pods(State(True, "PodsTerminating", message))
        return [WakeAt(max(deadlines))]
    message = (
        f"These are past their grace period, and keep their own quota: {_named(pods)}. "
        "If the node is dead, delete it or taint it node.kubernetes.io/out-of-service"
    )
    update.await_pods(State(True, PODS_STUCK, message))
    left = Counter(pod.pod_set for pod in pods)
    update.reclaim(
        {name: max(size - left[name], 0) for name, size in update.workload.sizes.items()}
    )
    return []


def relay(update: StatusUpdate, worker: str, copy: WorkloadCopy | None) -> bool:
    """Show what the copy waits for. False if it waits for nothing."""
    state = copy.state_of(WAITING_FOR_PODS) if copy else None
    if copy is None or state is None:
        return False
    update.await_pods(state._replace(message=f'On worker "{worker}": {state.message}'))
    if state.reason == PODS_STUCK:
        update.reclaim(copy.reclaimable_pods)
    return True


def delete(pods: Sequence[PodInfo]) -> list[Action]:
    running = (pod for pod in pods if pod.killed_at is None)
    return [Delete(POD.new(pod.key, metadata={"uid": pod.uid}, spec={})) for pod in running]


def _named(pods: Sequence[PodInfo]) -> str:
    # No count, which would cost a write for each pod that goes.
    listed = [
        f"pod {split_key(pod.key)[1]}" + (f" on node {pod.node}" if pod.node else "")
        for pod in sorted(pods)[:MAX_PODS_NAMED]
    ]
    return ", ".join(listed) + (" and others" if len(pods) > MAX_PODS_NAMED else "")
