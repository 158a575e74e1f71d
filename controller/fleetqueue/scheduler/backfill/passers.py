"""The jobs without a limit that have passed a waiting job, and how long each is waited for.

Waiting for ever could leave nodes idle for ever, and never waiting would starve the job. So each
passer is given longer than the one before. Jobs that do end are then all waited for in the end.
"""

from fleetqueue.scheduler.backfill.options import Need
from fleetqueue.scheduler.backfill.projection import Projection
from fleetqueue.workload.info import Rank

# Without limits nothing is kept for a job that has waited less, as under Kueue's BestEffortFIFO.
RESERVE_AFTER_SECONDS = 300.0
LEAST_RUN_SECONDS = 4 * 3600.0


def in_the_way(cluster: Projection, need: Need, ours: Rank, now: float) -> dict[str, float] | None:
    """In a dry run, releases the oldest until it fits. Gives until when each is waited for.

    None if another job is in its way too.
    """
    passers = sorted(
        (since, rank)
        for since, rank in cluster.admitted()
        if rank > ours and (since > ours.queued_at or rank[1:3] > ours[1:3])
    )
    found: dict[str, float] = {}
    for since, rank in passers:
        until = since + max(since - ours.queued_at, LEAST_RUN_SECONDS)
        if now < until:
            if cluster.fits(need):
                return found
            if cluster.release(cluster.holder(rank.key)):
                found[rank.key] = until
    return found if cluster.fits(need) else None
