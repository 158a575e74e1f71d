"""Sums up every worker's refusal, as kube-scheduler does for nodes: "0/3 workers fit: ..."."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fleetqueue.scheduler.status import Code, Status

MAX_CAUSES_NAMED = 6
MAX_WORKERS_NAMED = 3


def diagnose(refusals: Mapping[str, Status]) -> Status:
    statuses = refusals.values()
    is_full = any(status.code is Code.NO_CAPACITY for status in statuses)
    return Status(
        Code.NO_CAPACITY if is_full else Code.UNSCHEDULABLE,
        ",".join(sorted({status.plugin for status in statuses})),
        _explain({name: status.message for name, status in refusals.items()}),
        frozenset().union(*(status.events for status in statuses)),
        detailed=_explain({name: s.detailed or s.message for name, s in refusals.items()}),
        avoided_by=frozenset().union(*(status.avoided_by for status in statuses)),
        by_other_jobs=any(status.by_other_jobs for status in statuses),
        never=bool(statuses) and all(status.never for status in statuses),
    )


def of_flavors(refusals: Sequence[Status], joint: str = " and ") -> Status:
    """One refusal for several choices of flavors. It names those that might yet work, if any."""
    listed = [status for status in refusals if not status.never] or refusals
    if len(listed) == 1 and len(refusals) == 1:
        return listed[0]
    missing = [status.missing for status in listed]
    return min(listed, key=lambda status: status.code is not Code.NO_CAPACITY)._replace(
        message=joint.join(dict.fromkeys(status.message for status in listed)),
        detailed=joint.join(dict.fromkeys(s.detailed or s.message for s in listed)),
        events=frozenset().union(*(status.events for status in refusals)),
        missing=None if None in missing else [each for some in missing for each in some or ()],
        avoided_by=frozenset().union(*(status.avoided_by for status in refusals)),
        by_other_jobs=any(status.by_other_jobs for status in refusals),
    )


def _explain(causes: Mapping[str, str]) -> str:
    """Worker by worker for a small fleet; for a large one by cause, the commonest first."""
    if len(causes) <= MAX_CAUSES_NAMED:
        parts = [f"{name} {cause}" for name, cause in causes.items()]
    else:
        by_cause = defaultdict(list)
        for name, cause in causes.items():
            by_cause[cause].append(name)
        commonest = sorted(by_cause.items(), key=lambda item: -len(item[1]))
        parts = [f"{_some(names)} {cause}" for cause, names in commonest[:MAX_CAUSES_NAMED]]
        if rest := sum(len(names) for _, names in commonest[MAX_CAUSES_NAMED:]):
            parts.append(f"{rest} more for other reasons")
    return f"0/{len(causes)} workers fit: {'; '.join(parts)}"


def _some(names: Sequence[str]) -> str:
    hidden = len(names) - MAX_WORKERS_NAMED
    listed = ", ".join(names[:MAX_WORKERS_NAMED]) + (f" and {hidden} more" if hidden > 0 else "")
    return f"each of {listed}" if len(names) > 1 else listed
