"""A reserved job starts no later than its estimate, while later jobs use its GPUs."""

import time
from functools import partial

from e2e.support import manifests
from e2e.support.waiting import eventually
from fleetqueue.api import conditions, config, names, resources
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.api.view import RUN, START_ESTIMATE
from fleetqueue.sandbox.replay.clusters import config_of
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.scheduler import Scheduler
from fleetqueue.scheduler.workers import WorkerStatus
from fleetqueue.workload.time_limit import MARGIN

LIMIT, GRACE = 600, 30
KEPT = "is kept for an earlier job"


def admitted_at(job, on=None):
    return parse_time(conditions.find(job.workload(on), "Admitted")["lastTransitionTime"])


def forecast(team, cluster, worker):
    """From what the API servers have stored, as an operator that has just started would make it."""

    def queues_of(cluster):
        kinds = "CLUSTER_QUEUE LOCAL_QUEUE RESOURCE_FLAVOR ADMISSION_CHECK MULTIKUEUE_CONFIG"
        listed = (obj for kind in kinds.split() for obj in cluster.list(getattr(resources, kind)))
        return config_of(list(listed), config.parse(b""))

    scheduler = Scheduler("Pack")
    for info in map(summary.summarize, cluster.list(resources.WORKLOAD, team.name)):
        scheduler.observe(info.key, info)
    scheduler.configure(queues_of(cluster))
    scheduler.observe_status(worker.name, WorkerStatus(), queues_of(worker))
    for info in map(summary.summarize, worker.list(resources.WORKLOAD, team.name)):
        scheduler.workers.observe(worker.name, info.key, info, ours=True)
    list(scheduler.run(time.time()))
    return scheduler.outlook.forecast_at_once(time.time()).estimates


def limit(seconds):
    return {names.MAX_EXECUTION_LABEL: str(seconds)}


def test_only_jobs_that_end_in_time_pass_a_reserved_job(team, manager, east):
    team.fleet(4)
    old = team.submit("old", gpus=2, labels=limit(LIMIT), pod=grace(GRACE)).runs(on=east)
    large = team.submit("large", gpus=4)
    eventually(large.why)
    estimate = forecast(team, manager, east)[large.workload_key]
    assert estimate.reserved and estimate.worker == east.name
    assert estimate.start == admitted_at(old, east) + LIMIT + GRACE + MARGIN
    shown = partial(manager.get, RUN, large.workload_key)
    eventually(lambda: shown()["status"].get("estimatedStart") == format_time(estimate.start))
    assert shown()["status"]["estimate"]["certainty"] == "Reserved"
    assert shown()["status"]["estimate"].get("cluster") == estimate.worker
    another = START_ESTIMATE.new(f"{team.name}/another", spec={"job": large.job()})
    assert (
        'waits for "large"'
        in manager.create(START_ESTIMATE, another)["status"]["estimate"]["message"]
    )

    too_long = [
        team.submit("endless"),
        team.submit("long", labels=limit(2 * LIMIT)),
        team.submit("slow-to-stop", labels=limit(5), pod=grace(2 * LIMIT)),
        # It bounds each pod, and the Job would make another.
        team.submit("pod-deadline", pod={"activeDeadlineSeconds": 5}),
    ]
    # Neither ends by itself: the operator stops one, and Kubernetes the other.
    passers = [
        team.submit("by-label", labels=limit(4)),
        team.submit("by-deadline", spec=manifests.job_spec(activeDeadlineSeconds=4)),
    ]
    eventually(passers[0].job, None)  # deactivated, and so deleted by the retention policy
    eventually(lambda: conditions.is_true(passers[1].job(), "Failed"))
    for job in too_long:
        run = partial(manager.get, RUN, job.workload_key)
        eventually(lambda run=run: KEPT in run()["status"].get("reason", ""))

    old.succeed(east)

    large.runs(on=east)
    assert admitted_at(large) <= estimate.start
    assert not any(job.holds("QuotaReserved") for job in too_long)


def grace(seconds):
    return {"terminationGracePeriodSeconds": seconds}
