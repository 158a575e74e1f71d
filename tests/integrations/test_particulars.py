"""What sets Ray, Kubeflow, AppWrapper and described kinds apart."""

import orjson
import pytest

from fleetqueue.api import config
from fleetqueue.api.config.jobs import KindDescription
from fleetqueue.api.documents import BadDocument
from fleetqueue.integrations import registry
from fleetqueue.integrations.described import Described
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.scope import Scope
from fleetqueue.webhooks import submission
from fleetqueue.workload import from_job, requests
from tests.builders import a_queue_config, a_template
from tests.integrations.samples import OWN_KINDS, SAMPLES, having

SIMULATION = OWN_KINDS["jobKinds"][0]


def a(name, status=None, **spec):
    obj = SAMPLES[name].objects[0]
    return Job(SAMPLES[name].kind, obj | {"spec": obj["spec"] | spec, "status": status or {}})


def wrapping(template, **fields):
    return a("appwrapper", components=[{"template": template, **fields}])


def workers(**fields):
    return [{"groupName": "Trainers", "template": a_template(), **fields}]


def cpu_of(job):
    return {
        name: size * requests.pod_requests(template["spec"], {}, {}).get("cpu", 0)
        for name, size, template, _ in job.pod_sets
    }


@pytest.mark.parametrize(
    "mode, cpu",
    [
        ("K8sJobMode", {"head": 1000, "trainers": 2000, "submitter": 500}),
        ("SidecarMode", {"head": 1500, "trainers": 2000}),
        ("HTTPMode", {"head": 1000, "trainers": 2000}),
    ],
)
def test_a_rayjob_is_charged_for_what_submits_it(mode, cpu):
    assert cpu_of(a("rayjob", submissionMode=mode)) == cpu


@pytest.mark.parametrize(
    "group, size",
    [({"replicas": 2, "numOfHosts": 4}, 8), ({"replicas": 0, "minReplicas": 3}, 3), ({}, 1)],
)
def test_a_ray_worker_group_counts_the_pods_that_kuberay_makes(group, size):
    assert a("raycluster", workerGroupSpecs=workers(**group)).pod_sets[1][:2] == ("trainers", size)


def test_a_fault_tolerant_head_has_room_for_the_cleanup_of_redis():
    job = a("raycluster", headGroupSpec={"template": a_template()}, gcsFaultToleranceOptions={})
    assert cpu_of(job)["head"] == 200
    assert job.obj["spec"]["headGroupSpec"]["template"] == a_template()


def test_a_rayjob_on_an_existing_cluster_is_not_queued():
    scope = Scope.of(config.Configuration(), "kueue-system")
    assert scope.asks_for_queue(a("rayjob"))
    assert not scope.asks_for_queue(a("rayjob", rayClusterSpec=None, clusterSelector={"a": "b"}))


def test_a_stopped_rayjob_has_not_succeeded():
    stopped = {"jobDeploymentStatus": "Complete", "jobStatus": "STOPPED"}
    assert not a("rayjob", stopped).outcome.succeeded


def test_a_rayjobs_result_leaves_out_the_log_that_ray_appends():
    cause = "Job entrypoint command failed with exit code 1"
    message = f"{cause}, last available logs (truncated to 20,000 chars):\ntoken=abc"
    failed = {"jobDeploymentStatus": "Failed", "message": message}
    assert a("rayjob", failed).outcome == (False, cause)


def test_a_failed_appwrapper_keeps_its_quota_while_it_keeps_its_pods():
    job = a("appwrapper", having("ResourcesDeployed", phase="Failed"))
    assert (job.outcome, job.decided, job.has_pods) == (None, True, True)


@pytest.mark.parametrize("name", ["jobset", "pytorchjob", "raycluster", "pod"])
def test_an_appwrapper_finds_the_pods_of_the_kinds_that_its_controller_knows(name):
    found = wrapping(SAMPLES[name].objects[0]).pod_sets
    assert [each[:2] for each in found] == [
        (f"wrapped-{n}", size) for n, size in enumerate(SAMPLES[name].sizes)
    ]


def test_a_component_without_pods_takes_no_quota_and_no_number():
    settings = {"template": {"apiVersion": "v1", "kind": "ConfigMap", "data": {"epochs": "3"}}}
    job = a("appwrapper", components=[settings, *a("appwrapper").obj["spec"]["components"]])
    assert submission.job_fault(job) is None
    assert [each[:2] for each in job.pod_sets] == [("wrapped-0", 2)]


def test_an_appwrapper_follows_declared_paths_and_spells_containers_as_kueue_does():
    declared = [{"path": "template.spec.parts[1]", "replicas": 3}]
    job = wrapping({"spec": {"parts": [{}, a_template()]}}, podSets=declared)
    [(_, size, template, _)] = job.pod_sets
    assert (size, template["spec"]["containers"][0]["imagePullPolicy"]) == (3, "Always")


