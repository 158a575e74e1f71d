"""How a webhook refuses an object."""

import kopf

from fleetqueue.api.objects import Json, key_of

FORBIDDEN = 403
INVALID = 422
"""For what Kueue refuses in its schemas, and not in a webhook."""
REASONS = {FORBIDDEN: "Forbidden", 409: "Conflict", INVALID: "Invalid"}


def refuse_if(fault: str | None, obj: Json, code: int = FORBIDDEN) -> None:
    if fault:
        raise kopf.AdmissionError(f'{obj["kind"]} "{key_of(obj)}": {fault}', code=code)
