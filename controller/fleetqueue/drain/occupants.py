"""What keeps a member from being empty. Only here do nodes and clusters differ."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fleetqueue.api.objects import (
    Json,
    annotations_of,
    controller_of,
    dig,
    finalizers_of,
    is_deleting,
    join_key,
    key_of,
    namespace_of,
)
from fleetqueue.workload.model import Phase, Workload, first_workload_of

_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"


@dataclass(frozen=True)
class EvictWorkload:
    key: str
    member: str
    reason: str
    message: str


@dataclass(frozen=True)
class EvictPod:
    key: str
    uid: str


@dataclass(frozen=True)
class Occupant:
    description: str
    eviction: EvictWorkload | EvictPod | None = None
    """None if all that can be done is to wait."""
    stuck: bool = False
    """It is not expected to go without someone's help."""


@dataclass(frozen=True, slots=True)
class Pod:
    key: str
    uid: str
    workload: str | None = None
    """The key of the Workload that it says it runs for."""
    stays: bool = False
    terminating: bool = False
    finalizers: tuple[str, ...] = ()

    @classmethod
    def of(cls, obj: Json) -> "Pod":
        annotations = annotations_of(obj)
        workload = first_workload_of(obj)
        # These two would be back at once. A pod that has ended holds only its log.
        bound = _MIRROR_ANNOTATION in annotations or dig(controller_of(obj), "kind") == "DaemonSet"
        ended = dig(obj, "status", "phase") in ("Succeeded", "Failed")
        return cls(
            key_of(obj),
            obj["metadata"]["uid"],
            join_key(namespace_of(obj), workload) if workload else None,
            stays=bound or (ended and not is_deleting(obj)),
            terminating=is_deleting(obj),
            finalizers=tuple(finalizers_of(obj)),
        )


def on_node(
    node: str,
    pod: Pod,
    workload: Workload | None,
    outlived: bool = False,
    refusal: str | None = None,
) -> Occupant | None:
    """`outlived` says that the pod's Workload was evicted once already while the pod was there."""
    if pod.stays:
        return None
    if pod.terminating:
        held = f" (finalizers: {', '.join(pod.finalizers)})" if pod.finalizers else ""
        return Occupant(f'Pod "{pod.key}" is terminating{held}')
    if workload and workload.phase is Phase.STOPPING:
        return Occupant(f'Workload "{workload.key}" is stopping')
    # A pod that survives its Workload's eviction only bears the name, and would cause the next.
    if workload and workload.can_be_evicted and not outlived:
        return _running(workload.key, "Node", node)
    eviction = EvictPod(pod.key, pod.uid)
    if refusal:
        return Occupant(f'Pod "{pod.key}" cannot be evicted: {refusal}', eviction, stuck=True)
    return Occupant(f'Pod "{pod.key}" is running', eviction)


def on_worker(
    worker: str, recorded: Mapping[str, Workload], found: Collection[str]
) -> list[Occupant]:
    """`recorded` are the local Workloads that name it; `found`, those with objects there."""
    occupants = []
    for key in sorted({*recorded, *found}):
        workload = recorded.get(key)
        if workload is None or workload.winner != worker:
            occupants.append(Occupant(f'Workload "{key}" is being removed'))
        elif workload.can_be_evicted:
            occupants.append(_running(key, "Cluster", worker))
        else:
            occupants.append(Occupant(f'Workload "{key}" is stopping'))
    return occupants


def unconfirmed(cause: str | None) -> Occupant:
    """Stands for whatever is on a member that we cannot see into: for a `cause`, or not yet."""
    if cause is None:
        return Occupant("Looking for what is left")
    return Occupant(f"Cannot confirm that it is empty: {cause}", stuck=True)


def _running(key: str, noun: str, member: str) -> Occupant:
    eviction = EvictWorkload(key, member, f"{noun}Drain", f'{noun} "{member}" is being drained')
    return Occupant(f'Workload "{key}" is running', eviction)
