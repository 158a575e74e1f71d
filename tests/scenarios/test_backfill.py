"""Reservations on nodes, with the real controllers of a manager and its workers."""

from fleetqueue.api import names
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.controllers import leader
from fleetqueue.controllers.scheduler import SchedulerController
from tests.integrations.samples import example
from tests.scenarios.gpu_lab import GpuLab
from tests.scenarios.lab import Lab, merge
from tests.scenarios.racks import Racks, east
from tests.scenarios.test_examples import in_lab
from tests.simulation.manifests import GPU, JOB, resource_groups

SOON = 60


def limit(seconds):
    return {"labels": {names.MAX_EXECUTION_LABEL: str(seconds)}}


def test_no_job_of_any_team_starts_if_kube_scheduler_might_put_it_on_the_reserved_node():
    with GpuLab({"west": {"h100": 2}}, {"vision": {"h100": 8}, "nlp": {"h100": 16}}) as lab:
        lab.train("soon", "nlp", 2, **limit(SOON))
        lab.train("late", "nlp", 2, **limit(9 * SOON))
        whole = lab.train("whole", "nlp", 8)
        long, short = (lab.train(f"for-{n}", "vision", 1, **limit(n)) for n in (2 * SOON, 10))
        assert (whole.runs_on, long.runs_on, short.runs_on) == ([], [], ["west"])
        lab.advance(SOON + 35)
        assert (whole.runs_on, long.runs_on) == (["west"], ["west"])


def test_with_a_topology_a_long_job_is_pinned_to_a_node_that_is_not_reserved():
    with Racks(east(a=2)) as lab:
        lab.train("soon", 1, 6, node="a1", **limit(SOON))
        lab.train("late", 1, 2, node="a2", **limit(9 * SOON))
        whole, endless = lab.train("whole", 1), lab.train("endless", 1, 1)
        short = lab.train("short", 1, 1, **limit(10))
        assert (lab.nodes_of(endless), lab.nodes_of(short)) == (["a2"], ["a1"])
        lab.advance(SOON + 35)
        assert lab.nodes_of(whole) == ["a1"]


def test_the_rack_that_is_free_first_is_reserved_though_other_nodes_are_free():
    with Racks(east(a=2, b=2)) as lab:
        merge(lab["east"], CLUSTER_QUEUE, "gpus", resourceGroups=resource_groups(999))
        lab.train("late", 1, node="a1", **limit(9 * SOON))
        lab.train("soon", 1, node="b1", **limit(SOON))
        large, first, second = lab.train("large", 2), lab.train("first", 1), lab.train("second", 1)
        assert (lab.nodes_of(first), lab.nodes_of(second)) == (["a2"], [])
        lab.advance(SOON + 35)
        assert lab.nodes_of(large) == ["b1", "b2"]


def test_a_deadline_that_is_raised_while_its_job_runs_moves_the_reservation():
    with Racks(east(a=1)) as lab:
        old = lab.train("old", 1, 4, activeDeadlineSeconds=SOON)
        lab.train("whole", 1)
        later = lab.train("later", 1, 1, **limit(2 * SOON))
        assert lab.nodes_of(later) == []
        merge(lab["east"], JOB, old.key, activeDeadlineSeconds=3 * SOON)
        lab.settle()
        assert lab.nodes_of(later) == ["a1"]


def test_the_examples_job_passes_the_first_of_its_strict_queue():
    *queues, job = map(in_lab, example("backfill"))
    with Lab({"east": 4}) as lab:
        lab["east"].create(*queues)
        lab.add("old", on="east", queue="in-order", pods=2, **limit(3600))
        large = lab.add("large", on="east", queue="in-order", pods=4)
        lab["east"].create(job | {"spec": job["spec"] | {"suspend": True}})
        lab.settle()
        assert (large.runs_on, lab.running_on("quick-check")) == ([], ["east"])


def test_a_managers_operator_forecasts_the_start_that_then_comes(monkeypatch):
    made = []
    monkeypatch.setattr(
        leader, "SchedulerController", lambda *a: made.append(SchedulerController(*a)) or made[-1]
    )
    with GpuLab() as lab:
        running = [lab.train(f"old-{n}", "nlp", 8, "h100", **limit(n * SOON)) for n in (3, 1)]
        waiting = lab.train("next", "nlp", 8, "h100")
        forecasts = [lab.time.run(each.forecast()) for each in made]
        [estimate] = (e for f in forecasts for e in f.estimates.values())
        assert (estimate.worker, list(estimate.usage)) == ("west", [("h100", GPU)])
        lab.advance(estimate.start - forecasts[0].time)
        assert [job.runs_on for job in (*running, waiting)] == [["west"], [], ["west"]]
