"""What a job needs besides quota: its Service, its ConfigMaps and its priority class."""

import asyncio
from types import SimpleNamespace

import pytest

from fleetqueue.api import names
from fleetqueue.api.resources import CONFIG_MAP, SERVICE, WORKLOAD_PRIORITY_CLASS
from fleetqueue.cli.fleet import steering, waiting
from fleetqueue.cli.fleet.session import Failure, Session, Target
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import Client, Settings
from tests.scenarios.lab import Lab, template
from tests.simulation.network import Connection
from tests.table import table

HEADLESS = {"clusterIP": "None", "selector": {"job-name": "ddp"}}
COPYING = {"fleetqueue": {"placement": {"copyConfigMaps": True}}}


def a_session(fleet):
    client = Client(Settings(), "", transport=Connection(fleet.link("hub")))
    user = SimpleNamespace(client=client, context="hub", namespace="ml")
    return Session(user, Target(None, None, None, False))


def reason(fleet, job):
    return fleet.runs()[job.name]["status"].get("reason", "")


@table(
    "spec, sent",
    {
        "headless": (HEADLESS | {"ipFamilies": ["IPv6"]}, HEADLESS),
        "with an address": (HEADLESS | {"clusterIP": "10.0.0.7"}, None),
        "without a selector": ({"clusterIP": "None"}, None),
    },
)
def test_a_headless_service_follows_its_job_and_goes_with_it(spec, sent):
    with Lab({"east": 8, "west": 8}) as fleet:
        fleet.manager.create(SERVICE.new("ml/ddp", spec=spec))
        job = fleet.run("ddp", "west", pods=2, template=template(subdomain="ddp"))
        assert (fleet["west"].get(SERVICE, "ml/ddp") or {}).get("spec") == sent
        assert fleet["east"].list(SERVICE) == []
        job.complete()
        assert fleet["west"].list(SERVICE) == []


def test_a_service_that_is_applied_just_after_its_job_is_sent():
    with Lab({"east": 8}) as fleet:
        job = fleet.add("ddp", template=template(subdomain="ddp"))
        fleet.manager.create(SERVICE.new("ml/ddp", spec=HEADLESS))
        fleet.advance(5)
        assert fleet["east"].get(SERVICE, "ml/ddp")["spec"] == HEADLESS
        assert reason(fleet, job) == ""


def test_a_worker_that_forbids_services_runs_the_job_and_is_named():
    with Lab({"east": 8}) as fleet:
        fleet.link("east").forbidden.add(SERVICE)
        fleet.manager.create(SERVICE.new("ml/ddp", spec=HEADLESS))
        job = fleet.add("ddp", template=template(subdomain="ddp"))
        fleet.advance(5)
        assert job.runs_on == ["east"]
        assert 'Service "ddp" may not be sent to worker "east"' in reason(fleet, job)


@table("restart", {"by the same leader": False, "by the next leader": True})
def test_a_config_map_that_the_manager_lacks_is_named_and_sent_once_it_exists(restart):
    with Lab({"east": 8}, config=COPYING) as fleet:
        fleet["east"].kubelets.seconds_to_start = lambda pod: 500
        volumes = [{"name": "a", "configMap": {"name": "script"}}]
        volumes.append({"name": "b", "configMap": {"name": "extras", "optional": True}})
        job = fleet.add("train", template=template(volumes=volumes))
        if restart:
            fleet.manager.kill_operator()
            fleet.manager.start_operator()
        fleet.advance(100)
        assert 'ConfigMap "script" is neither on the manager nor on' in reason(fleet, job)
        assert "extras" not in reason(fleet, job)
        assert fleet.manager.events("train").count("DependencyMissing") == 1
        fleet.manager.create(CONFIG_MAP.new("ml/script", data={"a": "b"}))
        fleet.advance(5)
        assert fleet["east"].get(CONFIG_MAP, "ml/script")["data"] == {"a": "b"}
        assert "ConfigMap" not in reason(fleet, job)


def test_nothing_is_looked_for_once_a_job_runs_well_without_it():
    with Lab({"east": 8}) as fleet:
        fleet.add("ddp", template=template(subdomain="ddp"))
        fleet.advance(70)
        fleet.manager.create(SERVICE.new("ml/ddp", spec=HEADLESS))
        fleet.advance(70)
        assert fleet["east"].list(SERVICE) == []


def test_a_job_with_a_mistyped_priority_class_is_pending_until_the_class_exists():
    with Lab({"east": 8}) as fleet:
        job = fleet.add("train", priority="urgnet")
        run = fleet.runs()["train"]
        assert (run["status"]["state"], run["spec"]["clusterQueue"]) == ("Pending", "team")
        assert 'WorkloadPriorityClass "urgnet" not found' in reason(fleet, job)
        fleet.manager.create(WORKLOAD_PRIORITY_CLASS.new("urgnet", value=1))
        fleet.settle()
        assert fleet.runs()["train"]["status"]["state"] == "Running"


def test_a_job_without_a_workload_can_be_cancelled_but_not_held():
    with Lab({"east": 8}) as fleet:
        job, session = fleet.add("train", priority="urgnet"), a_session(fleet)
        run = fleet.runs()["train"]
        session.find_all = lambda name: asyncio.sleep(0, [run])
        with pytest.raises(Failure, match=r"not in its queue yet.*urgnet"):
            fleet.time.run(steering.set_active(session, ["train"], "", active=False))
        fleet.time.run(steering.cancel(session, ["train"], ""))
        fleet.settle()
        assert (job.job(), fleet.runs()) == (None, {})


def test_waiting_for_a_job_outlasts_a_hold_and_ends_at_its_time_limit():
    with Lab({"east": 8}) as fleet:
        job = fleet.add("train", labels={names.MAX_EXECUTION_LABEL: "60"})
        end = fleet.time.spawn(waiting._end_of(a_session(fleet), Job(BatchJob(), job.created)))
        job.set_active(False)
        job.set_active(True)
        assert not end.done()
        fleet.advance(70)
        assert "job/train was stopped" in end.result()
        assert "maximum execution time" in end.result()
