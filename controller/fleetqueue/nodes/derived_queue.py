"""The ClusterQueue that `join` derives from a worker's nodes, and its operator keeps current.

An annotation has a digest of each quota as it was last derived. One that differs from its digest
has been edited by hand, and is left alone.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetqueue.api import names, quantity
from fleetqueue.api.objects import Json, annotations_of, dig, is_deleting, with_metadata
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.nodes import derived_flavors, gpus
from fleetqueue.nodes.derived_flavors import Labels, Pool
from fleetqueue.nodes.devices import PREFIX as CLASS_PREFIX
from fleetqueue.nodes.model import NodeInfo, Resources
from fleetqueue.queues.config import AUTOSCALED, QueueConfig

# An autoscaler's limit cannot be read, so the manager's quota is the limit.
AUTOSCALED_NODES = 1000
MAX_FLAVORS = MAX_RESOURCES = 64


@dataclass(frozen=True)
class Snapshot:
    queue: Json
    nodes: Mapping[str, NodeInfo]
    flavors: Mapping[str, Json]
    config: QueueConfig
    suggested: Mapping[str, Labels] = field(default_factory=dict)


class Derived(NamedTuple):
    queue: Json
    flavors: dict[str, Json]
    """Those that have nodes."""
    pools: dict[str, Pool]
    autoscaled: set[str]
    left_out: dict[str, str]
    """Why each of these nodes is in no flavor."""


def new() -> Json:
    metadata = {"annotations": {names.DERIVED_ANNOTATION: ""}}
    spec = {"namespaceSelector": {}, "preemption": {"withinClusterQueue": "LowerPriority"}}
    return CLUSTER_QUEUE.new(names.DERIVED_QUEUE, metadata=metadata, spec=spec)


def follows_nodes(queue: Json) -> bool:
    groups = dig(queue, "spec", "resourceGroups") or ()
    marked = names.DERIVED_ANNOTATION in annotations_of(queue)
    return marked and len(groups) < 2 and not is_deleting(queue)


def derive(snapshot: Snapshot, *, shrink: bool) -> Derived:
    """Cordoned and unready nodes count. No quota falls below what is reserved."""
    queue = snapshot.queue
    scaling = annotations_of(queue).get(names.NODES_ANNOTATION, "")
    pools, left_out = derived_flavors.pools(snapshot.nodes, snapshot.flavors, snapshot.suggested)
    listed = {f["name"]: f for g in queue["spec"].get("resourceGroups") or () for f in g["flavors"]}
    digests = annotations_of(queue)[names.DERIVED_ANNOTATION].split()
    edited = {name for name, entry in listed.items() if _digest(entry) not in digests}
    # Last come the flavors with GPUs, so that jobs that need none leave them free.
    added = sorted(pools.keys() - listed.keys())[: MAX_FLAVORS - len(listed)]
    order = [*listed, *added]
    order.sort(key=lambda name: name != derived_flavors.CPU or name in listed)
    flavors = {
        name: derived_flavors.flavor(name, pools[name], snapshot.flavors.get(name), scaling)
        for name in order
        if name in pools
    }
    quotas, autoscaled = {}, set()
    for name in order:
        before, pool = _amounts(listed.get(name, {}), "nominalQuota"), pools.get(name)
        stated = annotations_of(flavors.get(name) or snapshot.flavors.get(name) or {})
        # A pool without nodes may have been scaled to zero.
        seen = pool.scaling if pool else AUTOSCALED
        if stated.get(names.NODES_ANNOTATION, scaling or seen) == AUTOSCALED:
            autoscaled.add(name)
        quota = _size(pool, name in autoscaled) - _given_elsewhere(name, snapshot.config)
        floor = _reserved(queue, name) & before if shrink and name not in autoscaled else before
        quotas[name] = before if name in edited else quota | floor
    queue = _with_quotas(queue, quotas, listed, edited)
    return Derived(queue, flavors, pools, autoscaled - edited, left_out)


def _size(pool: Pool | None, autoscaled: bool) -> Counter[str]:
    total = Counter[str]()
    for amounts in map(_offered, pool.nodes if pool else ()):
        if autoscaled:
            total |= Counter({name: n * AUTOSCALED_NODES for name, n in amounts.items()})
        else:
            total.update(amounts)
    return total


def _offered(node: NodeInfo) -> Resources:
    """An unhealthy GPU leaves `allocatable`, but not `capacity`."""
    devices = {name: units for name, units in node.capacity.items() if "/" in name}
    listed = {**node.allocatable, **devices}.items()
    left_out = "pods", "attachable-volumes", CLASS_PREFIX
    return {name: n for name, n in listed if not name.startswith(left_out)}


def _given_elsewhere(flavor: str, config: QueueConfig) -> Counter[str]:
    total = Counter[str]()
    for name, queue in config.cluster_queues.items():
        if name != names.DERIVED_QUEUE and not config.multikueue_check(name):
            total.update({fr[1]: units for fr, units in queue.nominal.items() if fr[0] == flavor})
    return total


def _reserved(queue: Json, flavor: str) -> Counter[str]:
    listed = dig(queue, "status", "flavorsReservation") or ()
    return _amounts(next((entry for entry in listed if entry["name"] == flavor), {}), "total")


def _amounts(entry: Json, amount: str) -> Counter[str]:
    listed = entry.get("resources", ())
    return Counter({r["name"]: quantity.parse_units(r["name"], r.get(amount, 0)) for r in listed})


def _digest(entry: Json) -> str:
    """Of the amounts and not their spelling, which Kueue changes."""
    limits = [sorted(r.keys() - {"name", "nominalQuota"}) for r in entry["resources"]]
    content = sorted((+_amounts(entry, "nominalQuota")).items()), [each for each in limits if each]
    return f"{entry['name']}={derived_flavors.digest(content)}"


def _with_quotas(
    queue: Json, quotas: Mapping[str, Counter[str]], listed: Mapping[str, Json], edited: set[str]
) -> Json:
    before = [
        name for g in queue["spec"].get("resourceGroups") or () for name in g["coveredResources"]
    ]
    named = {name for quota in quotas.values() for name in quota}
    first = [name for name in ("cpu", "memory", *gpus.among(named)) if name in named]
    covered = list(dict.fromkeys((*before, *first, *sorted(named))))[:MAX_RESOURCES]
    entries = []
    for flavor, quota in quotas.items():
        stored = {r["name"]: r for r in dig(listed.get(flavor), "resources") or ()}
        amounts = _amounts(listed.get(flavor, {}), "nominalQuota")
        resources = [
            stored[name]
            if name in stored and amounts[name] == quota[name]
            else {"name": name, "nominalQuota": quantity.format_units(name, quota[name])}
            for name in covered
        ]
        entries.append({"name": flavor, "resources": resources})
    if not (entries and covered):
        return queue
    digests = " ".join(_digest(entry) for entry in entries if entry["name"] not in edited)
    notes = annotations_of(queue) | {names.DERIVED_ANNOTATION: digests}
    spec = queue["spec"] | {"resourceGroups": [{"coveredResources": covered, "flavors": entries}]}
    return with_metadata(queue, annotations=notes) | {"spec": spec}
