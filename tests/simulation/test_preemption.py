"""Preemption across workers, also for a job that its worker then will not create."""

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.resources import POD
from tests.apiserver.errors import Refused
from tests.apiserver.kinds import JOB
from tests.simulation.fleet import Fleet
from tests.simulation.manifests import PREEMPTS
from tests.simulation.objects import holds_quota, reason_to_wait


def refuse(cluster, name):
    """As a policy engine would. Returns what lifts the refusal."""
    admit = cluster.routes.admit

    async def policy(resource, obj):
        if resource == JOB and obj["metadata"]["name"] == name:
            raise Refused(403, "the image is not allowed")
        return await admit(resource, obj)

    cluster.routes.admit = policy
    return lambda: setattr(cluster.routes, "admit", admit)


def starts(cluster, job):
    pods = (pod["metadata"] for pod in cluster.history(POD))
    return len({pod["uid"] for pod in pods if pod["ownerReferences"][0]["name"] == job})


@pytest.mark.parametrize(
    "preempts, quota, dispatcher",
    [("east", 4, names.BEST_FIT), ("hub", 2, names.BEST_FIT), ("east", 4, names.ALL_AT_ONCE)],
)
def test_nothing_is_preempted_until_the_worker_would_take_the_job(preempts, quota, dispatcher):
    config = {"multiKueue": {"dispatcherName": dispatcher}}
    specs = {preempts: {"preemption": PREEMPTS}}
    with Fleet({"east": 2}, {"team": quota}, config=config, queue_specs=specs) as fleet:
        allow = refuse(fleet["east"], "urgent")
        fleet.submit("train", gpus=2, priority="low")
        fleet.settle()
        fleet.submit("urgent", gpus=2, priority="high")
        fleet.advance(300)
        fleet.manager.kill_operator()
        fleet.manager.start_operator()
        fleet.advance(300)
        assert (fleet.running_on("train"), starts(fleet["east"], "train")) == (["east"], 1)
        assert "the image is not allowed" in reason_to_wait(fleet.manager.workload("urgent"))
        allow()
        fleet.wait_until(lambda: fleet.running_on("urgent"), within=150)


def test_a_refused_job_holds_up_no_job_of_the_same_size():
    with Fleet({"east": 2}) as fleet:
        refuse(fleet["east"], "bad")
        fleet.submit("bad", gpus=2)
        fleet.advance(60)
        fleet.submit("good", gpus=2)
        fleet.wait_until(lambda: fleet.running_on("good"), within=3)
        assert not holds_quota(fleet.manager.workload("bad"))


@pytest.mark.parametrize("preempts, quota", [("east", 4), ("hub", 2)])
def test_a_preemption_is_counted_for_the_preemptors_queue_whatever_its_message(
    preempts, quota, monkeypatch
):
    def reworded(obj, kind, state, now):
        if kind == conditions.PREEMPTED:
            state = conditions.State(state.holds, state.reason, "Preempted")
        return set_state(obj, kind, state, now)

    set_state = conditions.set_state
    monkeypatch.setattr(conditions, "set_state", reworded)
    specs = {preempts: {"preemption": PREEMPTS}}
    with Fleet({"east": 2}, {"team": quota}, queue_specs=specs) as fleet:
        fleet.submit("train", gpus=2, priority="low")
        fleet.settle()
        fleet.submit("urgent", gpus=2, priority="high")
        fleet.settle()
        metric = "kueue_preempted_workloads_total"
        assert fleet.manager.metric(metric, preempting_cluster_queue="team") == 1
        assert fleet.manager.metric(metric) == 1
