"""What kubectl shows, and what is refused when applied."""

import json
from pathlib import Path
from urllib.request import urlopen

import pytest

from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import JOB, QUEUE_LABEL
from e2e.support.waiting import eventually
from fleetqueue.api import resources
from fleetqueue.api.resources import CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD

pytestmark = pytest.mark.together

ROOT = Path(__file__).parents[2]
QUOTA = "spec.resourceGroups[0].flavors[0].resources[0]"


def queue(*groups, cohort=None, **quota):
    groups = groups or [manifests.resource_group({"a": {"cpu": 1}})]
    groups[0]["flavors"][0]["resources"][0].update(quota)
    return CLUSTER_QUEUE.new("bad", spec={"resourceGroups": groups, "cohortName": cohort})


def job(labels):
    return JOB.new("default/bad", metadata={"labels": labels}, spec=manifests.job_spec())


def workload(template, **pod_set):
    return WORKLOAD.new("default/bad", spec={"podSets": [{"template": template, **pod_set}]})


BAD = {
    "a negative quota": (queue(nominalQuota=-1), f"{QUOTA}.nominalQuota"),
    "a misspelt quantity": (queue(nominalQuota="8GB"), f"{QUOTA}.nominalQuota"),
    "borrowing without a cohort": (queue(borrowingLimit=1), f"{QUOTA}.borrowingLimit"),
    "lending more than there is": (queue(cohort="c", lendingLimit=2), f"{QUOTA}.lendingLimit"),
    "an uncovered resource": (queue(name="gpu"), "spec.resourceGroups[0].flavors[0].resources"),
    "a resource in two groups": (
        queue(*(manifests.resource_group({flavor: {"cpu": 1}}) for flavor in "ab")),
        "spec.resourceGroups[1].coveredResources",
    ),
    "an unknown strategy": (
        CLUSTER_QUEUE.new("bad", spec={"queueingStrategy": "LIFO"}),
        "spec.queueingStrategy",
    ),
    "a LocalQueue that leads nowhere": (
        LOCAL_QUEUE.new("default/bad", spec={}),
        "spec.clusterQueue",
    ),
    "a cluster without a source": (
        resources.MULTIKUEUE_CLUSTER.new("bad", spec={"clusterSource": {}}),
        "spec.clusterSource",
    ),
    "a queue name that cannot exist": (job({QUEUE_LABEL: "My_Queue"}), f"labels[{QUEUE_LABEL}]"),
    "a time limit in words": (
        job({QUEUE_LABEL: "q", "kueue.x-k8s.io/max-exec-time-seconds": "1h"}),
        "labels[kueue.x-k8s.io/max-exec-time-seconds]",
    ),
    "a Workload without containers": (workload({}), "spec.podSets[0].template.spec.containers"),
    "a Workload that requests words": (
        workload({"spec": {"containers": [{"resources": {"requests": {"cpu": "lots"}}}]}}),
        "spec.podSets[0].template.spec.containers[0].resources.requests: cpu",
    ),
}


@pytest.mark.parametrize(("obj", "path"), BAD.values(), ids=BAD)
def test_a_bad_manifest_is_refused_with_the_path_of_its_fault(manager, obj, path):
    resource = next(
        r for r in (JOB, *vars(resources).values()) if getattr(r, "kind", 0) == obj["kind"]
    )
    with pytest.raises(Refused) as refusal:
        manager.create(resource, obj, dryRun="All")
    assert path in str(refusal.value)


def test_a_running_job_cannot_change_its_queue_or_its_pod_sets(team, east):
    team.queue(east)
    running = team.submit("train", east).runs()
    with pytest.raises(Refused, match="cannot change while the job runs"):
        east.patch(JOB, running.key, {"metadata": {"labels": {QUEUE_LABEL: "other"}}})
    smaller = [running.workload()["spec"]["podSets"][0] | {"count": 0}]
    with pytest.raises(Refused, match=r"spec\.podSets: cannot change"):
        east.patch(WORKLOAD, running.workload_key, {"spec": {"podSets": smaller}})


def test_submitting_to_a_queue_that_does_not_exist_warns(manager):
    result = manager.kubectl(
        "create", "--dry-run=server", "-f-", stdin=json.dumps(job({QUEUE_LABEL: "typo"}))
    )
    assert result.returncode == 0
    assert 'LocalQueue "default/typo" does not exist' in result.stderr


def test_jobs_in_system_namespaces_are_left_alone(manager):
    obj = job({QUEUE_LABEL: "q"})
    obj["metadata"]["namespace"] = "kube-system"
    assert manager.create(JOB, obj, dryRun="All")["spec"]["suspend"] is False


def test_kubectl_lists_and_explains_the_kinds(team, manager, east):
    team.fleet(8)
    team.submit("train").runs(east)
    header, row = manager.kubectl("get", "wl", "-n", team.name).stdout.splitlines()
    assert header.split() == [
        "NAME",
        "QUEUE",
        "RESERVED",
        "IN",
        "ADMITTED",
        "CLUSTER",
        "FINISHED",
        "AGE",
    ]
    assert row.split()[1:5] == ["q", team.cluster_queue(), "True", east.name]
    explained = manager.kubectl("explain", "cq.spec.queueingStrategy").stdout
    assert "blocks those behind it" in " ".join(explained.split())


def test_the_example_job_runs_in_the_queue_that_a_new_fleet_has(manager, workers):
    job = manager.kubectl("create", "-f", ROOT / "examples/job.yaml", "-o", "name").stdout.strip()
    done = manager.kubectl("wait", "--for=condition=Complete", "--timeout=60s", job)
    assert done.returncode == 0, done.stderr
    reports = [
        (event["reportingComponent"], event["reason"])
        for worker in workers
        for event in worker.list(resources.EVENT, "default")
        if event["involvedObject"]["name"].startswith(job.partition("/")[2])
    ]
    manager.kubectl("delete", job)
    assert reports.count(("job-controller", "SuccessfulCreate")) == 2
    assert reports.count(("default-scheduler", "Scheduled")) == 2


@pytest.mark.parametrize("name", ["admission-gate", "provisioning", "shared-by-usage", "dra/job"])
def test_an_example_is_accepted_with_no_field_unknown(east, name):
    flags = "--dry-run=server", "--validate=strict"
    result = east.kubectl("create", *flags, "-f", ROOT / f"examples/{name}.yaml")
    assert result.returncode == 0, result.stderr


def test_the_committed_crds_are_accepted(manager):
    flags = "--server-side", "--force-conflicts", "--dry-run=server"
    result = manager.kubectl("apply", *flags, "-f", ROOT / "crds")
    assert result.returncode == 0, result.stderr


def test_the_operator_answers_probes_and_serves_metrics(provider, manager, east):
    url = provider.operator_url(manager.name)
    assert [urlopen(url + path).status for path in ("/healthz", "/readyz")] == [200, 200]
    active = f'fleetqueue_worker_active{{cluster="{east.name}"}} 1.0'
    eventually(lambda: active in urlopen(f"{url}/metrics").read().decode())
