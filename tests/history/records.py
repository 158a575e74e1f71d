"""Attempts for the history, made from Workloads as the operator makes them."""

import json
from urllib.parse import quote

from fleetqueue.api import names
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.api.times import format_time
from fleetqueue.history.record import records_of
from fleetqueue.workload.model import Workload

GPU = "nvidia.com/gpu"
MARCH = 1_772_323_200  # 2026-03-01T00:00:00Z


def a_record(job="train", start=0, end=3600, *, team="ml", user="ada", gpus=None, **status):
    """Times are seconds into March. `gpus` are by flavor, and `end` is None while it runs."""
    gpus = {"h100": 8} if gpus is None else gpus
    seconds = status.pop("seconds", None if end is None else end - start)
    usage = [
        {"flavor": flavor, "resource": resource, "amount": amount}
        | ({} if end is None else {"seconds": amount * seconds})
        for flavor, count in gpus.items()
        for resource, amount in ((GPU, count), ("cpu", 32))
    ]
    attempt = {"number": 1, "cluster": "east", "clusterQueue": "gpus", "flavors": list(gpus)}
    attempt |= dict.fromkeys(("admittedAt", "startedAt"), format_time(MARCH + start))
    attempt |= {} if end is None else {"endedAt": format_time(MARCH + end), "reason": "Succeeded"}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": True}
    metadata = {"uid": quote(f"{team}-{job}"), "creationTimestamp": format_time(MARCH + start)}
    metadata |= {"annotations": {names.SUBMITTER_ANNOTATION: user}, "ownerReferences": [owner]}
    metadata["annotations"][names.JOB_LABELS_ANNOTATION] = json.dumps(status.pop("labels", {}))
    if status.pop("restored", False):
        metadata["uid"] += "-anew"
    workload = WORKLOAD.new(
        f"{team}/job-{job}",
        metadata=metadata,
        spec={},
        status={"attempts": [attempt | {"queue": "q", "usage": usage} | status]},
    )
    [record] = records_of(Workload(workload))
    return record
