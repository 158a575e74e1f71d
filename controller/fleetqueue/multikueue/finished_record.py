"""The results of the latest jobs that finished on a worker, kept on the managers' Lease there.

A finished job is deleted from its worker. Without this record, a manager that is restored to an
earlier time would run it again. The record is a list of words: "+" or "-" and a submission, or "@"
and a time by which all that come before it had been written.
"""

from collections.abc import Collection, Iterable

from fleetqueue.api import names
from fleetqueue.api.conditions import FINISHED
from fleetqueue.api.objects import Json, annotations_of
from fleetqueue.integrations.job import Outcome
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import Workload

# 18 bytes each, and 12 for a time. An object's annotations may take 256 KiB in all.
MAX_ENTRIES = 5000

_OUTCOMES = {
    "+": Outcome(True, "It had succeeded before the manager was restored"),
    "-": Outcome(False, "It had failed before the manager was restored"),
}


def entry(worker: str, view: WorkerView, workload: Workload | None) -> str | None:
    """What must be recorded before this copy and its job are deleted, if anything."""
    if workload is None:  # as under a short `ttlSecondsAfterFinished`
        outcome = (view.job and view.job_is_credible and view.job.outcome) or view.outcome
        submission = view.copy and view.copy.submission
        return _entry(submission, outcome.succeeded) if submission and outcome else None
    end = workload.true_state(FINISHED)
    if end and end.reason in ("Succeeded", "Failed") and workload.winner == worker:
        return _entry(workload.submission, end.reason == "Succeeded")
    return None


def has(lease: Json, wanted: str) -> bool:
    return wanted in _text(lease)


def mentions(lease: Json, submission: str) -> bool:
    return _short(submission) in _text(lease)


def extended(lease: Json, entries: Collection[str], manager: str, now: float) -> dict[str, str]:
    """The annotations with these entries last, and without the oldest if the record is full."""
    words = _text(lease).split()
    if words and (time := _time(words[-1])) and time // 60 == now // 60:
        words.pop()  # one time a minute is enough
    words += [*entries, f"@{int(now) + 1}"]
    results = [n for n, word in enumerate(words) if word[0] in _OUTCOMES]
    until = forgotten_until(lease, manager)
    if len(results) > MAX_ENTRIES:
        words = words[results[-MAX_ENTRIES - 1] + 1 :]
        until = next(filter(None, map(_time, words)))
    forgotten = {names.FORGOTTEN_PREFIX + manager: str(until)} if until else {}
    return {names.FINISHED_ANNOTATION: " ".join(words)} | forgotten


def forgotten_until(lease: Json, manager: str) -> int:
    """Results from before this time may have been dropped. 0 if none has been.

    Each manager has its own, or a peer's work would make a long downtime look like a restore.
    """
    text = annotations_of(lease).get(names.FORGOTTEN_PREFIX + manager, "")
    return int(text) if text.isdecimal() else 0


def lost_results(lease: Json, workloads: Iterable[WorkloadInfo]) -> dict[str, tuple[str, Outcome]]:
    """For each Workload that has finished and may not show it: its UID and result, by its key."""
    recorded = {each[1:]: _OUTCOMES.get(each[0]) for each in _text(lease).split()}
    return {
        info.key: (info.uid, outcome)
        for info in (workloads if recorded else ())
        if info.reservation or not info.winner
        if (outcome := recorded.get(_short(info.submission)))
    }


def _entry(submission: str, succeeded: bool) -> str:
    return ("+" if succeeded else "-") + _short(submission)


def _text(lease: Json) -> str:
    return annotations_of(lease).get(names.FINISHED_ANNOTATION, "")


def _time(word: str) -> int | None:
    return int(word[1:]) if word[0] == "@" and word[1:].isdecimal() else None


def _short(submission: str) -> str:
    return submission.replace("-", "")[-16:]
