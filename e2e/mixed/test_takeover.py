"""From the real Kueue to us and back, as docs/takeover.md says, with jobs in every state."""

import itertools
from pathlib import Path

import pytest

from e2e.chart import interruptions
from e2e.mixed.installed import ORIGIN, KueueFleet
from e2e.support.cluster import Cluster, Refused
from e2e.support.team import Team, settled
from e2e.support.waiting import eventually
from fleetqueue.admin.takeover import steps
from fleetqueue.admin.takeover.survey import API_SERVICE
from fleetqueue.api import crds
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import CRD, LOCAL_QUEUE, MULTIKUEUE_CLUSTER, WORKLOAD


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, kueue_paths):
    with KueueFleet(tmp_path_factory.mktemp("takeover"), *kueue_paths) as installed:
        yield installed


def store_in_v1beta1(cluster):
    """As Kueue did before 0.16."""
    for kind in crds.KINDS:
        crd = cluster.get(CRD, crds.name_of(kind.resource))
        versions = [v | {"storage": v["name"] == "v1beta1"} for v in crd["spec"]["versions"]]
        cluster.patch(CRD, key_of(crd), {"spec": {"versions": versions}})


def place_in_kueue(job):
    metadata = job.workload()["metadata"]
    return metadata["creationTimestamp"], metadata["uid"]


def specs(cluster):
    kinds = [kind.resource for kind in crds.KINDS]
    found = {(r.kind, key_of(obj)): obj.get("spec", {}) for r in kinds for obj in cluster.list(r)}
    older = "priorityClassName", "priorityClassSource", "retryDelayMinutes"
    return {key: {k: v for k, v in spec.items() if k not in older} for key, spec in found.items()}


def test_jobs_run_on_through_a_takeover_of_both_sides_and_the_way_back(
    fleet, tmp_path, monkeypatch
):
    monkeypatch.setattr(steps, "SETTLE_SECONDS", 0.3)
    manager, worker = Cluster(fleet, fleet.manager), Cluster(fleet, fleet.workers[0])
    store_in_v1beta1(manager)
    team = Team(manager, [worker])
    team.fleet(3, quota=3, cohortName="research")
    team.queue(worker, 1, "local")
    eventually(lambda: settled(manager, LOCAL_QUEUE, team.key("q")).holds)
    urgent = team.priority(manager, 100)
    remote = team.submit("remote", labels=urgent).runs(on=worker)
    ending = team.submit("ending").runs(on=worker)
    local = team.submit("local", on=worker, queue="local").runs()
    third = team.submit("third").runs(on=worker)
    waiting = sorted([team.submit(f"waits-{name}") for name in "xyz"], key=place_in_kueue)
    waiting.insert(0, team.submit("waits-urgently", labels=urgent))
    eventually(waiting[0].why)

    def undisturbed():
        return [
            ([p["metadata"]["uid"] for p in j.running_pods(worker)], j.evictions())
            for j in (remote, local)
        ]

    before, values = undisturbed(), tmp_path / "values.yaml"

    def takeover(cluster, *flags, **options):
        where = f"--context={cluster.name}", f"--values={values}"
        return fleet.fleetqueue("takeover", *where, *flags, **options)

    # What is unsupported is named, and stops it.
    spec = {"clusterSource": {"clusterProfileRef": {"name": "far"}}}
    manager.create(MULTIKUEUE_CLUSTER, MULTIKUEUE_CLUSTER.new("far", spec=spec))
    fault = 'MultiKueueCluster "far": spec.clusterSource.clusterProfileRef: no support'
    assert fault in fleet.fleetqueue("doctor", f"--context={manager.name}", code=1)
    assert "nothing was changed" in takeover(manager, code=1)
    manager.delete(MULTIKUEUE_CLUSTER, "far")
    eventually(lambda: manager.get(MULTIKUEUE_CLUSTER, "far"), None)
    assert "can be taken over" in fleet.fleetqueue("doctor", f"--context={manager.name}")
    assert "Store in v1beta2: workloads, clusterqueues" in takeover(manager, "--dry-run")
    assert ORIGIN in values.read_text()

    # The manager first, cut off again and again. A job ends while nobody is looking.
    stored = specs(manager)
    assert interruptions.take_over(manager, [1, 2, 3] * 50) > 20
    assert "nothing is left to do" in takeover(manager)
    assert specs(manager) == stored
    with pytest.raises(Refused, match="submit the job again in a minute"):
        team.submit("too-early")
    ending.succeed(worker)
    fleet.install_ours(manager.name, values)
    ending.completes()
    waiting[0].runs(on=worker)
    assert undisturbed() == before

    stored = specs(worker)
    values = Path(takeover(worker).split()[-1])  # of the command that it prints
    assert "batch/job" in values.read_text()
    assert specs(worker) == stored
    fleet.install_ours(worker.name, values)
    for cluster in (manager, worker):
        fleet.helm(cluster.name, "uninstall", "kueue")
        assert cluster.get(API_SERVICE, "v1beta2.visibility.kueue.x-k8s.io")
    for done, following in itertools.pairwise(waiting[:3]):
        done.succeed(worker)
        following.runs(on=worker)
    third.succeed(worker)
    waiting[3].runs(on=worker)
    ours = team.submit("ours", labels=urgent)
    eventually(ours.why)
    assert undisturbed() == before

    fleet.roll_back()
    waiting[2].succeed(worker)
    waiting[2].completes()
    ours.runs(on=worker)
    assert undisturbed() == before
    assert (waiting[3].evictions(), len(waiting[3].running_pods(worker))) == (0, 1)
    assert worker.get(WORKLOAD, waiting[3].workload_key)

    # Kueue can take back what we wrote, though its schema tracks the owners in more detail.
    manager.patch(WORKLOAD, waiting[3].workload_key, {"spec": {"active": False}})
    eventually(lambda: "admission" in waiting[3].workload()["status"], False)
