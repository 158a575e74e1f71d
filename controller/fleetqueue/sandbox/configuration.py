"""The operators' configuration, as a sandbox takes it from a file."""

from typing import Any

from fleetqueue.api import config, documents
from fleetqueue.api.documents import BadDocument
from fleetqueue.api.objects import Json
from fleetqueue.sandbox.plan import NAMESPACE


def read(text: bytes) -> Json:
    """Check the file, so that a fault is named before anything starts."""
    parsed = config.parse(text)
    if parsed.namespace not in (None, NAMESPACE):
        raise BadDocument(f"namespace: a sandbox's operators run in {NAMESPACE}; remove it")
    if not parsed.internal_cert_management.enable:
        raise BadDocument(
            "internalCertManagement.enable: a sandbox has no other certificates; remove it"
        )
    document: Json = _without_empty(documents.read_mapping(text))
    return document


def _without_empty(value: Any) -> Any:
    """Drop empty keys. To the operator one means the default, but to Helm no default."""
    if isinstance(value, dict):
        return {key: _without_empty(each) for key, each in value.items() if each is not None}
    return list(map(_without_empty, value)) if isinstance(value, list) else value
