"""The ConfigMaps and Secrets that are copied to a worker with a job.

On the worker each is owned by the copies of all the jobs that use it, so that cluster's garbage
collector removes it after the last of them, whether or not the manager is there to see it.
"""

from collections.abc import Iterator
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.actions import Create, Update
from fleetqueue.api.objects import Json, dig, is_deleting, key_of, labels_of, with_metadata
from fleetqueue.multikueue.shared_workers import manager_of
from fleetqueue.workload.model import AnyWorkload, WorkloadCopy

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
# Every cluster has its own.
_ROOT_CERTIFICATE = "kube-root-ca.crt"
_ACCOUNT_TOKEN = "kubernetes.io/service-account-token"


def referenced(workload: AnyWorkload, kind: str) -> list[str]:
    pods = [dig(pod_set, "template", "spec") for pod_set in workload.pod_sets]
    return sorted(set(_names_in(pods, _REFERENCES[kind])) - {_ROOT_CERTIFICATE})


def delivery(original: Json, remote: Json | None, copy: WorkloadCopy) -> Create | Update | None:
    """None if there is nothing to do, or the worker has one of its own."""
    origin, manager = copy.labels[names.ORIGIN_LABEL], manager_of(copy.stored)
    if original.get("type") == _ACCOUNT_TOKEN:
        return None
    content = {field: original[field] for field in _CONTENT if field in original}
    owner = copy.reference
    if remote is None:
        namespace, _, name = key_of(original).partition("/")
        metadata: Json = {"namespace": namespace, "name": name, "ownerReferences": [owner]}
        metadata["labels"] = {names.ORIGIN_LABEL: origin}
        metadata["annotations"] = {names.MANAGER_ANNOTATION: manager} if manager else {}
        typed = {field: original[field] for field in ("apiVersion", "kind")}
        return Create(typed | {"metadata": metadata} | content)
    ours = labels_of(remote).get(names.ORIGIN_LABEL) == origin
    if not ours or manager_of(remote) not in (None, manager) or is_deleting(remote):
        return None
    owners = remote["metadata"].get("ownerReferences", [])
    rest = {field: value for field, value in remote.items() if field not in _CONTENT}
    wanted = with_metadata(rest, ownerReferences=owners + [owner] * (owner not in owners)) | content
    return None if wanted == remote else Update(wanted)


def _names_in(node: Any, fields: dict[str, str]) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _names_in(item, fields)
    elif isinstance(node, dict):
        for field, value in node.items():
            if field not in fields:
                yield from _names_in(value, fields)
                continue
            for reference in value if isinstance(value, list) else [value]:
                # A projected volume says "name" where a plain one says "secretName".
                if name := dig(reference, fields[field]) or dig(reference, "name"):
                    yield str(name)
