"""What one worker or one job costs must not grow with the fleet."""

import asyncio
from collections import Counter

from fleetqueue.api import names
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER
from fleetqueue.app import probes
from fleetqueue.controllers.metrics import gpus
from fleetqueue.scheduler.scheduler import Scheduler
from tests.simulation.fleet import Fleet


def test_a_job_wakes_only_its_own_worker_and_leaves_nothing_in_the_index():
    with Fleet({"east": 4, "west": 1}) as fleet:
        workers, heard = fleet.manager.operator.feed.fleet, set()
        for name, worker in workers.by_name.items():
            for source in (worker.local_workloads, worker.local_changes, worker.remote_changes):
                source.listeners.append(lambda *_, name=name: heard.add(name))
        fleet.submit("train", gpus=2)
        fleet.settle()
        [key] = workers.by_name["east"].keys()
        assert [worker.name for worker in workers.involved_in(key)] == ["east"]

        fleet.end_pods("train")
        fleet.advance(30)
        assert heard == {"east"}
        assert workers.involved_in(key) == []


def test_the_scheduler_looks_again_only_at_the_worker_that_is_edited(monkeypatch):
    looks, observe = Counter(), Scheduler.observe_status

    def counted(scheduler, name, *rest):
        looks[name] += 1
        observe(scheduler, name, *rest)

    with Fleet({"east": 4, "west": 4}) as fleet:
        monkeypatch.setattr(Scheduler, "observe_status", counted)
        fleet.manager.annotate(MULTIKUEUE_CLUSTER, "west", names.WEIGHT_ANNOTATION, "500")
        fleet.submit("train")
        fleet.settle()
        assert fleet.running_on("train") == ["west"]
    assert set(looks) == {"west"}


def test_a_scrape_lets_other_tasks_run_between_workers_and_shows_no_sign_of_it(monkeypatch):
    monkeypatch.setattr(gpus, "WORKERS_A_TURN", 1)
    with Fleet({"east": 4, "west": 2}) as fleet:
        registry = fleet.manager.operator.metrics
        monkeypatch.setattr(probes, "REGISTRY", registry)
        assert sum(family is gpus.PAUSE for family in registry.collect()) == 2
        text = fleet.time.run(probes._metrics(None)).body.decode()
    assert text.count("\nfleetqueue_worker_gpu_quota{") == 2
    assert "HELP pause" not in text


def test_a_worker_that_is_removed_in_the_middle_of_a_create_leaves_nothing_in_the_index():
    with Fleet({"east": 4}) as fleet:
        workers, routes = fleet.manager.operator.feed.fleet, fleet["east"].routes
        east, admit = workers.by_name["east"], routes.admit

        async def slowly(resource, obj):
            await asyncio.sleep(1)
            return await admit(resource, obj)

        routes.admit = slowly
        fleet.submit("train")
        fleet.wait_until(lambda: east.in_doubt, 10)
        [key] = east.in_doubt
        fleet.manager.delete(MULTIKUEUE_CLUSTER, "east")
        fleet.advance(5)
        assert key in east.unanswered  # noted as its task was cancelled
        assert workers.involved_in(key) == []
