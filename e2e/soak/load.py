"""The soak's jobs.

Only the first worker is cut off for longer than the timeout. A job that ends unseen on a lost
worker runs again unless its policy is Wait, so short jobs with another policy stay off that worker.
The long jobs are fenced, start there, and are ended by the soak once the faults are over.
"""

import http.client
import time
from contextlib import suppress

from e2e.soak.ledger import FINALIZER
from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import GPU, JOB, QUEUE_LABEL
from e2e.support.placement import pinned_to, preferring
from fleetqueue.api.objects import is_deleting, key_of
from fleetqueue.api.resources import POD
from fleetqueue.api.times import format_time

POLICY = "fleetqueue.io/on-worker-lost"
LONG_JOBS = 5
OUTAGES = (OSError, http.client.HTTPException, Refused, ValueError)


def jobs(team, count, random):
    first, second = team.workers
    kinds = [
        {POLICY: "Wait"},
        {POLICY: "Requeue"} | pinned_to(second),
        {POLICY: "Fence"} | pinned_to(second),
    ]
    long = {POLICY: "Fence"} | preferring(first)
    return [_job(team, f"long-{n}", long, "infinity", 2) for n in range(LONG_JOBS)] + [
        _job(
            team, f"short-{n}", random.choices(kinds, (6, 3, 1))[0], random.randrange(3), 1 + n % 2
        )
        for n in range(count - LONG_JOBS)
    ]


def gpus_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][GPU]


def _job(team, name, annotations, seconds, gpus):
    spec = manifests.job_spec(gpus, seconds, backoffLimit=0)
    spec["template"]["metadata"] = {"finalizers": [FINALIZER]}
    spec["template"]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": 1}
    metadata = {"labels": {QUEUE_LABEL: "q"}, "annotations": annotations}
    return JOB.new(team.key(name), metadata=metadata, spec=spec)


def submit(manager, job, timeout=90):
    """Through outages of the API server and of the webhook."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return manager.create(JOB, job)
        except OUTAGES as error:
            if isinstance(error, Refused) and error.code == 409:
                return None  # only the reply was lost
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)


def end_long_jobs(team):
    for worker in team.workers:
        for pod in worker.list(POD, team.name, fieldSelector="status.phase=Running"):
            if pod["metadata"]["name"].startswith("long-") and not is_deleting(pod):
                [container] = pod["status"]["containerStatuses"]
                ended = {"exitCode": 0, "finishedAt": format_time(time.time())}
                container |= {"ready": False, "state": {"terminated": ended}}
                status = {"phase": "Succeeded", "containerStatuses": [container]}
                with suppress(Refused):
                    worker.patch(POD, key_of(pod), {"status": status}, "/status")
