"""The results of the latest jobs that finished on a worker, kept on the managers' Lease there.

A finished job is deleted from its worker. Without this record, a manager that is restored to an
earlier time would run it again.
"""

from collections.abc import Iterable

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of
from fleetqueue.integrations.job import Outcome
from fleetqueue.workload.info import WorkloadInfo

# 18 bytes each. An object's annotations may take 256 KiB in all.
MAX_ENTRIES = 5000
BATCH_SECONDS = 10.0

_OUTCOMES = {
    "+": Outcome(True, "It had succeeded before the manager was restored"),
    "-": Outcome(False, "It had failed before the manager was restored"),
}


def entry(uid: str, *, succeeded: bool) -> str:
    return ("+" if succeeded else "-") + _short(uid)


def extended(lease: Json, entries: Iterable[str]) -> dict[str, str]:
    """The annotation with these entries last, and without the oldest if it is full."""
    return {
        names.FINISHED_ANNOTATION: " ".join(
            [*dict.fromkeys([*_entries(lease), *entries])][-MAX_ENTRIES:]
        )
    }


def lost_results(lease: Json, workloads: Iterable[WorkloadInfo]) -> dict[str, tuple[str, Outcome]]:
    """For each Workload that has finished and does not show it: its UID and result, by its key."""
    recorded = {each[1:]: _OUTCOMES.get(each[0]) for each in _entries(lease)}
    return {
        info.key: (info.uid, outcome)
        for info in (workloads if recorded else ())
        if (info.reservation or not info.winner) and (outcome := recorded.get(_short(info.uid)))
    }


def _entries(lease: Json) -> list[str]:
    return annotations_of(lease).get(names.FINISHED_ANNOTATION, "").split()


def _short(uid: str) -> str:
    return uid.replace("-", "")[-16:]
