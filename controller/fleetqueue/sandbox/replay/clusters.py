"""The clusters of a replay: each one's nodes and queues, as a sandbox would have them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from fleetqueue.api import conditions, documents, names, resources
from fleetqueue.api.config import Configuration
from fleetqueue.api.documents import BadDocument
from fleetqueue.api.objects import Json, dig, key_of, namespace_of, with_metadata
from fleetqueue.api.versions import conversion
from fleetqueue.clusters.queue_cache import QueueConfigCache
from fleetqueue.nodes.model import NodeInfo
from fleetqueue.queues.config import QueueConfig
from fleetqueue.sandbox import manifests
from fleetqueue.sandbox.layout import MANAGER, Layout, Worker
from fleetqueue.sandbox.nodes import Node

_NAMESPACED = "LocalQueue", "LimitRange", "ResourceClaimTemplate"


class ClusterSpec(NamedTuple):
    name: str
    queues: QueueConfig
    nodes: Mapping[str, NodeInfo]
    labels: Mapping[str, str] = {}


def of(layout: Layout, settings: Configuration) -> list[ClusterSpec]:
    """The manager comes first."""
    named = layout.nodes("replayed")
    nodes = {name: [Node.of(*each) for each in found.items()] for name, found in named.items()}
    clusters = []
    for _, name, spec in layout.clusters():
        if name == MANAGER:
            of_workers = [node for worker in layout.workers for node in nodes[worker.name]]
            fleet = {"clusters": [worker.name for worker in layout.workers]}
            objects = [resources.MULTIKUEUE_CONFIG.new("fleet", spec=fleet)]
            objects += manifests.for_manager(of_workers)
        else:
            objects = manifests.for_worker(nodes[name])
        try:
            if spec.queues:
                objects = manifests.without_queues(objects) + _read(spec.queues)
            queues = config_of(objects, settings)
        except BadDocument as error:
            raise BadDocument(f'{spec.queues}, the queues of "{name}": {error}') from None
        infos = {node.name: NodeInfo.of(node.manifest("simulated")) for node in nodes[name]}
        labels = spec.labels if isinstance(spec, Worker) else {}
        clusters.append(ClusterSpec(name, queues, infos, labels | {names.NAME_LABEL: name}))
    return clusters


def config_of(objects: Sequence[Json], settings: Configuration) -> QueueConfig:
    """Every AdmissionCheck is active, and every namespace that has a LocalQueue exists."""
    cache = QueueConfigCache(settings)
    stores = {store.resource.kind: store for store in cache.stores.values()}
    for obj in (*_namespaces(objects), *objects):
        if (store := stores.get(obj["kind"])) is None:
            continue
        obj = conversion.convert(obj, store.resource.api_version)
        if obj["kind"] in _NAMESPACED:
            obj = with_metadata(obj, namespace=namespace_of(obj) or "default")
        if obj["kind"] == "AdmissionCheck":
            active = {"type": conditions.ACTIVE, "status": "True", "reason": "Active"}
            obj["status"] = {"conditions": [active | {"message": ""}]}
        if obj["kind"] == "Namespace":
            labels = dig(obj, "metadata", "labels") or {}
            obj["metadata"]["labels"] = labels | {"kubernetes.io/metadata.name": key_of(obj)}
        try:
            store.summaries[key_of(obj)] = store.summarize(obj)
        except (ValueError, LookupError, TypeError) as error:
            cause = "its spec is incomplete"
            if isinstance(error, ValidationError):
                cause = documents.first_fault(error, "spec")
            raise BadDocument(f'{obj["kind"]} "{key_of(obj)}": {cause}') from None
    return cache.current


def _namespaces(objects: Iterable[Json]) -> list[Json]:
    used = {namespace_of(obj) or "default" for obj in objects if obj["kind"] == "LocalQueue"}
    return [resources.NAMESPACE.new(name) for name in sorted(used)]


def _read(path: Path) -> list[Json]:
    listed = documents.read_all(path.read_bytes())
    objects = [obj for each in listed for obj in dig(each, "items") or [each]]
    for number, obj in enumerate(objects, 1):
        fields = dig(obj, "apiVersion"), dig(obj, "kind"), dig(obj, "metadata", "name")
        if not all(isinstance(field, str) for field in fields):
            raise BadDocument(f"object {number} needs apiVersion, kind and metadata.name")
    return objects
