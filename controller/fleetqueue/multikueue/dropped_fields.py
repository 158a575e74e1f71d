"""Finds the fields of a job that an API server has not kept."""

from collections.abc import Iterable, Iterator
from typing import Any

from fleetqueue.api.objects import Json, clone
from fleetqueue.integrations.paths import Path, value_at

# Every API server has these. If one goes missing, that cluster's admission policy wanted it so.
_LEFT_TO_POLICY = frozenset(
    (
        *("metadata", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"),
        *("limits", "requests", "env", "envFrom", "imagePullSecrets", "volumeMounts"),
        *("priorityClassName", "runtimeClassName", "dnsConfig"),
    )
)
# These have no feature gate either, so a job that uses no others needs no dry run.
_UNGATED = frozenset(
    (
        *("template", "spec", "suspend", "parallelism", "completions", "completionMode"),
        *("backoffLimit", "activeDeadlineSeconds", "manualSelector", "podReplacementPolicy"),
        *("containers", "initContainers", "restartPolicy", "terminationGracePeriodSeconds"),
        *("dnsPolicy", "schedulerName", "serviceAccount", "serviceAccountName", "securityContext"),
        *("name", "image", "imagePullPolicy", "command", "args", "workingDir"),
        *("terminationMessagePath", "terminationMessagePolicy"),
    )
)
_EMPTY: tuple[Any, ...] = (None, "", [], {})


def at_risk(job: Json) -> set[Path]:
    """Returns the fields of a Job or a Pod that may have a feature gate, without list indexes."""
    return set(filter(may_be_gated, _used(job["spec"], ("spec",))))


def may_be_gated(path: Path) -> bool:
    *_, parent, name = (step for step in path if isinstance(step, str))
    return parent == "spec" if name == "resources" else name not in _UNGATED  # a container's is old


def dropped(sent: Json, stored: Json) -> list[Path]:
    """Returns the missing fields. Values may differ, because servers and policies change them."""
    return list(_dropped(sent["spec"], stored.get("spec") or {}, ("spec",)))


def without(job: Json, paths: Iterable[Path]) -> Json:
    result = clone(job)
    for path in paths:
        del value_at(result, path[:-1])[path[-1]]
    return result


def _fields(node: Json) -> Iterator[tuple[str, Any]]:
    return ((k, v) for k, v in node.items() if k not in _LEFT_TO_POLICY and v not in _EMPTY)


def _used(node: Any, path: Path) -> Iterator[Path]:
    if isinstance(node, dict):
        for key, value in _fields(node):
            yield (*path, key)
            yield from _used(value, (*path, key))
    elif isinstance(node, list):
        for item in node:
            yield from _used(item, path)


def _dropped(sent: Any, stored: Any, path: Path) -> Iterator[Path]:
    if isinstance(sent, dict) and isinstance(stored, dict):
        for key, value in _fields(sent):
            if key in stored:
                yield from _dropped(value, stored[key], (*path, key))
            else:
                yield (*path, key)
    elif isinstance(sent, list) and isinstance(stored, list):
        # A sidecar may have been put in front.
        named = {name: item for item in stored if (name := _name_of(item))}
        for index, item in enumerate(sent):
            same_place = stored[index] if len(stored) == len(sent) else None
            match = named.get(name) if (name := _name_of(item)) else same_place
            yield from _dropped(item, match, (*path, index))


def _name_of(item: Any) -> str:
    return str(item.get("name") or "") if isinstance(item, dict) else ""
