"""Elastic jobs and a job that is pinned to a rack run on through a take-over, and the way back."""

from e2e.mixed.installed import KueueFleet
from e2e.mixed.test_topology import add_plain_queue, add_racks, nodes_by_rank, submit
from e2e.support.cluster import Cluster
from e2e.support.elastic import ElasticJob
from e2e.support.manifests import GPU
from e2e.support.team import Team
from e2e.support.waiting import eventually


def test_jobs_are_resized_before_between_and_after_the_takeover_of_both_sides(
    tmp_path, kueue_paths
):
    with KueueFleet(tmp_path, *kueue_paths) as fleet:
        manager, worker = Cluster(fleet, fleet.manager), Cluster(fleet, fleet.workers[0])
        team = Team(manager, [worker])
        add_racks(team)
        plain = team.flavor(worker, "-plain", nodeLabels={"example.com/accelerator": "gpu"})
        team.queue(worker, name="local", quotas={plain: {GPU: 3}})
        pinned = submit(team, "pinned", 4, required_topology="rack").runs(on=worker)
        eventually(lambda: nodes_by_rank(pinned, worker), ["b1", "b1", "b2", "b2"])
        first_pods = {pod["metadata"]["uid"] for pod in pinned.pods(worker)}
        remote = ElasticJob(team, worker, 1, "remote", queue=add_plain_queue(team, "p", 4))
        local = ElasticJob(team, worker, 1, "local", on=worker, queue="local")
        for job in (remote, local):
            job.resize(2)
        local.ask_for(4)  # which it cannot have
        eventually(local.slices, [(2, True), (4, False)])

        def take_over(cluster):
            values = tmp_path / f"{cluster.name}.yaml"
            fleet.fleetqueue("takeover", f"--context={cluster.name}", f"--values={values}")
            fleet.install_ours(cluster.name, values)
            fleet.helm(cluster.name, "uninstall", "kueue")

        take_over(manager)
        for pods in (3, 2):
            remote.resize(pods)
        take_over(worker)
        for pods in (4, 3):
            remote.resize(pods)
        local.resize(3)
        eventually(remote.reserved, "3")

        fleet.roll_back()
        for job in (remote, local):
            job.resize(1)
            job.resize(2)
        assert {pod["metadata"]["uid"] for pod in pinned.pods(worker)} == first_pods
