"""The ProvisioningRequests that the real Kueue has made outlast a take-over."""

from e2e.mixed.installed import KueueFleet
from e2e.support import autoscaler, manifests
from e2e.support.cluster import Cluster
from e2e.support.team import Team
from e2e.support.waiting import eventually
from fleetqueue.api.resources import POD_TEMPLATE, PROVISIONING_REQUEST


def test_a_job_goes_on_waiting_for_the_nodes_that_kueue_asked_for(tmp_path, kueue_paths):
    with KueueFleet(tmp_path, *kueue_paths, [autoscaler.REQUEST_CRD]) as fleet:
        cluster = Cluster(fleet, fleet.workers[0])
        team = Team(cluster, [])
        check = autoscaler.check(team, cluster)
        team.queue(cluster, admissionChecksStrategy=manifests.checks(check))

        def requests():
            found = cluster.list(PROVISIONING_REQUEST, team.name)
            return {each["metadata"]["name"]: each["metadata"]["uid"] for each in found}

        def start(job):
            key = f"{job.workload_key}-{check}-1"
            eventually(lambda: cluster.get(PROVISIONING_REQUEST, key))
            autoscaler.provision(cluster, key)
            job.runs()

        running, waiting = team.submit("running"), team.submit("waiting")
        start(running)
        eventually(lambda: len(requests()), 2)
        before = requests()

        values = tmp_path / "values.yaml"
        fleet.fleetqueue("takeover", f"--context={cluster.name}", f"--values={values}")
        fleet.install_ours(cluster.name, values)
        eventually(lambda: waiting.holds("WaitingForNodes"))
        start(waiting)
        assert (requests(), running.evictions()) == (before, 0)

        start(ours := team.submit("ours"))
        for job in (running, waiting, ours):
            job.succeed(cluster)
        eventually(requests, {})
        eventually(lambda: cluster.list(POD_TEMPLATE, team.name), [])
        for pod in fleet.pods[cluster.name]:
            assert "Traceback" not in pod.log() and "forbidden" not in pod.log(), pod.log()
