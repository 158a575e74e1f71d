"""The stored length of a worker's present outage."""

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Json, annotations_of, with_metadata
from fleetqueue.policy.actions import Update


def counted(cluster: Json) -> float | None:
    """Seconds; None if the worker was not lost when last heard of."""
    if (began := _began(cluster)) is None:
        return None
    # A note of an earlier outage names another beginning, so none ever has to be removed.
    noted_for, _, seconds = annotations_of(cluster).get(names.OUTAGE_ANNOTATION, "").partition("/")
    return int(seconds) if noted_for == began and seconds.isdecimal() else 0


def noted(cluster: Json, seconds: float) -> Update | None:
    if counted(cluster) in (None, int(seconds)):
        return None
    note = {names.OUTAGE_ANNOTATION: f"{_began(cluster)}/{int(seconds)}"}
    return Update(with_metadata(cluster, annotations=annotations_of(cluster) | note))


def _began(cluster: Json) -> str | None:
    active = conditions.find(cluster, conditions.ACTIVE)
    return active["lastTransitionTime"] if active and active["status"] != "True" else None
