"""Plugins as every dispatcher sees them, and a reservation that the API server refuses."""

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import clone
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.scheduler import registry
from fleetqueue.scheduler.framework import Plugin
from tests.apiserver.errors import Refused
from tests.apiserver.kinds import JOB
from tests.simulation import manifests
from tests.simulation.fleet import Fleet

NOT_ON = "example.com/not-on"


class NotOn(Plugin):
    annotations = (NOT_ON,)

    @classmethod
    def filter(cls, job, worker):
        is_excluded = job.annotations.get(NOT_ON) == worker.spec.labels[names.NAME_LABEL]
        return cls.refuse("is excluded") if is_excluded else None


def test_a_filter_sees_the_annotations_that_it_lists(monkeypatch):
    monkeypatch.setattr(registry, "PLUGINS", (*registry.PLUGINS, NotOn))
    monkeypatch.setattr(registry, "ANNOTATIONS", (*registry.ANNOTATIONS, NOT_ON))
    with Fleet({"east": 2, "west": 4}) as fleet:
        fleet.submit("picky", annotations={NOT_ON: "east"})
        fleet.settle()
        assert fleet.running_on("picky") == ["west"]


def test_an_external_dispatchers_choice_stands_while_the_worker_forbids_the_kind():
    config = {"multiKueue": {"dispatcherName": "example.com/mine"}}
    with Fleet({"east": 2, "west": 2}, config=config) as fleet:
        fleet.link("east").forbidden.add(JOB)
        fleet.manager.kill_operator()
        fleet.manager.start_operator()
        fleet.advance(10)
        fleet.submit("train")
        fleet.advance(10)
        workload = clone(fleet.manager.workload("train"))
        workload["status"]["nominatedClusterNames"] = ["east"]
        fleet.manager.server.update(WORKLOAD, workload, "status")
        fleet.advance(10)
        [check] = fleet.manager.workload("train")["status"]["admissionChecks"]
        assert "east: " in check["message"]
        fleet.link("east").forbidden.clear()
        fleet.advance(300)
        assert fleet.running_on("train") == ["east"]


def test_a_copy_that_loses_its_origin_label_is_no_longer_fenced():
    with Fleet({"east": 2}, config={"multiKueue": {"workerLostTimeout": "60s"}}) as fleet:
        fleet.submit("train", annotations=manifests.on_worker_lost("Fence"))
        fleet.settle()
        fleet.manager.kill_operator()
        key = f"ml/{fleet.manager.workload('train')['metadata']['name']}"
        fleet["east"].edit(WORKLOAD, key, lambda o: o["metadata"]["labels"].pop(names.ORIGIN_LABEL))
        fleet.advance(45)
        assert fleet.running_on("train") == ["east"]


def refuse_reservation(fleet, job):
    """As an admission policy would."""

    def authorize(request):
        if f"job-{job}-" in request.path and b'"admission"' in (request.data or b""):
            raise Refused(403, "denied by a policy")

    fleet.manager.link_to(fleet.manager.name)._authorize = authorize


@pytest.mark.parametrize("strategy, runs_on", [("BestEffortFIFO", ["east"]), ("StrictFIFO", [])])
def test_the_quota_of_a_refused_reservation_goes_to_a_job_that_may_pass(strategy, runs_on):
    with Fleet({"east": 2}, queue_specs={"hub": {"queueingStrategy": strategy}}) as fleet:
        refuse_reservation(fleet, "first")
        fleet.submit("first", gpus=2)
        fleet.advance(1)
        fleet.submit("second", gpus=2)
        fleet.advance(30)
        assert fleet.running_on("second") == runs_on


def test_a_preemptor_whose_reservation_is_refused_evicts_only_once():
    with Fleet({"east": 2}, queue_specs={"hub": {"preemption": manifests.PREEMPTS}}) as fleet:
        fleet.submit("low", gpus=2, priority="low")
        fleet.settle()
        refuse_reservation(fleet, "high")
        fleet.submit("high", gpus=2, priority="high")
        fleet.advance(120)
        low = fleet.manager.workload("low")
        assert conditions.is_true(low, "Preempted")
        assert [each["count"] for each in low["status"]["schedulingStats"]["evictions"]] == [1]


def test_a_refused_job_is_not_created_again_while_its_eviction_is_slow_to_be_stored():
    with Fleet({"east": 2}) as fleet:
        routes, own = fleet["east"].routes, fleet.link("hub")
        admit, latency = routes.admit, own.latency

        async def refuse_once(resource, obj):
            if resource != JOB:
                return await admit(resource, obj)
            routes.admit, own.latency = admit, lambda: 3
            raise Refused(403, "not now")

        routes.admit = refuse_once
        fleet.submit("train")
        fleet.advance(6)
        own.latency = latency
        fleet.advance(30)
        assert fleet.running_on("train") == ["east"]
        assert len({job["metadata"]["uid"] for job in fleet["east"].history(JOB)}) == 1


def test_a_refused_job_is_tried_again_though_its_turn_came_in_a_short_outage():
    with Fleet({"east": 2}) as fleet:
        routes, link = fleet["east"].routes, fleet.link("east")
        admit, asked = routes.admit, []

        async def refuse(resource, obj):
            if resource != JOB:
                return await admit(resource, obj)
            asked.append(fleet.time.now)
            raise Refused(403, "not now")

        routes.admit = refuse
        fleet.submit("train")
        fleet.wait_until(lambda: asked and asked[-1] - asked[0] > 5, 10)
        routes.admit = admit
        fleet.advance(asked[-1] + 7.8 - fleet.time.now)  # the third back-off is of 8 s
        link.cut()  # too briefly for the Workload to get another reason, which would wake it
        fleet.advance(0.6)
        link.mend()
        fleet.advance(20)
        assert fleet.running_on("train") == ["east"]
