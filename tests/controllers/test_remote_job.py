"""A worker whose API server has a feature gate off. e2e/fleet has one with an older CRD."""

from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from fleetqueue.api.objects import clone
from fleetqueue.controllers.multikueue import remote_job
from fleetqueue.integrations import paths
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.kube.client import ApiError
from fleetqueue.multikueue import dropped_fields
from tests.kube.test_client import client_of
from tests.table import table

JOB = BatchJob.resource
MAIN = {"name": "main", "resources": {"limits": {"cpu": "1"}, "claims": [{"name": "gpu"}]}}


def a_job(**pod):
    return JOB.new("ml/train", spec={"template": {"spec": {"containers": [MAIN], **pod}}})


@table(
    "sent, stored, want",
    {
        "nothing": ({"hostUsers": False}, {"hostUsers": False, "dnsPolicy": "Default"}, []),
        "a field that is false": ({"hostUsers": False}, {}, ["hostUsers"]),
        "not one that is empty": ({"securityContext": {}, "volumes": []}, {}, []),
        "nor one that a policy takes out": ({"nodeSelector": {"zone": "a"}}, {}, []),
        "nor one that it rewrites": ({"schedulerName": "a"}, {"schedulerName": "b"}, []),
        "nor for a sidecar": ({}, {"containers": [{"name": "proxy"}, MAIN]}, []),
        "a field of a container behind a sidecar": (
            {},
            {"containers": [{"name": "proxy"}, {"name": "main", "resources": {}}]},
            ["containers[0].resources.claims"],
        ),
        "one in a list without names": (
            {"hostAliases": [{"ip": "a", "new": 1}]},
            {"hostAliases": [{"ip": "a"}]},
            ["hostAliases[0].new"],
        ),
    },
)
def test_what_counts_as_dropped(sent, stored, want):
    found = map(paths.spelled, dropped_fields.dropped(a_job(**sent), a_job(**stored)))
    assert [path.removeprefix("spec.template.spec.") for path in found] == want


@asynccontextmanager
async def sending(patched):
    """The worker drops `hostUsers`, and the manager answers a patch with `patched`."""
    requests = []

    async def worker(request):
        requests.append("dry run" if "dryRun" in request.query else "create")
        job = await request.json()
        job["spec"]["template"]["spec"].pop("hostUsers", None)
        return web.json_response(job)

    async def manager(request):
        assert request.query["dryRun"] == "All"
        return web.json_response(patched, status=patched.get("code", 200))

    async with client_of(manager) as here, client_of(worker) as there:
        yield lambda job: remote_job.create_whole(here, there, JOB, clone(job)), requests


@table("patched", {"it may not be changed": {"code": 422}, "it stays away": a_job()})
async def test_a_job_is_not_created_without_a_field_that_its_user_wrote(patched):
    async with sending(patched) as (send, requests):
        await send(a_job())
        with pytest.raises(ApiError, match=r"would drop spec.template.spec.hostUsers; upgrade"):
            await send(a_job(hostUsers=False))
    assert requests == ["dry run", "create", "dry run"]


@table(
    "pod, want",
    {
        "an ordinary one": ({"restartPolicy": "Never"}, set()),
        "the resources of a whole pod": ({"resources": {"limits": {"cpu": "1"}}}, {"resources"}),
        "a part of an old field": (
            {"securityContext": {"appArmorProfile": 1}},
            {"appArmorProfile"},
        ),
    },
)
def test_which_fields_may_have_a_gate(pod, want):
    job = a_job(containers=[{"name": "main", "resources": {"limits": {"cpu": "1"}}}], **pod)
    assert {path[-1] for path in dropped_fields.at_risk(job)} == want


async def test_a_default_of_the_managers_is_no_obstacle():
    async with sending(a_job(hostUsers=True)) as (send, _):
        assert await send(a_job(hostUsers=True)) == a_job()


async def test_only_fields_that_are_new_to_a_worker_cost_a_request():
    async with sending({}) as (send, requests):
        for pod in ({"subdomain": "a"}, {"subdomain": "b", "nodeSelector": {"c": "d"}}, {}):
            await send(a_job(**pod))
    assert requests == ["dry run", "create", "create", "create"]
