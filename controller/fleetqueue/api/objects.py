"""Kubernetes objects as plain JSON, which is how they travel on the hot path."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import orjson

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind, and where an API server keeps it."""

    api_version: str
    kind: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def root(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version}"

    def collection(self, namespace: str = "") -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{self.root}{scope}/{self.plural}"

    def path(self, key: str) -> str:
        namespace, name = split_key(key)
        return f"{self.collection(namespace)}/{quote(name, safe='')}"

    def describes(self, typed: Json) -> bool:
        """Whether an object or owner reference is of this kind, in any version."""
        return (
            typed.get("kind") == self.kind
            and typed.get("apiVersion", "").rpartition("/")[0] == self.group
        )

    def new(self, key: str, **fields: Any) -> Json:
        namespace, name = split_key(key)
        metadata = {"name": name, **fields.pop("metadata", {})}
        if namespace:
            metadata["namespace"] = namespace
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, **fields}


def join_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def split_key(key: str) -> tuple[str, str]:
    namespace, slash, name = key.partition("/")
    return (namespace, name) if slash else ("", key)


def key_of(obj: Json) -> str:
    return join_key(namespace_of(obj), obj["metadata"].get("name", ""))


def namespace_of(obj: Json) -> str:
    return str(obj["metadata"].get("namespace", ""))


def dig(obj: Any, *path: str) -> Any:
    """The value at a path, or None if a step is missing."""
    for step in path:
        if not isinstance(obj, dict):
            return None
        obj = obj.get(step)
    return obj


def put(obj: Json, key: str, value: Any) -> None:
    """Set a field, or leave it out when empty, as the API server would."""
    if value:
        obj[key] = value
    else:
        obj.pop(key, None)


def labels_of(obj: Json) -> dict[str, str]:
    return dig(obj, "metadata", "labels") or {}


def annotations_of(obj: Json) -> dict[str, str]:
    return dig(obj, "metadata", "annotations") or {}


def finalizers_of(obj: Json) -> list[str]:
    return obj["metadata"].get("finalizers") or []


def is_deleting(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def controller_of(obj: Json) -> Json | None:
    owners: list[Json] = obj["metadata"].get("ownerReferences") or []
    for owner in owners:
        if owner.get("controller"):
            return owner
    return None


def clone(obj: Json) -> Json:
    copy: Json = orjson.loads(orjson.dumps(obj))
    return copy


def with_metadata(obj: Json, **fields: Any) -> Json:
    return {**obj, "metadata": {**obj["metadata"], **fields}}


def without_finalizer(obj: Json, finalizer: str) -> Json:
    return with_metadata(obj, finalizers=[f for f in finalizers_of(obj) if f != finalizer])
