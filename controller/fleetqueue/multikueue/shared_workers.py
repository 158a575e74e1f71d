"""Tells a manager that shares a worker with this one from one that this one replaces.

Both have the same origin and another UID. But only a live manager can notice that this one has
come. So each lists, on its Lease on the worker, the others that it has seen there. One that lists
us is a peer, whose objects we never touch. The jobs of any other are orphans.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of

Sightings = Mapping[str, frozenset[str]]
"""For each manager, the others that it has seen."""


class Identity(NamedTuple):
    origin: str
    uid: str


def manager_of(obj: Json) -> str | None:
    """None for an object from stock Kueue, or from a release that did not mark them."""
    return annotations_of(obj).get(names.MANAGER_ANNOTATION)


def sightings_in(lease: Json) -> Sightings:
    return {
        key.removeprefix(names.SEEN_BY_PREFIX): frozenset(value.split())
        for key, value in annotations_of(lease).items()
        if key.startswith(names.SEEN_BY_PREFIX)
    }


def merged(leases: Iterable[Sightings]) -> Sightings:
    """Managers in different namespaces have a Lease each."""
    result: dict[str, frozenset[str]] = {}
    for sightings in leases:
        for manager, seen in sightings.items():
            result[manager] = result.get(manager, frozenset()) | seen
    return result


def is_peer(other: str, uid: str, sightings: Sightings) -> bool:
    """Until this manager has made itself known, any other may be alive."""
    return uid not in sightings or uid in sightings.get(other, ())


def is_introduced(uid: str, sightings: Sightings) -> bool:
    return uid in sightings and sightings.keys() - {uid} <= sightings[uid]


def introduction(uid: str, sightings: Sightings) -> dict[str, str]:
    return {names.SEEN_BY_PREFIX + uid: " ".join(sorted(sightings.keys() - {uid}))}
