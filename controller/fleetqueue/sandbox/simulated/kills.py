"""The annotations that ask a simulated node to kill a pod."""

from typing import NamedTuple

from fleetqueue.api.objects import Json, annotations_of
from fleetqueue.api.times import parse_duration

KILL = "sandbox.fleetqueue.io/kill"
KILL_AFTER = "sandbox.fleetqueue.io/kill-after"
OUT_OF_MEMORY, EVICTED = "OOMKilled", "Evicted"


class Kill(NamedTuple):
    reason: str
    after: float | None
    """Counted from each start of the containers. Without it they are killed once."""


def kill_of(pod: Json) -> Kill | None:
    """Raises ValueError, with the remedy, for annotations that are not understood."""
    reason, after = map(annotations_of(pod).get, (KILL, KILL_AFTER))
    if reason is None and after is None:
        return None
    if reason not in (OUT_OF_MEMORY, EVICTED):
        found = "is missing" if reason is None else f"is {reason!r}"
        raise ValueError(f"The annotation {KILL} {found}; set it to {OUT_OF_MEMORY} or {EVICTED}")
    try:
        return Kill(reason, None if after is None else parse_duration(after))
    except ValueError as error:
        raise ValueError(f"The annotation {KILL_AFTER}: {error}") from None
