"""In a cohort, whether a reserved job gets its quota even if every other queue takes its own.

No queue is ever refused its own nominal quota for a reservation, so only that much is sure.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fleetqueue.queues.quota_tree import QuotaNode, QuotaTree
from fleetqueue.scheduler.backfill.options import Need
from fleetqueue.workload.info import Usage


def is_sure(quota: QuotaTree, need: Need) -> bool:
    ours = quota[need.queue]
    if not could_be_sure(quota, need) or ours.borrowing_depth(need.usage):
        return False
    with returned(quota, need):
        return ours.fits(need.usage)


def could_be_sure(quota: QuotaTree, need: Need) -> bool:
    ours, relatives = quota[need.queue], quota.relatives(need.queue)
    if len(relatives) < 2 or any(units > ours.quota.get(fr, 0) for fr, units in need.usage.items()):
        return False
    # Behind a borrowing limit it may wait while much is free. To be sure of it, no third queue
    # could borrow any of that.
    limits = (node.quotas.borrowing_limit for node in ours.path)
    return len(relatives) == 2 or all(need.usage.keys().isdisjoint(each) for each in limits)


@contextmanager
def returned(quota: QuotaTree, need: Need) -> Iterator[Mapping[QuotaNode, Usage]]:
    """While it lasts, the other queues use all that they own. Gives what each has added."""
    others = (quota[name] for name in quota.relatives(need.queue) if name != need.queue)
    added = {
        leaf: {fr: max(leaf.quota.get(fr, 0) - leaf.used.get(fr, 0), 0) for fr in need.usage}
        for leaf in others
    }
    for leaf, usage in added.items():
        leaf.charge(usage)
    try:
        yield added
    finally:
        for leaf, usage in added.items():
            leaf.charge(usage, -1)
