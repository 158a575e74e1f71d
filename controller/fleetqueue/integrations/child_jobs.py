"""Keeps an earlier admission's node selectors and tolerations off a job's child Jobs.

The controllers of JobSet and MPIJob keep their Jobs across a suspension. On resuming, they merge
the parent's pod template into the Job's and remove nothing, so pods would select two flavors.

So each start records in an annotation what the parent's template holds, and that annotation is
merged into the Job too. When it changes, a webhook removes what only the old record lists, as
`kubectl apply` does. What others have added to the Job stays, and so do its completed indexes.
"""

from collections.abc import Iterable

from pydantic import BaseModel, ValidationError

from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.objects import Json, annotations_of, clone, dig, put

APPLIED_ANNOTATION = "fleetqueue.io/applied-template"

_MAPS = ("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector")
_LISTS = ("spec", "tolerations"), ("spec", "schedulingGates")


class _Applied(BaseModel):
    """The keys of a template's maps and the items of its lists, by field name."""

    keys: dict[str, list[str]]
    items: dict[str, list[Json]]


def record_applied(template: Json) -> None:
    """Annotates a parent's template, after admission has added to it."""
    applied = _Applied(
        keys={field: sorted(dig(template, part, field) or ()) for part, field in _MAPS},
        items={field: dig(template, part, field) or [] for part, field in _LISTS},
    )
    template["metadata"]["annotations"][APPLIED_ANNOTATION] = applied.model_dump_json()


def pruned(old: Json, new: Json, flavors: Iterable[ResourceFlavorSpec]) -> Json:
    """Returns a child Job's new pod template, without what its parent no longer has."""
    after = _recorded(new)
    if after is None:
        return new
    before, result = _recorded(old) or _added_by(flavors, old), clone(new)
    for part, field in _MAPS:
        stale = set(before.keys.get(field, ())) - set(after.keys.get(field, ()))
        entries = dig(new, part, field) or {}
        put(result[part], field, {key: entries[key] for key in entries if key not in stale})
    for part, field in _LISTS:
        was, still = (_as_stored(applied.items.get(field, [])) for applied in (before, after))
        items = dig(new, part, field) or ()
        put(result[part], field, [item for item in items if item in still or item not in was])
    return result


def _as_stored(items: list[Json]) -> list[Json]:
    """A Job keeps no empty string, such as a toleration's `value: ""`, but a flavor does."""
    return [{key: value for key, value in item.items() if value != ""} for item in items]


def _recorded(template: Json) -> _Applied | None:
    try:
        return _Applied.model_validate_json(annotations_of(template).get(APPLIED_ANNOTATION, ""))
    except ValidationError:
        return None


def _added_by(flavors: Iterable[ResourceFlavorSpec], template: Json) -> _Applied:
    """Infers the record of a Job that has none, such as one that Kueue started."""
    selector = dig(template, "spec", "nodeSelector") or {}
    used = [flavor for flavor in flavors if (flavor.node_labels or {}).items() <= selector.items()]
    keys = [key for flavor in used for key in flavor.node_labels or ()]
    tolerations = [
        toleration.model_dump(by_alias=True, exclude_none=True)
        for flavor in used
        for toleration in flavor.tolerations or ()
    ]
    return _Applied(keys={"nodeSelector": keys}, items={"tolerations": tolerations})
