"""Checks the annotation with which other controllers keep a job out of its queue."""

import re

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of

_PLACE = f"metadata.annotations[{names.GATED_BY_ANNOTATION}]"
_MAX_LENGTH = 63
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DOMAIN_PREFIXED_PATH = re.compile(rf"{_LABEL}(\.{_LABEL})*/[-A-Za-z0-9/._~%!$&'()*+;=:]+")


def fault(obj: Json) -> str | None:
    gates = _gates(obj)
    for gate in gates:
        if len(gate) > _MAX_LENGTH or not _DOMAIN_PREFIXED_PATH.fullmatch(gate):
            return (
                f"{_PLACE}: {gate!r} cannot name a gate; separate the names with commas, and "
                f"give each the form example.com/name, in up to {_MAX_LENGTH} characters"
            )
    return f"{_PLACE}: names a gate twice; keep one" if len(set(gates)) < len(gates) else None


def update_fault(old: Json, new: Json) -> str | None:
    if set(_gates(new)) <= set(_gates(old)):
        return None
    return f"{_PLACE}: gates can only be removed after creation; `fleetqueue hold` keeps a job back"


def _gates(obj: Json) -> list[str]:
    text = annotations_of(obj).get(names.GATED_BY_ANNOTATION)
    return [gate.strip() for gate in text.split(",")] if text else []
