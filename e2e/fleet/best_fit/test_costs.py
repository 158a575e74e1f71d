"""What a job asks of the API servers, which is what limits a fleet's speed."""

from collections import Counter
from datetime import datetime

from e2e.support import costs
from e2e.support.waiting import eventually
from fleetqueue.lifecycle.deferred_reservation import LONGEST_DELAY

JOBS = 6
ON_THE_MANAGER = {
    "create workloads": 1,
    "patch workloads/status": 3,  # reserved and admitted at once, ready, finished
    "update workloads": 1,  # its finalizer
    "update jobs": 1,
    "create events": 1,
}
ON_ITS_WORKER = {
    "create workloads": 1,
    "patch workloads/status": 3,  # admitted, ready, finished
    "update workloads": 1,  # its owner
    "create jobs": 1,
    "delete jobs": 1,
    "delete workloads": 1,
}
# These are shed in a burst, so they do not limit it; tests/scenarios/test_events.py shows that.
ROUTINE_EVENTS = 4
# At most one for each change on the worker: its pod is made, is ready, ends, and is counted.
STATUS_UPDATES = 5


def answered_late(audit, namespace):
    first = {}
    for event in audit:
        if f"/namespaces/{namespace}/workloads" in event["requestURI"]:
            step = event["verb"], event["objectRef"].get("name")
            first.setdefault(step, datetime.fromisoformat(event["requestReceivedTimestamp"]))
    return sum(
        (time - first["create", name]).total_seconds() >= LONGEST_DELAY
        for (verb, name), time in first.items()
        if verb == "patch"
    )


def test_a_job_costs_a_fixed_number_of_writes_and_one_read_of_its_log(
    team, provider, manager, workers
):
    team.fleet(8, 8)
    eventually(lambda: all(map(team.is_active, (manager, *workers))))
    jobs = [team.submit(f"job-{number}", seconds=0) for number in range(JOBS)]
    for job in jobs:
        job.completes()
    eventually(lambda: any(job.places() for job in jobs), False)
    eventually(lambda: any("managedFields" in job.workload()["metadata"] for job in jobs), False)

    def requests(*clusters, landed):
        return costs.tally(
            event
            for cluster in clusters
            for event in provider.audit(cluster.name)
            if f"/namespaces/{team.name}/" in event["requestURI"]
            and "localqueues" not in event["requestURI"]
            and (event["responseStatus"]["code"] < 300 or not landed)
        )

    def budget(each):
        return Counter({request: count * JOBS for request, count in each.items()})

    (local, _), (remote, _) = requests(manager, landed=True), requests(*workers, landed=True)
    assert JOBS <= local["update jobs/status"] <= JOBS * STATUS_UPDATES
    optional = budget({"update jobs/status": STATUS_UPDATES, "create events": ROUTINE_EVENTS})
    # On a loaded machine a worker may answer so late that the reservation is written by itself.
    optional["patch workloads/status"] = answered_late(provider.audit(manager.name), team.name)
    assert not local - budget(ON_THE_MANAGER) - optional
    assert remote["create jobs"] == JOBS
    assert not remote - budget(ON_ITS_WORKER)
    writes, reads = requests(manager, *workers, landed=False)
    # Some lose a race with the garbage collector or the worker's operator.
    assert writes.total() - local.total() - remote.total() <= 2 * JOBS
    assert reads.pop("get pods/log") == JOBS
    assert reads.total() < JOBS
