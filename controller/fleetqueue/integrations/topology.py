"""Turns a pod template's topology annotations into its pod set's `topologyRequest`.

Only a worker that runs Kueue acts on the request. It admits the Workload before it sees the job, so
the annotations alone would come too late.
"""

from contextlib import suppress

import orjson

from fleetqueue.api.objects import Json, annotations_of

_PREFIX = "kueue.x-k8s.io/podset-"
_TRUE = ("1", "t", "true")


def request_of(template: Json, **indexing: str | int) -> Json:
    """Returns the fields to add to the pod set. `indexing` says how the kind numbers its pods."""
    asked = {
        key.removeprefix(_PREFIX): value
        for key, value in annotations_of(template).items()
        if key.startswith(_PREFIX) and isinstance(value, str)
    }
    request = _level(asked) | _slices(asked)
    return {"topologyRequest": request | indexing} if request else {}


def _level(asked: dict[str, str]) -> Json:
    for mode in ("required", "preferred"):
        if level := asked.get(f"{mode}-topology"):
            group = asked.get("group-name")
            return {mode: level} | ({"podSetGroupName": group} if group else {})
    flag = asked.get("unconstrained-topology")
    return {"unconstrained": flag.lower() in _TRUE} if flag else {}


def _slices(asked: dict[str, str]) -> Json:
    # The worker's webhook refuses a job whose annotations are malformed, and says why.
    with suppress(KeyError, ValueError):
        layers = orjson.loads(asked["slice-required-topology-constraints"])
        return {"podsetSliceRequiredTopologyConstraints": layers}
    level, size = asked.get("slice-required-topology"), asked.get("slice-size", "")
    if level and size.isdecimal() and len(size) < 10:
        return {"podSetSliceRequiredTopology": level, "podSetSliceSize": int(size)}
    return {}
