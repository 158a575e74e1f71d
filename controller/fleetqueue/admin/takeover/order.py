"""Keeps Kueue's order among Workloads that were made within one second."""

from collections import defaultdict
from collections.abc import Iterable

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Json, annotations_of, key_of
from fleetqueue.workload import model


def stamps(waiting: Iterable[Json]) -> dict[str, str]:
    """The annotation of submission for each that needs one. Kueue breaks such ties by UID."""
    seconds: dict[str, list[Json]] = defaultdict(list)
    for workload in waiting:
        seconds[workload["metadata"]["creationTimestamp"]].append(workload)
    return {
        # From the UID alone, so that a second run agrees with the first.
        key_of(workload): f"{second}/{int(workload['metadata']['uid'][:8], 16)}"
        for second, tied in seconds.items()
        for workload in tied
        if len(tied) > 1 and names.SUBMITTED_ANNOTATION not in annotations_of(workload)
    }


def is_in_line(workload: Json) -> bool:
    return not (model.is_finished(workload) or conditions.is_true(workload, conditions.ADMITTED))
