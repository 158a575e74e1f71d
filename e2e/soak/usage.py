"""Compares the history's GPU-hours with a sum over the times of the pods in the ledger."""

from collections import Counter
from urllib.parse import urlencode

from fleetqueue.api.view import GPU_HOURS, HISTORY

ROUNDING = 0.01  # GPU-seconds; an answer has six decimals of an hour


def read(manager, namespace):
    """Returns all attempts, and the GPU-seconds that `usage` gives for each worker."""
    attempts, params = [], {"limit": 500}
    while params.get("continue", True):
        page = manager.request("GET", f"{HISTORY.collection(namespace)}?{urlencode(params)}")
        attempts += page["items"]
        params["continue"] = page["metadata"].get("continue")
    totals = manager.list(GPU_HOURS, namespace, by="cluster")
    return attempts, {total["group"]["cluster"]: 3600 * total["gpuHours"] for total in totals}


def compare(attempts, usage, runs, gpus, outages, slack):
    """Returns what breaks each rule, and a summary. `gpus` are those of each job's pods.

    Nobody can see a pod end on a lost worker, or in one of the `outages` of its API server. Only
    then may the history give an estimate, which may be `slack` seconds off.
    """
    unseen = {
        (run.job, run.worker)
        for run in runs
        for worker, began, ended in outages
        if run.worker == worker and began - 1 <= run.end <= ended  # a pod's times are whole seconds
    }
    needless = []
    pods, charged, estimated = Counter(), Counter(), set()
    for run in runs:
        pods[run.job, run.worker] += gpus[run.job] * (run.end - run.start)
    for attempt in attempts:
        place = attempt["spec"]["job"]["name"], attempt["status"]["cluster"]
        charged[place] += 3600 * attempt["status"]["gpuHours"]
        if attempt["status"].get("estimated"):
            estimated.add(place)
            if place not in unseen and attempt["status"].get("reason") != "WorkerLost":
                needless.append(f"{place[0]} on {place[1]}: {attempt['status']}")
    errors = {place: charged[place] - pods[place] for place in pods.keys() | charged.keys()}
    wanted = Counter()
    for place in errors:
        wanted[place[1]] += charged[place] if place in estimated else pods[place]
    succeeded = Counter(
        a["spec"]["job"]["name"] for a in attempts if a["status"].get("reason") == "Succeeded"
    )
    broken = {
        "jobs without exactly one success in the history": [j for j in gpus if succeeded[j] != 1],
        "attempts estimated though their pods could be seen to end": needless,
        "jobs charged other than their pods ran": sorted(
            f"{job} on {worker}: {error:+.0f} GPU-seconds"
            for (job, worker), error in errors.items()
            if abs(error) > ROUNDING + slack * gpus[job] * ((job, worker) in estimated)
        ),
        "workers whose usage is not the sum over their pods": sorted(
            f"{worker}: {usage.get(worker, 0):.0f} GPU-seconds, not {wanted[worker]:.0f}"
            for worker in wanted.keys() | usage.keys()
            if abs(usage.get(worker, 0) - wanted[worker]) > ROUNDING * (1 + len(estimated))
        ),
    }
    summary = (
        f"usage is {sum(usage.values()):.0f} GPU-seconds and the pods' sum {pods.total():.0f}; "
        f"{len(estimated)} of {len(attempts)} attempts are estimates, "
        f"which are {sum(errors[place] for place in estimated):+.0f} off"
    )
    return broken, summary
