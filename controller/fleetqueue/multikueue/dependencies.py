"""The ConfigMaps, Secrets and headless Services that are copied to a worker with a job.

On the worker each is owned by the copies of all the jobs that use it, so that cluster's garbage
collector removes it after the last of them, whether or not the manager is there to see it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from fleetqueue.api import names
from fleetqueue.api.actions import Create, Update
from fleetqueue.api.conditions import ADMITTED
from fleetqueue.api.config import Placement
from fleetqueue.api.objects import (
    Json,
    Resource,
    dig,
    is_deleting,
    key_of,
    labels_of,
    with_metadata,
)
from fleetqueue.api.resources import CONFIG_MAP, SECRET, SERVICE
from fleetqueue.multikueue.shared_workers import manager_of
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload.model import AnyWorkload, WorkloadCopy

# Pods become ready without their Service, so readiness does not end the wait this early.
GRACE_SECONDS = 60

# Fields of a pod's spec that refer to an object, and which of their own fields names it.
_REFERENCES = {
    "ConfigMap": {"configMap": "name", "configMapRef": "name", "configMapKeyRef": "name"},
    "Secret": {
        "secret": "secretName",
        "secretRef": "name",
        "secretKeyRef": "name",
        "imagePullSecrets": "name",
        "nodePublishSecretRef": "name",
    },
}
_CONTENT = ("data", "binaryData", "type")
# The rest, such as the IP families, is for each cluster to fill in.
_SERVICE_FIELDS = ("clusterIP", "selector", "ports", "publishNotReadyAddresses")
# Every cluster has its own.
_ROOT_CERTIFICATE = "kube-root-ca.crt"
_ACCOUNT_TOKEN = "kubernetes.io/service-account-token"


class Dependency(NamedTuple):
    resource: Resource
    name: str
    optional: bool = False

    def absence(self, worker: str) -> str:
        return (
            ""
            if self.optional
            else (
                f'{self.resource.kind} "{self.name}" is neither on the manager nor on worker '
                f'"{worker}"; create it on the manager, and it will be sent'
            )
        )

    def refusal(self, worker: str) -> str:
        return (
            f'{self.resource.kind} "{self.name}" may not be sent to worker "{worker}"; '
            "unless it is there already, have `fleetqueue join` run again"
        )


def of(workload: AnyWorkload, settings: Placement) -> list[Dependency]:
    pods = [dig(pod_set, "template", "spec") for pod_set in workload.pod_sets]
    found = []
    for resource, wanted in (
        (CONFIG_MAP, settings.copy_config_maps),
        (SECRET, settings.copy_secrets),
    ):
        references = set(_references_in(pods, _REFERENCES[resource.kind]) if wanted else ())
        found += [
            Dependency(resource, name, optional=(name, False) not in references)
            for name in sorted({name for name, _ in references} - {_ROOT_CERTIFICATE})
        ]
    subdomains = {dig(pod, "subdomain") for pod in pods if settings.copy_services} - {None, ""}
    return found + [Dependency(SERVICE, name) for name in sorted(subdomains)]


def are_awaited(view: WorkerView, now: float) -> bool:
    """True while a job may still gain from a dependency that comes late."""
    if view.copy is None or view.job is None or not view.copy.may_run or view.is_ending:
        return False
    return not view.job.pods_ready or now < view.copy.since(ADMITTED) + GRACE_SECONDS


def delivery(original: Json, remote: Json | None, copy: WorkloadCopy) -> Create | Update | None:
    """None if there is nothing to do, or the worker has one of its own."""
    origin, manager = copy.labels[names.ORIGIN_LABEL], manager_of(copy.stored)
    if (content := _content(original, remote)) is None:
        return None
    if remote is None:
        return Create(new_for(copy, original) | content)
    ours = labels_of(remote).get(names.ORIGIN_LABEL) == origin
    if not ours or manager_of(remote) not in (None, manager) or is_deleting(remote):
        return None
    rest = {field: value for field, value in remote.items() if field not in _CONTENT}
    wanted = also_owned_by(copy, rest) | content
    return None if wanted == remote else Update(wanted)


def new_for(copy: WorkloadCopy, original: Json) -> Json:
    """An object of the original's kind and name, with no content."""
    manager = manager_of(copy.stored)
    namespace, _, name = key_of(original).partition("/")
    metadata: Json = {"namespace": namespace, "name": name, "ownerReferences": [copy.reference]}
    metadata["labels"] = {names.ORIGIN_LABEL: copy.labels[names.ORIGIN_LABEL]}
    metadata["annotations"] = {names.MANAGER_ANNOTATION: manager} if manager else {}
    return {field: original[field] for field in ("apiVersion", "kind")} | {"metadata": metadata}


def also_owned_by(copy: WorkloadCopy, remote: Json) -> Json:
    owners, owner = remote["metadata"].get("ownerReferences", []), copy.reference
    return with_metadata(remote, ownerReferences=owners + [owner] * (owner not in owners))


def _content(original: Json, remote: Json | None) -> Json | None:
    """None for an object that means nothing on another cluster."""
    if not SERVICE.describes(original):
        content = {field: original[field] for field in _CONTENT if field in original}
        return None if original.get("type") == _ACCOUNT_TOKEN else content
    spec = original["spec"]
    if spec.get("clusterIP") != "None" or not spec.get("selector"):
        return None
    kept = {k: v for k, v in (dig(remote, "spec") or {}).items() if k not in _SERVICE_FIELDS}
    return {"spec": kept | {field: spec[field] for field in _SERVICE_FIELDS if field in spec}}


def _references_in(node: Any, fields: dict[str, str]) -> Iterator[tuple[str, bool]]:
    """Yields each name, and whether it is optional there."""
    if isinstance(node, list):
        for item in node:
            yield from _references_in(item, fields)
    elif isinstance(node, dict):
        for field, value in node.items():
            if field not in fields:
                yield from _references_in(value, fields)
                continue
            for reference in value if isinstance(value, list) else [value]:
                # A projected volume says "name" where a plain one says "secretName".
                if name := dig(reference, fields[field]) or dig(reference, "name"):
                    yield str(name), dig(reference, "optional") is True
