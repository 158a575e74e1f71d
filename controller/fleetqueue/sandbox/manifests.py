"""The objects that make a sandbox's clusters a fleet, from the manifests in examples/."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from fleetqueue.admin import access, join
from fleetqueue.admin.changes import marked
from fleetqueue.admin.manager import CONFIG_MAP
from fleetqueue.api import quantity, resources
from fleetqueue.api.objects import Json, Resource, clone, with_metadata
from fleetqueue.sandbox.nodes import GPU, Node
from fleetqueue.sandbox.plan import NAMESPACE, Cluster

_RESOURCES = [*access.RESOURCES, CONFIG_MAP, *vars(resources).values()]
_QUEUE_KINDS = "ResourceFlavor", "ClusterQueue", "LocalQueue"


def shipped(directory: str) -> Path:
    """Find a directory in the wheel or, in an editable install, in the checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / directory).is_dir() else package.parents[1]) / directory


def examples() -> Path:
    return shipped("examples")


def load(name: str) -> list[Json]:
    return list(yaml.safe_load_all((examples() / name).read_bytes()))


def resource_of(obj: Json) -> Resource:
    return next(r for r in _RESOURCES if isinstance(r, Resource) and r.describes(obj))


def for_worker(nodes: Sequence[Node]) -> list[Json]:
    """The example's worker, with a flavor for each kind of node that this one has."""
    return _with_queues(load("fleet/worker.yaml"), nodes)


def for_manager(nodes: Sequence[Node]) -> list[Json]:
    """The example's manager, with the quota of all these nodes, and joined to no worker."""
    objects = [
        obj for obj in load("fleet/manager.yaml") if not obj["kind"].startswith("MultiKueue")
    ]
    return _with_queues(objects, nodes)


def connections(workers: Sequence[Cluster], kubeconfigs: Mapping[str, bytes]) -> list[Json]:
    """Build the objects that join the workers, marked so that `join` and `leave` may edit them."""
    example, fleet = load("fleet/manager.yaml")[:2]
    objects = []
    for worker in workers:
        cluster = with_metadata(clone(example), name=worker.name, labels=worker.labels)
        secret = join.secret_name(worker.name)
        cluster["spec"]["clusterSource"]["kubeConfig"]["location"] = secret
        data = {"kubeconfig": base64.b64encode(kubeconfigs[worker.name]).decode()}
        objects += [resources.SECRET.new(f"{NAMESPACE}/{secret}", data=data), cluster]
    fleet["spec"]["clusters"] = [worker.name for worker in workers]
    return [marked(obj) for obj in (*objects, fleet)]


def without_queues(objects: list[Json]) -> list[Json]:
    return [obj for obj in objects if obj["kind"] not in _QUEUE_KINDS]


def _with_queues(examples: list[Json], nodes: Sequence[Node]) -> list[Json]:
    pools: dict[str, list[Node]] = {}
    for node in nodes:
        pools.setdefault(node.flavor, []).append(node)
    objects = []
    for obj in examples:
        if obj["kind"] == "ResourceFlavor":
            # A manager needs labels only to tell one flavor from another.
            labelled = "spec" in obj or len(pools) > 1
            for name, [node, *others] in pools.items():
                spec: Json = {"nodeLabels": node.flavor_labels} if labelled else {}
                # Or a job would be pinned to nodes that refuse it, and hold their quota.
                if shared := [t for t in node.taints if all(t in other.taints for other in others)]:
                    spec["nodeTaints"] = shared
                objects.append(resources.RESOURCE_FLAVOR.new(name, spec=spec))
            continue
        if obj["kind"] == "ClusterQueue":
            # Last come the flavors with GPUs, so that jobs that need none leave them free.
            ordered = sorted(pools.items(), key=lambda pool: pool[1][0].resources[GPU] > 0)
            obj["spec"]["resourceGroups"][0]["flavors"] = [_quota(*pool) for pool in ordered]
        objects.append(obj)
    return objects


def _quota(flavor: str, nodes: list[Node]) -> Json:
    totals = {name: sum(node.resources[name] for node in nodes) for name in nodes[0].resources}
    quotas = [{"name": n, "nominalQuota": quantity.format_units(n, t)} for n, t in totals.items()]
    return {"name": flavor, "resources": quotas}
