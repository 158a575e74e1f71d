"""Upgrading and uninstalling. It ends the manager, so only a test of the worker follows."""

import json
import shutil

from e2e.providers.chart import CHART
from e2e.support.manifests import JOB, QUEUE_LABEL, job_spec
from e2e.support.waiting import eventually
from fleetqueue.api.resources import CRD, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS


def test_an_upgrade_changes_the_crds_and_an_uninstall_keeps_them_and_blocks_nothing(
    fleet, team, manager, worker, replicas, tmp_path
):
    team.fleet(8)
    job = team.submit("train").runs(worker)
    newer = shutil.copytree(CHART, tmp_path / "chart")
    crd = newer / "files" / "crds" / "localqueues.yaml"
    crd.write_text(crd.read_text().replace("- lq\n", "- lq\n    - newer\n"))

    def matched():
        [hook] = [h for h in history[-1][1]["webhooks"] if h["name"].startswith("default-job.")]
        return hook["matchConditions"][0]["expression"]

    with manager.history(MUTATING_WEBHOOKS, "") as history:
        fleet.install(manager.name, "--set=config.manageJobsWithoutQueueName=true", chart=newer)
        eventually(matched, "true")
    assert all(hook["clientConfig"]["caBundle"] for _, obj in history for hook in obj["webhooks"])
    assert "newer" in manager.get(CRD, "localqueues.kueue.x-k8s.io")["spec"]["names"]["shortNames"]
    team.submit("during", seconds=0).completes()

    for pod in replicas:
        pod.stop()
    fleet.helm(manager.name, "uninstall", "fleetqueue")

    assert manager.list(MUTATING_WEBHOOKS) == manager.list(VALIDATING_WEBHOOKS) == []
    services = manager.request("GET", "/apis/apiregistration.k8s.io/v1/apiservices")["items"]
    assert [s["metadata"]["name"] for s in services if s["spec"].get("service")] == []
    team.set_gpus(manager, 4)  # v1beta2 needs no conversion webhook
    assert manager.kubectl("get", "fleetqueue", "--all-namespaces").stderr == ""
    assert job.holds("Admitted")
    assert job.status("ready", worker) == 1
    later = JOB.new(team.key("later"), metadata={"labels": {QUEUE_LABEL: "q"}}, spec=job_spec())
    eventually(
        lambda: manager.kubectl("create", "--filename=-", stdin=json.dumps(later)).stderr, ""
    )

    fleet.install(manager.name)  # the kept CRDs and their objects are taken up again
    assert job.holds("Admitted")
