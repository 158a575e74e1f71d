"""A fleet in which nothing changes writes nothing."""

import pytest

from e2e.providers import Capability
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import CLUSTER_QUEUE, LOCAL_QUEUE

# Longer than the sweep's interval, the health probe's and that of queue status.
QUIET_SECONDS = 5


@pytest.mark.needs(Capability.AUDIT_LOG)
def test_running_and_waiting_jobs_cost_no_writes(team, provider, manager, east, west):
    team.fleet(1, 1, quota=3)
    running = [team.submit(f"runs-{number}").runs() for number in range(2)]
    waiting = [team.submit(f"waits-{number}") for number in range(4)]
    eventually(lambda: "No worker has admitted it yet" in waiting[0].why())
    eventually(lambda: all(job.why() for job in waiting))

    def counts(cluster, resource, key):
        status = cluster.get(resource, key).get("status", {})
        return status.get("admittedWorkloads"), status.get("pendingWorkloads")

    for cluster, want in ((manager, (2, 3)), (east, (1, 1)), (west, (1, 1))):
        for queue in ((CLUSTER_QUEUE, team.cluster_queue()), (LOCAL_QUEUE, team.key("q"))):
            eventually(lambda cluster=cluster, queue=queue: counts(cluster, *queue), want)

    def writes():
        return sorted(
            (event["requestReceivedTimestamp"], cluster.name, event["verb"], event["requestURI"])
            for cluster in (manager, east, west)
            for event in provider.audit(cluster.name)
            if event["verb"] not in ("get", "list", "watch")
            and dig(event, "objectRef", "resource") != "leases"
            # What earlier tests have left may still be on its way out.
            and (team.name in event["requestURI"] or "multikueueclusters" in event["requestURI"])
        )

    so_far = writes()
    assert {cluster for _, cluster, _, _ in so_far} == {manager.name, east.name, west.name}
    consistently(writes, so_far, QUIET_SECONDS)
    assert {job.winner() for job in running} == {east.name, west.name}
