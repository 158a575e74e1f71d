"""A Workload's fields as v1beta1 spells them. We read either spelling, and write both."""

from collections.abc import Callable

from fleetqueue.api import names, topology_assignment
from fleetqueue.api.objects import Json, labels_of
from fleetqueue.api.resources import PRIORITY_CLASS, WORKLOAD_PRIORITY_CLASS

OLD_PRIORITY_FIELDS = ("priorityClassName", "priorityClassSource")
_TIME = "accumulatedPastExecutionTimeSeconds"
_OLD_TIME = "accumulatedPastExexcutionTimeSeconds"  # sic
_PLACED = topology_assignment.FIELD
_CLASSES = {f"{r.group}/{r.kind.lower()}": r for r in (PRIORITY_CLASS, WORKLOAD_PRIORITY_CLASS)}


def current(workload: Json) -> Json:
    """Return a Workload in v1beta2's spelling alone, which wins if the two differ."""
    spec, status = workload["spec"], workload.get("status") or {}
    name, source = spec.get("priorityClassName"), _CLASSES.get(spec.get("priorityClassSource"))
    # A name with no source says nothing that a reference could, so it is left where it is.
    if name and source:
        reference = {"group": source.group, "kind": source.kind, "name": name}
        kept = {key: value for key, value in spec.items() if key not in OLD_PRIORITY_FIELDS}
        workload = workload | {"spec": {"priorityClassRef": reference} | kept}
    if _OLD_TIME in status:
        kept = {key: value for key, value in status.items() if key != _OLD_TIME}
        workload = workload | {"status": {_TIME: status[_OLD_TIME]} | kept}
    return _with_topology(workload, topology_assignment.current)


def both(obj: Json) -> Json:
    """Return a Workload with v1beta1's spelling added."""
    spec, status = obj["spec"], obj.get("status") or {}
    if reference := spec.get("priorityClassRef"):
        source = f"{reference['group']}/{reference['kind'].lower()}"
        old = {"priorityClassName": reference["name"], "priorityClassSource": source}
        obj = obj | {"spec": spec | old}
    if _TIME in status:
        obj = obj | {"status": status | {_OLD_TIME: status[_TIME]}}
    return _with_topology(obj, topology_assignment.both)


def _with_topology(workload: Json, respell: Callable[[Json], Json]) -> Json:
    admission = (workload.get("status") or {}).get("admission")
    listed = admission.get("podSetAssignments", ()) if admission else ()
    if not (admission and any(_PLACED in each for each in listed)):
        return workload
    wanted = [a | {_PLACED: respell(a[_PLACED])} if _PLACED in a else a for a in listed]
    if wanted == listed:
        return workload  # a StatusUpdate relies on its status staying the same object
    status = workload["status"] | {"admission": admission | {"podSetAssignments": wanted}}
    return workload | {"status": status}


def completed(workload: Json) -> Json | None:
    """The Workload with both spellings, if someone else wrote its spec with one."""
    spec = workload["spec"]
    if "priorityClassName" not in spec and names.ORIGIN_LABEL in labels_of(workload):
        return None  # a copy from a stock manager, which is not worth a write for each job
    wanted = both(current(workload))
    return None if wanted["spec"] == spec else wanted
