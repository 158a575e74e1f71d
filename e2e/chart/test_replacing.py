"""A take-over on a real API server, with real Helm. Kueue itself is stood in for by a chart of its
outline; e2e/mixed has the real one. It runs after test_release.py, and needs only the worker."""

import itertools
import json
from dataclasses import replace

import pytest
import yaml

from e2e.chart import interruptions
from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.team import Team
from e2e.support.waiting import eventually
from fleetqueue.admin.takeover import steps
from fleetqueue.admin.takeover.survey import API_SERVICE, DEPLOYMENT
from fleetqueue.api import crds
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, CRD, VALIDATING_WEBHOOKS, WORKLOAD
from fleetqueue.api.versions import conversion

VISIBILITY = "v1beta2.visibility.kueue.x-k8s.io"
OLD_QUEUE = replace(CLUSTER_QUEUE, api_version="kueue.x-k8s.io/v1beta1")


def outline_of_kueue():
    for crd in crds.definitions():
        if crd["spec"]["group"] == WORKLOAD.group:
            del crd["spec"]["names"]["categories"]
            crd["spec"]["conversion"] = {"strategy": "None"}
            storage = "v1beta1" if key_of(crd) == crds.name_of(OLD_QUEUE) else "v1beta2"
            for version in crd["spec"]["versions"]:
                version["storage"] = version["name"] == storage
            yield crd
    service = {"namespace": "kueue-system", "name": "kueue"}
    hook = {
        "name": "vjob.kb.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": service | {"path": "/validate-kueue-x-k8s-io-v1beta2-job"}},
        "rules": [
            {
                "apiGroups": ["batch"],
                "apiVersions": ["v1"],
                "resources": ["jobs"],
                "operations": ["CREATE"],
            }
        ],
    }
    yield VALIDATING_WEBHOOKS.new("kueue", webhooks=[hook])
    version, _, group = VISIBILITY.partition(".")
    spec = {"group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100}
    yield API_SERVICE.new(
        VISIBILITY, spec=spec | {"service": service, "insecureSkipTLSVerify": True}
    )
    labels = {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [manifests.container()]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    yield DEPLOYMENT.new("kueue", metadata={"labels": labels}, spec=spec)


def install_outline(fleet, cluster, chart):
    unconverted = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
    for resource in conversion.CONVERTED:
        cluster.patch(CRD, crds.name_of(resource), unconverted)
    (chart / "templates").mkdir()
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: kueue, version: 0.19.2}")
    text = yaml.dump_all(outline_of_kueue(), Dumper=yaml.CSafeDumper)
    (chart / "templates" / "all.yaml").write_text(text)
    fleet.helm(cluster.name, "install", "kueue", chart, "--take-ownership", "--force-conflicts")


def test_an_interrupted_takeover_loses_nothing_even_when_kueue_is_uninstalled(
    fleet, worker, tmp_path, monkeypatch
):
    monkeypatch.setattr(steps, "SETTLE_SECONDS", 0.5)
    team = Team(worker, [])
    team.queue(worker, 1)
    defaulted = Team(worker, [])
    defaulted.queue(worker, 1, "default")
    running = team.submit("running").runs()
    waiting = team.submit("waiting")
    eventually(waiting.why)
    pods = running.running_pods(worker)
    for pod in fleet.pods[worker.name]:
        pod.stop()
    fleet.helm(worker.name, "uninstall", "fleetqueue")
    install_outline(fleet, worker, tmp_path)
    old = {"cohort": "research", "admissionChecks": ["budget"]}
    eventually(
        lambda: "v1beta1" in worker.get(CRD, crds.name_of(OLD_QUEUE))["status"]["storedVersions"]
    )
    worker.create(OLD_QUEUE, OLD_QUEUE.new("old", spec=old))

    def versions():
        return {key_of(crd): crd["metadata"]["generation"] for crd in worker.list(CRD)}

    before = versions()
    said = fleet.fleetqueue("takeover", f"--context={worker.name}", "--dry-run")
    assert "Store in v1beta2: clusterqueues (dry run)" in said
    assert versions() == before

    assert interruptions.take_over(worker, itertools.count(2, 5)) >= 3

    assert worker.get(DEPLOYMENT, "kueue-system/kueue")["spec"]["replicas"] == 0
    with pytest.raises(Refused, match="submit the job again in a minute"):
        team.submit("too-early")
    team.submit("not-queued", queue=None, suspend=True)
    with pytest.raises(Refused, match="submit the job again in a minute"):
        defaulted.submit("unlabelled", queue=None)
    fleet.install(worker.name, "--take-ownership")
    fleet.helm(worker.name, "uninstall", "kueue")
    fleet.await_operator(worker.name)

    assert worker.get(API_SERVICE, VISIBILITY)["spec"]["service"]["name"] == "fleetqueue"
    assert worker.get(CRD, crds.name_of(OLD_QUEUE))["status"]["storedVersions"] == ["v1beta2"]
    assert worker.get(CLUSTER_QUEUE, "old")["spec"]["cohortName"] == "research"
    assert running.running_pods(worker) == pods
    running.succeed(worker)
    waiting.runs()
    assert old.items() <= worker.get(OLD_QUEUE, "old")["spec"].items()
    later = manifests.JOB.new(
        team.key("later"),
        metadata={"labels": {manifests.QUEUE_LABEL: "q"}},
        spec=manifests.job_spec(),
    )
    eventually(lambda: worker.kubectl("create", "--filename=-", stdin=json.dumps(later)).stderr, "")
