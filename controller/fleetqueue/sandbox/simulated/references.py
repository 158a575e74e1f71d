"""The ConfigMaps and Secrets that a pod needs, and what a kubelet says when one is missing."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from fleetqueue.api.objects import Json, dig, join_key, namespace_of

# Every pod's token volume has it, and its publisher need not run for simulated nodes.
_ROOT_CERTIFICATE = "ConfigMap", "kube-root-ca.crt"
_KINDS = {"configMap": "ConfigMap", "secret": "Secret"}
_NO_VOLUME_KEY = {
    "ConfigMap": "configmap references non-existent config key",
    "Secret": "references non-existent secret key",
}

Contents = Mapping[str, Mapping[str, Collection[str]]]
"""The keys that each object has, by its kind and then its `namespace/name`."""


class Reference(NamedTuple):
    kind: str
    name: str
    keys: tuple[str, ...]


def keys_of(obj: Json) -> frozenset[str]:
    return frozenset([*(obj.get("data") or ()), *(obj.get("binaryData") or ())])


def of_pod(pod: Json) -> set[Reference]:
    volumes = (r for volume in _mounted(pod) for r in _of_volume(volume))
    return {*volumes, *(r for container in _containers(pod) for r in _of_environment(container))}


def mount_errors(pod: Json, contents: Contents) -> Iterator[str]:
    for volume in _mounted(pod):
        errors = []
        for kind, name, keys in _of_volume(volume):
            present = contents[kind].get(join_key(namespace_of(pod), name))
            if present is None:
                errors.append(f'{kind.lower()} "{name}" not found')
            else:
                errors += [f"{_NO_VOLUME_KEY[kind]}: {k}" for k in keys if k not in present][:1]
        if errors:
            cause = errors[0] if len(errors) == 1 else f"[{', '.join(errors)}]"
            yield f'MountVolume.SetUp failed for volume "{volume["name"]}" : {cause}'


def environment_error(pod: Json, container: Json, contents: Contents) -> str | None:
    for kind, name, keys in _of_environment(container):
        where = join_key(namespace_of(pod), name)
        if (present := contents[kind].get(where)) is None:
            return f'{kind.lower()} "{name}" not found'
        for key in keys:
            if key not in present:
                return f"couldn't find key {key} in {kind} {where}"
    return None


def _containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def _mounted(pod: Json) -> list[Json]:
    """List the volumes that a container mounts. A kubelet sets up no others."""
    used = {mount["name"] for c in _containers(pod) for mount in c.get("volumeMounts", ())}
    return [volume for volume in pod["spec"].get("volumes", ()) if volume["name"] in used]


def _of_volume(volume: Json) -> Iterator[Reference]:
    for source in dig(volume, "projected", "sources") or [volume]:
        for field, kind in _KINDS.items():
            yield from _required(kind, source.get(field))


def _of_environment(container: Json) -> Iterator[Reference]:
    values = [variable.get("valueFrom") or {} for variable in container.get("env", ())]
    for source in (*container.get("envFrom", ()), *values):
        for field, kind in _KINDS.items():
            yield from _required(kind, source.get(f"{field}Ref") or source.get(f"{field}KeyRef"))


def _required(kind: str, selector: Json | None) -> Iterator[Reference]:
    if selector and not selector.get("optional"):
        name = selector.get("secretName") or selector.get("name", "")
        items = [selector] if "key" in selector else selector.get("items", ())
        if (kind, name) != _ROOT_CERTIFICATE:
            yield Reference(kind, name, tuple(item["key"] for item in items))
