"""Which of a later job's options would delay a reserved job."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetqueue.api.names import HOSTNAME_LABEL
from fleetqueue.nodes.allocation import PodShape
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.scheduler.backfill.kept import Kept
from fleetqueue.scheduler.backfill.options import LOCAL, Contender, Need
from fleetqueue.scheduler.backfill.projection import Projection
from fleetqueue.scheduler.backfill.reservation import Clusters, Reservation


@dataclass
class Conflicts:
    closed: list[Need] = field(default_factory=list)
    avoided: list[Kept] = field(default_factory=list)
    """Its pods can be pinned to other nodes than these."""
    reservations: list[Reservation] = field(default_factory=list)


class Standing(NamedTuple):
    """How a later job would get its quota, which decides whether another queue can hold it up."""

    borrows: bool
    preempts: bool
    reclaims: bool
    """True if it takes quota back from another queue."""
    by_share: bool
    """True if fair sharing, and not rank, decides between borrowers."""
    delay: float = 0
    """How long its victims may take to stop. Its limit runs only from then."""


def find(
    job: Contender, standing: Standing, ahead: Iterable[Reservation], clusters: Clusters, now: float
) -> Conflicts:
    found, limit = Conflicts(), job.limit + standing.delay
    needs = {id(need): need for option in job.options for need in option.needs}.values()
    root = clusters(LOCAL).quota.root
    for reservation in _with_fallbacks(ahead):
        is_own = reservation.head.queue == job.queue
        if reservation.lets_pass(job.info, job.queue, limit, now):
            continue
        are_related = root(reservation.head.queue) is root(job.queue)
        yields = are_related and not is_own and _yields(reservation, job, standing)
        if yields or (standing.reclaims and not is_own):
            continue
        before = len(found.closed), len(found.avoided)
        for need in needs:
            # A queue never waits for its own quota.
            for_quota = is_own or standing.borrows or need.cluster != LOCAL
            for quota, kept in reservation.in_cluster(need.cluster, job.queue, now):
                if for_quota and quota.loses_quota_to(need):
                    found.closed.append(need)
                elif kept and kept.loses_nodes_to(
                    need, _landing(need, clusters(need.cluster), standing.preempts)
                ):
                    steers = need.cluster == LOCAL and not standing.preempts and _is_pinned(need)
                    if steers and kept.has_nodes:
                        found.avoided.append(kept)
                    else:
                        found.closed.append(need)
        if before != (len(found.closed), len(found.avoided)):
            found.reservations.append(reservation)
    return found


@contextmanager
def avoiding(avoided: Iterable[Kept], cluster: Projection) -> Iterator[None]:
    """While it lasts, what these reservations keep of their nodes counts as taken."""
    taken = []
    try:
        for name, amounts in (part for kept in avoided for part in kept.closed_parts()):
            assert cluster.placer
            cluster.placer.cache.now.charge(name, amounts)
            taken.append((name, amounts))
        yield
    finally:
        for name, amounts in taken:
            assert cluster.placer
            cluster.placer.cache.now.charge(name, amounts, -1)


def _with_fallbacks(ahead: Iterable[Reservation]) -> Iterator[Reservation]:
    for each in ahead:
        yield each
        if each.fallback:
            yield each.fallback


def _yields(reservation: Reservation, job: Contender, standing: Standing) -> bool:
    """As in a cohort's order of admission: owners come before borrowers."""
    if standing.borrows and job.min_run_time and reservation.awaits_victims:
        return False  # each that took the place of one which ends would be protected anew
    return (not standing.borrows or standing.by_share) and reservation.borrows


def _is_pinned(need: Need) -> bool:
    return all(g.topology and g.topology.levels[-1] == HOSTNAME_LABEL for g in need.groups)


def _landing(
    need: Need, cluster: Projection, preempts: bool
) -> Mapping[PodShape, Mapping[str, int]]:
    """How many of its pods each node might get."""
    if not (placer := cluster.placer):
        return {}
    shapes = [group.shape for group in need.groups]
    if preempts or len(need.checked) < len(shapes):  # its pods may wait for any node
        idle = placer.cache.idle
        fits = {shape: idle.fit(shape) for shape in shapes}
        return {
            shape: {name: idle.free(name).slots(fit.needs) for name in fit.nodes}
            for shape, fit in fits.items()
        }
    room = {shape: cluster.room(shape) for shape in shapes}
    if need.cluster != LOCAL and cluster.is_exact and _asks_for_no_domain(need.groups):
        # The worker pins them as we would, but may choose any node that has as much room.
        [group] = need.groups
        spots = (placer.place(placer.cache.now, need.groups) or {}).get(group.pod_set, ())
        if sizes := {room[group.shape][spot.node] for spot in spots}:
            return {group.shape: {name: n for name, n in room[group.shape].items() if n in sizes}}
    return room


def _asks_for_no_domain(groups: Sequence[PodGroup]) -> bool:
    topology = groups[0].topology if len(groups) == 1 else None
    return bool(topology and topology.levels[-1] == HOSTNAME_LABEL and not topology.request.levels)
