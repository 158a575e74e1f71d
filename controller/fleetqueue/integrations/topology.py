"""Checks a pod template's topology annotations, and turns them into its `topologyRequest`."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import orjson
from pydantic import TypeAdapter, ValidationError

from fleetqueue.api.models.topology import MAX_SLICE_LAYERS, LabelKey, SliceLayer
from fleetqueue.api.names import TOPOLOGY_PREFIX
from fleetqueue.api.objects import Json, annotations_of
from fleetqueue.integrations.interface import PodSet

INDEXING = frozenset(("podIndexLabel", "subGroupIndexLabel", "subGroupCount"))
"""The fields of a request that say how pods are numbered, and ask for nothing."""

_REQUIRED, _PREFERRED, _UNCONSTRAINED = _MODES = (
    "required-topology",
    "preferred-topology",
    "unconstrained-topology",
)
_SLICE_LEVEL, _SLICE_SIZE = "slice-required-topology", "slice-size"
_LAYERS, _GROUP = "slice-required-topology-constraints", "group-name"
_TRUE, _FALSE = ["1", "t", "T", "true", "True", "TRUE"], ["0", "f", "F", "false", "False", "FALSE"]
# Kueue's Workload takes no longer one, though a Topology does.
_MAX_LEVEL_LENGTH = 63
_MAX_PODS = 2**31 - 1
_LABEL_KEY, _LAYER_LIST = TypeAdapter(LabelKey), TypeAdapter(list[SliceLayer])


def request_of(template: Json, indexing: Mapping[str, str | int]) -> Json:
    """Returns the fields to add to the pod set. `indexing` says how the kind numbers its pods."""
    asked = _asked(template)
    request = _level(asked) | _slices(asked) | dict(indexing)
    return {"topologyRequest": request} if request else {}


def fault(pod_sets: Sequence[PodSet], *, whole: bool = True) -> str | None:
    """`whole` is false for one Pod of a group, which says nothing of the others."""
    groups: dict[str, list[PodSet]] = defaultdict(list)
    for pod_set in pod_sets:
        asked = _asked(pod_set.template)
        for key, cause in _faults(asked, pod_set.size if whole else _MAX_PODS):
            return f'pod set "{pod_set.name}": annotation {TOPOLOGY_PREFIX}{key}: {cause}'
        if whole and _GROUP in asked:
            groups[asked[_GROUP]].append(pod_set)
    for name, members in groups.items():
        if group_fault := _group_fault(members):
            return f'annotation {TOPOLOGY_PREFIX}{_GROUP}: group "{name}" {group_fault}'
    return None


def _asked(template: Json) -> dict[str, str]:
    return {
        key.removeprefix(TOPOLOGY_PREFIX): value
        for key, value in annotations_of(template).items()
        if key.startswith(TOPOLOGY_PREFIX) and isinstance(value, str)
    }


def _level(asked: dict[str, str]) -> Json:
    for mode in ("required", "preferred"):
        if level := asked.get(f"{mode}-topology"):
            group = asked.get(_GROUP)
            return {mode: level} | ({"podSetGroupName": group} if group else {})
    flag = asked.get(_UNCONSTRAINED)
    return {"unconstrained": flag in _TRUE} if flag else {}


def _slices(asked: dict[str, str]) -> Json:
    with suppress(KeyError, ValueError):
        return {"podsetSliceRequiredTopologyConstraints": orjson.loads(asked[_LAYERS])}
    level, size = asked.get(_SLICE_LEVEL), _number(asked.get(_SLICE_SIZE, ""))
    return {"podSetSliceRequiredTopology": level, "podSetSliceSize": size} if level and size else {}


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _conflicts(asked: dict[str, str]) -> Iterator[tuple[str, str]]:
    excluded = [
        *itertools.combinations(_MODES, 2),
        *itertools.product((_LAYERS, _GROUP), (_SLICE_LEVEL, _SLICE_SIZE)),
        (_GROUP, _LAYERS),
    ]
    for one, other in excluded:
        if one in asked and other in asked:
            yield one, f"cannot be combined with {TOPOLOGY_PREFIX}{other}; remove one"
    for one, other in itertools.permutations((_SLICE_LEVEL, _SLICE_SIZE)):
        if one in asked and other not in asked:
            yield one, f"needs {TOPOLOGY_PREFIX}{other} too"


def _faults(asked: dict[str, str], pods: int) -> Iterator[tuple[str, str]]:
    """Yields each annotation that is at fault, with the cause."""
    yield from _conflicts(asked)
    for key in (_REQUIRED, _PREFERRED, _SLICE_LEVEL):
        if key in asked and not _is_level(asked[key]):
            yield key, f"must be a node label's key, of up to {_MAX_LEVEL_LENGTH} characters"
    if asked.get(_UNCONSTRAINED, "true") not in (*_TRUE, *_FALSE):
        yield _UNCONSTRAINED, 'must be "true" or "false"'
    if _SLICE_SIZE in asked and not 1 <= _number(asked[_SLICE_SIZE]) <= pods:
        yield _SLICE_SIZE, f"must be a number from 1 to the pod set's {pods} pods"
    if _LAYERS in asked and (cause := _layers_fault(asked[_LAYERS], pods)):
        yield _LAYERS, cause
    if asked.get(_GROUP, "").isdecimal():
        yield _GROUP, "must not be a number"
    if _GROUP in asked and not asked.keys() & {_REQUIRED, _PREFERRED}:
        yield _GROUP, f"needs {TOPOLOGY_PREFIX}{_REQUIRED} or {TOPOLOGY_PREFIX}{_PREFERRED} too"


def _is_level(text: str) -> bool:
    try:
        return len(_LABEL_KEY.validate_python(text)) <= _MAX_LEVEL_LENGTH
    except ValidationError:
        return False


def _layers_fault(text: str, pods: int) -> str | None:
    try:
        layers = _LAYER_LIST.validate_json(text)
    except ValidationError:
        layers = []
    if not (1 <= len(layers) <= MAX_SLICE_LAYERS and all(_is_level(x.topology) for x in layers)):
        example = '{"topology": "example.com/rack", "size": 8}'
        return f"must be a JSON list of 1 to {MAX_SLICE_LAYERS} layers, each like {example}"
    if len({layer.topology for layer in layers}) < len(layers):
        return "names a level twice; keep one"
    if layers[0].size > pods:
        return f"the first size must not exceed the pod set's {pods} pods"
    if any(outer.size % inner.size for outer, inner in itertools.pairwise(layers)):
        return "each size must divide the one before it"
    return None


def _group_fault(members: Sequence[PodSet]) -> str | None:
    if len(members) != 2:
        return f"has {len(members)} pod set(s); it needs two, a leader and its workers"
    if all(member.size != 1 for member in members):
        return "needs a leader: one of its pod sets must have exactly one pod"
    if _level(_asked(members[0].template)) != _level(_asked(members[1].template)):
        return "needs the same required or preferred level in both its pod sets"
    return None
