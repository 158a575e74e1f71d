"""Every pod that ran, and what the soak makes of them.

A watch would have gaps, as API servers are killed. So each pod bears a finalizer, and cannot go
before it has been written down here.
"""

import itertools
import math
from collections import Counter, defaultdict
from typing import NamedTuple

from fleetqueue.api.objects import dig, finalizers_of, is_deleting, key_of, labels_of
from fleetqueue.api.resources import POD
from fleetqueue.api.times import parse_time

FINALIZER = "example.com/soak"


class Run(NamedTuple):
    job: str
    worker: str
    start: float
    end: float
    succeeded: bool
    job_uid: str


class Ledger:
    def __init__(self, namespace):
        self._namespace = namespace
        self._runs = {}

    @property
    def runs(self):
        return list(self._runs.values())

    def read(self, worker):
        for pod in worker.list(POD, self._namespace):
            if run := run_of(pod, worker.name):
                self._runs[pod["metadata"]["uid"]] = run
            ended = pod["status"]["phase"] in ("Succeeded", "Failed")
            ended |= is_deleting(pod) and "nodeName" not in pod["spec"]
            if ended and FINALIZER in finalizers_of(pod):
                removal = {"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
                media = "application/strategic-merge-patch+json"
                worker.request("PATCH", POD.path(key_of(pod)), removal, media)


def run_of(pod, worker):
    status = pod["status"]
    if "startTime" not in status:
        return None
    end = dig(status["containerStatuses"][0], "state", "terminated", "finishedAt")
    return Run(
        job=labels_of(pod)["batch.kubernetes.io/job-name"],
        worker=worker,
        start=parse_time(status["startTime"]),
        end=parse_time(end) if end else math.inf,
        succeeded=status["phase"] == "Succeeded",
        job_uid=labels_of(pod)["batch.kubernetes.io/controller-uid"],
    )


def join_twins(runs, edited):
    """The pods of one Job count as one run, unless an operator stopped or resumed that job.

    Kubernetes' Job controller creates a pod again when its API server dies before it answers.
    """
    groups = defaultdict(list)
    for number, run in enumerate(runs):
        groups[number if run.job in edited else run.job_uid].append(run)
    return [
        twins[0]._replace(
            start=min(run.start for run in twins),
            end=max(run.end for run in twins),
            succeeded=any(run.succeeded for run in twins),
        )
        for twins in groups.values()
    ]


def findings(submitted, complete, runs):
    """The jobs that broke each rule. `complete` are those that the manager shows as such."""
    successes = Counter(run.job for run in runs if run.succeeded)
    by_job = defaultdict(list)
    for run in runs:
        by_job[run.job].append(run)
    return {
        "jobs lost": sorted(job for job in submitted if not (job in complete and successes[job])),
        "jobs finished twice": sorted(job for job, count in successes.items() if count > 1),
        "jobs in two places at once": sorted(
            job
            for job, its_runs in by_job.items()
            if any(
                a.start < b.end and b.start < a.end for a, b in itertools.combinations(its_runs, 2)
            )
        ),
    }
