"""A ClusterQueue's minimum run time, with the operators of a manager and a worker."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import is_deleting, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, WORKLOAD
from fleetqueue.webhooks import queue_faults
from tests.scheduler.world import queue, queue_config
from tests.simulation.fleet import Fleet
from tests.simulation.manifests import PREEMPTS

KEY = names.MIN_RUN_TIME_ANNOTATION


def with_a_young_job(fleet):
    fleet.manager.annotate(CLUSTER_QUEUE, "team", KEY, "1m")
    fleet.settle()
    fleet.submit("train", gpus=2, priority="low")
    fleet.wait_until(lambda: fleet.running_on("train"), within=5)


@pytest.mark.parametrize(
    "preempts, quota, submitted_to", [("hub", 2, "hub"), ("east", 4, "hub"), ("east", 4, "east")]
)
def test_a_managers_job_has_its_time_whoever_preempts_it(preempts, quota, submitted_to):
    specs = {preempts: {"preemption": PREEMPTS}}
    with Fleet({"east": 2}, {"team": quota}, queue_specs=specs) as fleet:
        with_a_young_job(fleet)
        fleet.submit("urgent", gpus=2, priority="high", on=submitted_to)
        fleet.advance(5)
        fleet[preempts].kill_operator()
        fleet[preempts].start_operator()
        fleet.advance(50)
        waiting = fleet[submitted_to].workload("urgent")
        [(_, explanation)] = fleet[submitted_to].operator.explainer.explain([key_of(waiting)])
        assert "min-run-time" in explanation.current
        assert fleet.running_on("train")
        fleet.wait_until(lambda: fleet.running_on("urgent"), within=45, step=1)
        lost = fleet.manager.metric("fleetqueue_preempted_gpu_seconds_total", cluster_queue="team")
        assert 2 * 60 <= lost <= 2 * 65


def test_deactivation_is_not_preemption():
    with Fleet({"east": 2}) as fleet:
        with_a_young_job(fleet)
        key = "{namespace}/{name}".format_map(fleet.manager.workload("train")["metadata"])
        fleet.manager.edit(WORKLOAD, key, lambda obj: obj["spec"].update(active=False))
        # How long a pod then takes to stop is drawn at random.
        fleet.wait_until(lambda: all(map(is_deleting, fleet["east"].pods("train"))), within=10)


@pytest.mark.parametrize("text", ["10", "ten minutes", "-5m", "", "9999d"])
def test_a_faulty_time_is_refused_and_reported_if_it_gets_past_the_webhook(text):
    [fault] = queue_faults.of(CLUSTER_QUEUE.new("q", metadata={"annotations": {KEY: text}}))
    assert fault.startswith(f"metadata.annotations[{KEY}]: must be")
    state = queue_config(
        {"q": queue(1, metadata={"annotations": {KEY: text}})}
    ).cluster_queue_state("q")
    assert state.holds
    assert fault in state.message
