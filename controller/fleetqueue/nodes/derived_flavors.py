"""Sorts a worker's nodes into flavors: those that exist, and new ones named for the GPU type."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import orjson

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, dig, is_deleting, put, with_metadata
from fleetqueue.api.resources import RESOURCE_FLAVOR
from fleetqueue.nodes import gpus
from fleetqueue.nodes.model import NodeInfo
from fleetqueue.queues.config import AUTOSCALED, FIXED

UNTYPED, CPU = "gpu", "cpu"
MAX_TAINTS = 8
_KARPENTER = "karpenter.sh/nodepool"

Labels = Mapping[str, str]


@dataclass
class Pool:
    labels: Labels
    nodes: list[NodeInfo] = field(default_factory=list)

    @property
    def scaling(self) -> str:
        return AUTOSCALED if any(_KARPENTER in node.labels for node in self.nodes) else FIXED


def pools(
    nodes: Mapping[str, NodeInfo], flavors: Mapping[str, Json], suggested: Mapping[str, Labels]
) -> tuple[dict[str, Pool], dict[str, str]]:
    """The pools by flavor, and why each GPU node that is in none is not.

    `suggested` are the manager's flavors, whose names are used where their labels fit.
    """
    existing = {name: dig(obj, "spec", "nodeLabels") or {} for name, obj in flavors.items()}
    known = {name: labels for name, labels in suggested.items() if labels} | existing
    leaving = {name for name, obj in flavors.items() if is_deleting(obj)}
    selective = sorted(
        (name for name in known if known[name] and name not in leaving),
        key=lambda name: (name not in existing, -len(known[name]), name),
    )
    found: dict[str, Pool] = {}
    left_out, taken = {}, dict(existing)
    for node_name, node in sorted(nodes.items()):
        selecting = (n for n in selective if known[n].items() <= node.labels.items())
        name, labels = next(((n, known[n]) for n in selecting), None) or _new_flavor(node)
        if not name:
            continue
        if taken.setdefault(name, labels) != labels or name in leaving:
            left_out[node_name] = (
                f'ResourceFlavor "{name}" has other nodeLabels, or is being deleted'
            )
        else:
            found.setdefault(name, Pool(labels)).nodes.append(node)
    # A flavor without labels would put its jobs on the GPUs of the others.
    has_types = _has_typed_gpus(found) or any(gpus.type_of(each) for each in existing.values())
    if UNTYPED in found and not found[UNTYPED].labels and has_types:
        untyped = set(map(id, found.pop(UNTYPED).nodes))
        cause = "its GPU type is unknown; label it gpu=TYPE"
        left_out |= {name: cause for name, node in nodes.items() if id(node) in untyped}
    return found, left_out


def _new_flavor(node: NodeInfo) -> tuple[str, Labels]:
    """No name for a node that is set aside, or whose GPUs have yet to appear."""
    typed = gpus.type_of(node.labels)
    if gpus.among(node.capacity):
        return typed or (UNTYPED, {})
    return ("" if typed or node.taints or not node.allocatable else CPU), {}


def _has_typed_gpus(found: Mapping[str, Pool]) -> bool:
    return any(gpus.among(n.capacity) for p in found.values() if p.labels for n in p.nodes)


def flavor(name: str, pool: Pool, found: Json | None, scaling: str) -> Json:
    """The ResourceFlavor as it should be. One that was written or edited by hand stays."""
    if found and not is_derived(found):
        return found
    spec = _spec(pool)
    obj = found or RESOURCE_FLAVOR.new(name)
    annotations = {names.NODES_ANNOTATION: scaling or pool.scaling} | annotations_of(obj)
    annotations[names.DERIVED_ANNOTATION] = digest(spec)
    return with_metadata(obj, annotations=annotations) | {"spec": spec}


def is_derived(obj: Json) -> bool:
    return annotations_of(obj).get(names.DERIVED_ANNOTATION) == digest(obj.get("spec") or {})


def digest(content: Json | Sequence[object]) -> str:
    return hashlib.sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]


def _spec(pool: Pool) -> Json:
    shared = sorted(set.intersection(*(set(node.taints) for node in pool.nodes)))
    # A taint that is named for a GPU only keeps away the pods that need none.
    for_gpus = gpus.among({taint.key for node in pool.nodes for taint in node.taints})
    others = [taint for taint in shared if taint.key not in for_gpus][:MAX_TAINTS]
    spec: Json = {}
    put(spec, "nodeLabels", dict(pool.labels))
    put(spec, "nodeTaints", [{k: v for k, v in t._asdict().items() if v} for t in others])
    put(spec, "tolerations", [{"key": key, "operator": "Exists"} for key in for_gpus])
    return spec