def test_kubeflows_scheduling_policy_names_the_priority():
    job = a("pytorchjob", runPolicy={"schedulingPolicy": {"priorityClass": "high"}})
    priorities = from_job.Priorities(pod_classes={"high": from_job.PodPriorityClass(9)})
    assert priorities.spec_for(job)["priority"] == 9


@pytest.mark.parametrize(
    "job, fault",
    [
        (a("rayjob", shutdownAfterJobFinishes=False), "would outlive its quota"),
        (a("rayjob", deletionStrategy={"onFailure": {"policy": "DeleteWorkers"}}), "head would"),
        (a("rayjob", rayClusterSpec={}), "rayClusterSpec: is missing"),
        (a("rayjob", clusterSelector={"a": "b"}), "has a cluster of its own"),
        (wrapping(a("raycluster", enableInTreeAutoscaling=True).obj), "template.spec.enableIn"),
        (wrapping({"kind": "HorizontalPodAutoscaler"}), "would take no quota"),
        (a("raycluster", enableInTreeAutoscaling=True), "added workers would take no quota"),
        (a("raycluster", workerGroupSpecs=workers(groupName="head")), "a name of its own"),
        (a("jaxjob", jaxReplicaSpecs={"worker": {}}), "'worker' is unknown; use Worker"),
        (wrapping(SAMPLES["mpijob"].objects[0]), "would take no quota; give it podSets"),
        (wrapping({}, podSets=[{"path": "template.none[2]"}]), "leads to no pod template"),
        (a("own", solver={"ranks": 2}), "a field is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_job_that_would_get_round_its_quota_is_refused(job, fault):
    assert fault in submission.job_fault(job)


def test_a_kind_without_managed_by_cannot_go_to_a_worker():
    kind = Described(KindDescription.model_validate(SIMULATION | {"ownController": None}))
    assert "configure its ownController" in submission.fleet_fault(Job(kind, a("own").obj))
    assert submission.fleet_fault(a("own")) is None


def configured(*described, **settings):
    return config.parse(orjson.dumps({"fleetqueue": {"jobKinds": described}, **settings}))


def test_the_frameworks_choose_among_built_in_kinds_and_a_description_replaces_one():
    older = SIMULATION | {"apiVersion": "kubeflow.org/v1", "kind": "MPIJob", "plural": "mpijobs"}
    chosen = {"frameworks": ["pod", "kubeflow.org/mpijob"]}
    enabled = registry.enabled(configured(older, integrations=chosen))
    assert [kind.resource.api_version for kind in enabled] == ["v1", "kubeflow.org/v1"]


@pytest.mark.parametrize(
    "change, fault",
    [
        ({"active": [{}]}, "give either condition, or field"),
        ({"active": [{"field": "spec.running"}]}, r"active\[0\].field"),
        ({"active": [{"fild": "status.running"}]}, "allowed here: condition, field, values"),
        ({"succeeded": {"field": "status.done"}}, "need a condition, or values"),
        ({"succeeded": {"condtion": "Done"}}, "allowed here: condition, field, values"),
        ({"apiVersion": "v1"}, "apiVersion"),
        ({}, "describes Simulation twice"),
    ],
)
def test_a_mistake_in_a_description_is_named(change, fault):
    with pytest.raises(BadDocument, match=fault):
        configured(SIMULATION | change, SIMULATION)


def test_a_jaxjob_can_run_no_pod_on_the_manager_whose_controller_ignores_managed_by():
    def gates(job):
        return [pod_set.template["spec"].get("schedulingGates") for pod_set in job.pod_sets]

    here, local = (
        submission.defaulted(a("jaxjob"), to, None, a_queue_config()) for to in (False, True)
    )
    assert gates(local) == [[{"name": "fleetqueue.io/runs-on-worker"}]]
    assert gates(here) == gates(local.portable()) == [None]


def test_a_pytorchjob_is_ready_with_its_master_but_runs_only_with_all_its_pods():
    def job(workers):
        counts = {"Master": {"active": 1}, "Worker": {"active": workers}}
        running = [{"type": "Running", "status": "True"}]
        return a("pytorchjob", {"conditions": running, "replicaStatuses": counts})

    assert (job(0).pods_ready, job(0).pods_running) == (True, False)
    assert job(SAMPLES["pytorchjob"].sizes[1]).pods_running


@pytest.mark.parametrize(
    "status, runs",
    [({"succeeded": 4}, False), ({"succeeded": 4, "ready": 1}, True), ({"succeeded": 9}, True)],
)
def test_a_job_that_is_half_done_runs_only_while_a_pod_does(status, runs):
    job = a("job", status, parallelism=2, completions=9)
    assert (job.pods_ready, job.pods_running) == (True, runs)


def test_a_rayjob_runs_only_once_its_submitter_has():
    ready = {"rayClusterStatus": {"state": "ready"}}
    assert not a("rayjob", ready).pods_running
    assert a("rayjob", ready | {"jobStatus": "RUNNING"}).pods_running
    assert a("rayjob", ready, submissionMode="HTTPMode").pods_running
