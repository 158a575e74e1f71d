"""What start-up and `doctor` say of a cluster that cannot be a manager."""

import itertools
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from fleetqueue.admin import doctor
from fleetqueue.admin.manager import Manager
from fleetqueue.api import conditions, config, names
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER
from fleetqueue.app import startup
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.queue_cache import QueueConfigCache
from fleetqueue.integrations import registry
from tests.kube.test_client import client_of
from tests.table import table

JOBS = "/apis/batch/v1/namespaces/kueue-system/jobs"
JOBSETS = "/openapi/v3/apis/jobset.x-k8s.io/v1alpha2"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kueue-system/leases/leader"
EVENTS = "/api/v1/namespaces/kueue-system/events"
RECENT = {"/version": {"major": "1", "minor": "34"}, JOBS: {"spec": {"managedBy": "kept"}}}
CONFIG = b"""
leaderElection: {resourceName: leader, leaseDuration: 2s, renewDeadline: 1s, retryPeriod: 100ms}
"""


def refusal(code, message=""):
    return {"code": code, "message": message}


def jobset_with(spec):
    kind = {"group": "jobset.x-k8s.io", "version": "v1alpha2", "kind": "JobSet"}
    schema = {"x-kubernetes-group-version-kind": [kind], "properties": {"spec": spec}}
    return {JOBSETS: {"components": {"schemas": {"other": {}, "JobSet": schema}}}}


@asynccontextmanager
async def manager_that_answers(answers):
    async def answer(request):
        body = answers.get(request.path, refusal(404))
        body = body() if callable(body) else body
        return web.json_response(body, status=body.get("code", 200))

    async with client_of(answer) as client:
        yield Manager(client.urgent(5), "kueue-system", config.parse(CONFIG))


@table(
    "answers, want",
    {
        "a recent cluster": ({}, []),
        "the gate is off": ({JOBS: {"spec": {}}}, ["drops a Job's spec.managedBy"]),
        "an older one has it on": ({"/version": {"major": "1", "minor": "31"}}, []),
        "a policy refuses the dry run": ({JOBS: refusal(403)}, []),
        "and the cluster is old": (
            {JOBS: refusal(403), "/version": {"major": "1", "minor": "31+"}},
            ["needs Kubernetes 1.32"],
        ),
        "a CRD has the field": (jobset_with({"properties": {"managedBy": {"type": "string"}}}), []),
        "or keeps any": (jobset_with({"x-kubernetes-preserve-unknown-fields": True}), []),
        "or lacks it": (jobset_with({"type": "object"}), ["the JobSet CRD has no spec.managedBy"]),
    },
)
async def test_doctor_names_each_kind_that_cannot_go_to_a_worker(answers, want):
    async with manager_that_answers(RECENT | answers) as manager:
        problems = await doctor.kind_problems(manager)
    for problem, words in zip(problems, want, strict=True):
        assert words in problem


async def test_start_up_names_them_too(caplog):
    version = {"major": "1", "minor": "34", "emulationMajor": "1", "emulationMinor": "31"}
    answers = {"/version": version} | jobset_with({"type": "object"})
    async with manager_that_answers(answers) as manager:
        await startup.warn_of_local_kinds(
            LocalCluster(manager.client, manager.configuration, "", registry.ALL)
        )
    jobs, jobsets = (r.message for r in caplog.records if r.name == startup.log.name)
    assert "needs Kubernetes 1.32" in jobs
    assert "the JobSet CRD has no spec.managedBy" in jobsets


@table("evacuated, want", {"in service": ("false", 0), "evacuated": ("true", 1)})
async def test_a_worker_that_is_back_but_still_evacuated_is_named(evacuated, want):
    metadata = {"uid": "u", "resourceVersion": "1"}
    metadata["annotations"] = {names.OUT_OF_SERVICE_ANNOTATION: evacuated}
    source = {"kubeConfig": {"locationType": "Path", "location": "east"}}
    cluster = MULTIKUEUE_CLUSTER.new("east", metadata=metadata, spec={"clusterSource": source})
    conditions.set_state(cluster, conditions.ACTIVE, conditions.State(True, "Active", ""), 0)
    local = QueueConfigCache()
    local.clusters.observe("ADDED", cluster)
    report = await doctor._examine(None, local, "east")
    assert ["evacuate --undo east" in problem for problem in report.problems] == [True] * want


def lease(renewals):
    return lambda: {"spec": {"holderIdentity": "a", "renewTime": f"{next(renewals)}"}}


async def test_a_lease_that_is_renewed_is_fine_whatever_the_clocks_say():
    async with manager_that_answers({LEASE: lease(itertools.count())}) as manager:
        assert await doctor._why_no_leader(manager) is None


@pytest.mark.parametrize(
    ("writes", "remedy"),
    [
        ({}, "look at the pods"),
        (refusal(500, "database space exceeded"), "exceeded), so mend etcd"),
    ],
)
async def test_a_lease_that_stands_still_is_not_however_recent(writes, remedy):
    answers = {LEASE: lease(itertools.repeat("2999-01-01T00:00:00Z")), EVENTS: writes}
    async with manager_that_answers(answers) as manager:
        assert remedy in await doctor._why_no_leader(manager)
