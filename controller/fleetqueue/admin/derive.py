"""The part of `join` that gives a worker without queues its flavors and a ClusterQueue."""

from collections.abc import Iterator
from functools import partial

from fleetqueue.admin.changes import Changes
from fleetqueue.admin.manager import fill
from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, dig, with_metadata
from fleetqueue.api.resources import CLUSTER_QUEUE, CONFIG_MAP, NODE, RESOURCE_FLAVOR
from fleetqueue.clusters.queue_cache import QueueConfigCache
from fleetqueue.kube.store import Store
from fleetqueue.nodes import derived_flavors, derived_queue, gpus
from fleetqueue.nodes.model import NodeInfo
from fleetqueue.queues.config import AUTOSCALED, QueueConfig

# The cluster autoscaler keeps this, also where a cloud runs it out of sight.
AUTOSCALER_STATUS = "kube-system/cluster-autoscaler-status"


async def derive(there: Changes, manager: QueueConfig, scaling: str) -> list[str]:
    """Returns what is left for the administrator to do."""
    cache, nodes = QueueConfigCache(), Store(NODE, NodeInfo.of, keeps_objects=False)
    await fill(there.client, cache.cluster_queues, cache.flavors, cache.checks)
    stored = cache.cluster_queues.get(names.DERIVED_QUEUE)
    if cache.cluster_queues.summaries and not (stored and derived_queue.follows_nodes(stored)):
        first = min(cache.cluster_queues.summaries)
        there.say(f'worker: ClusterQueue "{first}" is hand-written, so the queues are unchanged')
        return []
    await fill(there.client, nodes)
    asked = {names.NODES_ANNOTATION: scaling} if scaling else {}
    scaling = scaling or annotations_of(stored or {}).get(names.NODES_ANNOTATION, "")
    if not scaling and await there.client.get(CONFIG_MAP, AUTOSCALER_STATUS):
        scaling = AUTOSCALED
    flavors = {name: cache.flavors.get(name) or {} for name in cache.flavors.summaries}
    flavors |= {n: _noted(f, asked) for n, f in flavors.items() if derived_flavors.is_derived(f)}
    suggested = {name: spec.node_labels or {} for name, spec in manager.flavors.items()}

    def derived(queue: Json | None) -> derived_queue.Derived:
        queue = _noted(
            queue or derived_queue.new(), {names.NODES_ANNOTATION: scaling} if scaling else {}
        )
        snapshot = derived_queue.Snapshot(queue, nodes.summaries, flavors, cache.current, suggested)
        return derived_queue.derive(snapshot, shrink=True)

    def flavor(name: str, found: Json | None) -> Json:
        if found and not derived_flavors.is_derived(found):
            return found
        return derived_flavors.flavor(
            name, result.pools[name], found and _noted(found, asked), scaling
        )

    result = derived(stored)
    for name in result.flavors:
        await there.edit(RESOURCE_FLAVOR, name, partial(flavor, name))
    await there.edit(CLUSTER_QUEUE, names.DERIVED_QUEUE, lambda found: derived(found).queue)
    for line in _summary(result, manager):
        there.say(f"  {line}")
    if not result.pools:
        there.say("  no flavor yet: it has no node that could run jobs")
    return [f'node "{name}" has no quota: {why}' for name, why in sorted(result.left_out.items())]


def _noted(obj: Json, notes: dict[str, str]) -> Json:
    return with_metadata(obj, annotations=annotations_of(obj) | notes) if notes else obj


def _summary(derived: derived_queue.Derived, manager: QueueConfig) -> Iterator[str]:
    for group in derived.queue["spec"].get("resourceGroups") or ():
        shown = [*gpus.among(group["coveredResources"]), "cpu", "memory"]
        for entry in (entry for entry in group["flavors"] if entry["name"] in derived.flavors):
            name, quotas = entry["name"], {r["name"]: r["nominalQuota"] for r in entry["resources"]}
            flavor, count = derived.flavors[name], len(derived.pools[name].nodes)
            labels = ",".join(map("=".join, (dig(flavor, "spec", "nodeLabels") or {}).items()))
            size = ", ".join(f"{quotas[r]} {r}" for r in shown if str(quotas.get(r, 0)) != "0")
            if name in derived.autoscaled:
                size = f"autoscaled, with quota for {derived_queue.AUTOSCALED_NODES} nodes"
            nodes = f"{count} node{'s' * (count > 1)}" + (labels and f" with {labels}")
            note = "" if name in manager.flavors else "; the manager has no flavor of this name"
            yield f"{name}: {nodes}: {size}{note}"
