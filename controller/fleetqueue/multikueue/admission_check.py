"""Whether MultiKueue's checks and clusters are usable."""

from collections.abc import Mapping

from fleetqueue.api import conditions, names
from fleetqueue.api.conditions import State
from fleetqueue.api.models.multikueue import AdmissionCheckSpec, MultiKueueConfigSpec
from fleetqueue.api.objects import Json, annotations_of, clone, key_of
from fleetqueue.api.resources import MULTIKUEUE_CONFIG
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.objects import weight_of

_SINGLE_INSTANCE = State(
    True,
    "MultiKueue",
    "only one multikueue managed admission check can be used in one ClusterQueue",
)


def admission_check(
    obj: Json, queue_config: QueueConfig, active: Mapping[str, bool], now: float
) -> Json:
    """`active` has an entry for each MultiKueueCluster that exists."""
    result = clone(obj)
    state = _state(queue_config.checks[key_of(obj)].spec, queue_config.multikueue_configs, active)
    conditions.set_state(result, conditions.ACTIVE, state, now)
    conditions.set_state(result, "SingleInstanceInClusterQueue", _SINGLE_INSTANCE, now)
    return result


def cluster_state(obj: Json, connection: State) -> State:
    notes = [connection.message]
    if weight_of(obj) is None:
        notes.append(f"{names.WEIGHT_ANNOTATION} is not a whole number, and counts as 0")
    dead = annotations_of(obj).get(names.OUT_OF_SERVICE_ANNOTATION, "false")
    if dead == "true":
        notes.append(f"It is out of service until `fleetqueue evacuate --undo {key_of(obj)}`")
    elif dead != "false":
        notes.append(f'{names.OUT_OF_SERVICE_ANNOTATION} has no effect unless it is "true"')
    return connection._replace(message=". ".join(notes))


def _state(
    spec: AdmissionCheckSpec,
    multikueue_configs: Mapping[str, MultiKueueConfigSpec],
    active: Mapping[str, bool],
) -> State:
    def bad_config(cause: str) -> State:
        return State(False, "BadConfig", f"Cannot load the AdmissionChecks parameters: {cause}")

    kind, group, reference = MULTIKUEUE_CONFIG.kind, MULTIKUEUE_CONFIG.group, spec.parameters
    if reference is None or (reference.kind, reference.api_group) != (kind, group):
        return bad_config(f"spec.parameters must name a {kind} in the group {group}")
    if (fleet := multikueue_configs.get(reference.name)) is None:
        return bad_config(f'{kind}.{group} "{reference.name}" not found')
    unusable = {
        "Missing": [name for name in fleet.clusters if name not in active],
        "Inactive": [name for name in fleet.clusters if active.get(name) is False],
    }
    message = ", ".join(
        f"{label} clusters: [{' '.join(some)}]" for label, some in unusable.items() if some
    )
    if not any(active.get(name) for name in fleet.clusters):
        return State(False, "NoUsableClusters", message)
    if message:
        return State(True, "SomeActiveClusters", message)
    return State(True, "Active", "The admission check is active")
