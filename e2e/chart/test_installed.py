"""The operator, as the chart installs it."""

import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from e2e.providers.chart import CHART
from e2e.providers.programs import program, run
from e2e.support.waiting import eventually
from fleetqueue.api.resources import EVENT, NAMESPACE, NODE, POD

OPERATOR = "--as=system:serviceaccount:kueue-system:fleetqueue"


def events_of(job):
    found = job.submitted_to.list(EVENT, job.team.name, fieldSelector="source=fleetqueue")
    uid = job.created["metadata"]["uid"]
    return [
        (e["type"], e["reason"], e["message"]) for e in found if e["involvedObject"]["uid"] == uid
    ]


def test_a_job_completes_on_a_joined_worker(team, worker, replicas):
    team.fleet(8)
    job = team.submit("train", seconds=0)
    job.completes()
    assert job.status("succeeded") == 1
    told = f'Admitted by ClusterQueue "{team.cluster_queue()}", to run on worker "{worker.name}"'
    eventually(lambda: ("Normal", "Admitted", told) in events_of(job))
    assert {reason for _, reason, _ in events_of(job)} <= {"Admitted", "Started"}
    assert not worker.list(EVENT, team.name, fieldSelector="source=fleetqueue")
    [logged] = [
        r
        for pod in replicas
        for r in pod.records()
        if r.get("worker") and r.get("namespace") == team.name
    ]
    assert (logged["kind"], team.key(logged["name"])) == ("Workload", job.workload_key)


def test_the_metrics_tell_what_happened_and_the_alerts_and_dashboard_use_only_them(team, replicas):
    lost = team.submit("lost", queue="absent")
    team.fleet(8, quota=2, preemption={"withinClusterQueue": "LowerPriority"})
    first = team.submit("first", gpus=2).runs()
    second = team.submit("second", gpus=2)
    [leader] = [pod for pod in replicas if pod.leads()]

    def value(name, **labels):
        wanted = {"cluster_queue": team.cluster_queue(), **labels}.items()
        families = text_string_to_metric_families(leader.answer("/metrics"))
        samples = (s for family in families for s in family.samples if s.name == name)
        return sum(sample.value for sample in samples if wanted <= sample.labels.items())

    eventually(lambda: value("kueue_pending_workloads", status="inadmissible"), 1)
    assert value("kueue_pending_workloads", status="active") == 0
    assert value("kueue_cluster_queue_resource_usage", resource="nvidia.com/gpu") == 2
    first.set_active(False)
    second.runs()
    assert value("kueue_evicted_workloads_total", reason="Deactivated") == 1
    assert value("kueue_admitted_workloads_total") == 2
    assert value("kueue_admission_wait_time_seconds_count") == 2
    assert value("multikueue_workloads_admitted_total", cluster="worker-1") == 2
    assert value("kueue_admitted_active_workloads") == 1
    team.priority(team.workers[0], 100)
    team.submit("urgent", gpus=2, labels=team.priority(team.manager, 100)).runs()
    by = f'preempting_cluster_queue="{team.cluster_queue()}",reason="InClusterQueue"'
    assert f'kueue_preempted_workloads_total{{{by},replica_role="leader"}} 1.0' in leader.answer(
        "/metrics"
    )
    warning = "Warning", "Inadmissible", "LocalQueue absent doesn't exist"
    eventually(lambda: events_of(lost), [warning])

    # An operator reports its own cluster's nodes, and this manager has none with a GPU.
    status = {"allocatable": {"nvidia.com/gpu": "8"}, "capacity": {"nvidia.com/gpu": "8"}}
    team.manager.create(NODE, NODE.new("gpus", status=status))
    eventually(lambda: 'node="gpus"' in leader.answer("/metrics"))
    page = leader.answer("/metrics")
    team.manager.delete(NODE, "gpus")
    run(program("promtool"), "check", "metrics", stdin=page)
    served = set(re.findall(r"^\w+", page, re.MULTILINE))
    for file in ("alerts.yaml", "dashboard.json"):
        used = re.findall(r"\b(?:fleetqueue|kueue)_\w+", (CHART / "files" / file).read_text())
        assert set(used) - served <= {"fleetqueue_history_database_up"}  # it has no database


def test_the_pod_is_admitted_at_the_restricted_level(fleet, manager):
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    manager.create(NAMESPACE, NAMESPACE.new("restricted", metadata={"labels": level}))
    manager.kubectl("create", "serviceaccount", "fleetqueue", "--namespace=restricted")
    deployment = json.loads(fleet.kube("manager", "get", "deployment/fleetqueue", "--output=json"))
    pod = POD.new("restricted/operator", spec=deployment["spec"]["template"]["spec"])

    def create():
        return manager.kubectl("create", "--dry-run=server", "--filename=-", stdin=yaml.dump(pod))

    eventually(lambda: create().stderr, "")
    del pod["spec"]["securityContext"]
    assert "violates PodSecurity" in create().stderr


@pytest.mark.parametrize(
    "request_",
    [
        "get secrets --namespace=default",
        "list secrets --all-namespaces",
        "get configmaps --namespace=default",
        "update nodes",
        "create pods --subresource=eviction",
        "create jobs",
        "update mutatingwebhookconfigurations/another",
        "update customresourcedefinitions",
    ],
)
def test_the_operator_has_no_wider_rights(manager, request_):
    assert manager.kubectl("auth", "can-i", *request_.split(), OPERATOR).stdout.strip() == "no"


def test_the_built_in_roles_cover_queues_but_give_no_way_round_quota(manager):
    requests = [
        "list workloads",
        "patch workloads",
        "create localqueues",
        "create workloads",
        "patch workloads --subresource=status",
        "patch clusterqueues",
    ]

    def allowed(role):
        manager.kubectl(
            "create", "clusterrolebinding", role, f"--clusterrole={role}", f"--user={role}"
        )
        can = (manager.kubectl("auth", "can-i", *r.split(), f"--as={role}") for r in requests)
        return [r for r, answer in zip(requests, can, strict=True) if answer.returncode == 0]

    for count, role in enumerate(("view", "edit", "admin"), 1):
        eventually(lambda role=role: allowed(role), requests[:count])
