"""The pods of a group that have failed or been evicted, and whether others have taken their places.

An evicted pod keeps its finalizer for a while. The group's Workload, which its pods own, so lasts
until their replacements come, and those keep the group's place in the queue.
"""

from collections import Counter
from collections.abc import Iterator

from fleetqueue.api import names
from fleetqueue.api.objects import Json, is_deleting, labels_of
from fleetqueue.api.times import parse_time
from fleetqueue.integrations.pods import pod_info
from fleetqueue.workload.model import Workload

# Enough for a controller to replace a pod. One that comes later only has to queue.
REPLACEMENT_SECONDS = 60


def may_be_kept(pod: Json) -> bool:
    """A manager sends a pod again under the same name, so that must be free."""
    is_own = names.ORIGIN_LABEL not in labels_of(pod)
    return is_own and bool(pod_info.group_of(pod)) and pod_info.has_finalizer(pod)


def kept_until(pod: Json) -> float | None:
    if not (may_be_kept(pod) and pod_info.was_evicted(pod)):
        return None
    return parse_time(pod["metadata"]["deletionTimestamp"]) + REPLACEMENT_SECONDS


def among(pods: list[Json], workload: Workload) -> Iterator[Json]:
    """Yields those with a finalizer whose places have been taken."""
    free = Counter(workload.sizes)
    free.subtract(pod_info.role_of(pod) for pod in pods if pod_info.counts_toward_group(pod))
    ended = (pod for pod in pods if may_be_kept(pod) and not pod_info.counts_toward_group(pod))
    for pod in sorted(ended, key=pod_info.age, reverse=True):
        if is_deleting(pod) and not pod_info.was_evicted(pod):
            continue  # it is let go anyway
        free[pod_info.role_of(pod)] -= 1
        if free[pod_info.role_of(pod)] < 0:
            yield pod
