"""The history through outages of its database, restarts and deletions. The database is SQLite."""

import asyncio
import os
import random
from collections import Counter

import pytest

from fleetqueue.api.objects import dig, finalizers_of, key_of, with_metadata
from fleetqueue.api.resources import CONFIG_MAP, WORKLOAD
from fleetqueue.history import outbox, queries
from fleetqueue.history.archive import Archive
from fleetqueue.history.errors import Unavailable
from fleetqueue.history.sql.store import Store
from tests.apiserver.kinds import JOB
from tests.scenarios.gpu_lab import GpuLab
from tests.scenarios.lab import PREEMPTS, Lab
from tests.scenarios.test_attempts import Recorded
from tests.simulation import elastic

pytestmark = pytest.mark.usefixtures("patient_watches")


class Database:
    """It is "up", is "down", "hangs", or commits and then "loses" the answer."""

    def __init__(self, fleet, directory):
        self.state, self._fleet = "up", fleet
        self._store = Store(url := f"sqlite:///{directory}/history.db")
        fleet.manager.new_archive = lambda: Archive(url, self._run)

    async def _run(self, work):
        while self.state == "hangs":  # noqa: ASYNC110
            await asyncio.sleep(1)
        result = None if self.state == "down" else work()
        if self.state != "up":
            raise Unavailable(f"it is {self.state}")
        return result

    def listed(self):
        found, _ = self._store.page(queries.Search())
        return [(attempt["spec"]["job"]["name"], attempt["status"]) for attempt in found]

    def attempts(self):
        return sorted((job, status.get("reason", "")) for job, status in self.listed())

    def gpu_seconds(self, by):
        """(all, preempted) by group."""
        asked = queries.usage({"by": by}, self._fleet.manager.clock.now())
        return {
            "/".join(t.group): (round(t.gpu_hours * 3600), round(t.preempted_gpu_hours * 3600))
            for t in self._store.totals(asked)
        }


def restart(fleet):
    fleet.manager.kill_operator()
    fleet.manager.start_operator()
    fleet.settle()


def test_usage_is_by_flavor_and_counts_what_runs_and_what_was_preempted(tmp_path):
    fleet = GpuLab()
    database = Database(fleet, tmp_path)
    with fleet:
        fleet.train("borrows", "vision", 8, "h100", pods=2)
        cheap = fleet.train("cheap", "speech", 4, "a100")
        fleet.advance(3600)
        cheap.complete()
        fleet.train("owner", "nlp", 8, "h100")
        fleet.advance(1800)
        assert database.attempts() == [
            ("borrows", "Preempted"),
            ("cheap", "Succeeded"),
            ("owner", ""),
        ]
        used = database.gpu_seconds("queue,user,flavor,cluster")
        hours = {group: tuple(round(s / 3600) for s in both) for group, both in used.items()}
        [where] = (group.rpartition("/")[2] for group in hours if "speech" in group)
        assert hours == {
            "vision/ada/h100/west": (16, 16),
            f"speech/ada/a100/{where}": (4, 0),
            "nlp/ada/h100/west": (4, 0),
        }


@pytest.mark.parametrize("fault", ["down", "hangs", "loses"])
def test_queueing_goes_on_without_the_database_and_each_attempt_is_counted_once(tmp_path, fault):
    fleet = Lab({"east": 2}, 2)
    database = Database(fleet, tmp_path)
    with fleet:
        first = fleet.add("first", gpus=2)
        fleet.advance(100)
        database.state = fault
        second = fleet.add("second", gpus=2)
        first.delete()
        fleet.wait_until(lambda: second.runs_on, within=1)
        fleet.wait_until(lambda: not first.workload(), within=2)
        fleet.advance(200)
        restart(fleet)
        second.complete()
        second.delete()
        third = fleet.add("third")
        fleet.advance(400)
        fleet.manager.kill_operator()
        third.delete()
        restart(fleet)
        fleet.advance(10)
        assert fleet.manager.list(WORKLOAD) == []
        assert fleet.manager.metric("fleetqueue_history_database_up") == 0
        assert fleet.manager.metric("fleetqueue_history_outbox_configmaps") == 3
        restart(fleet)
        database.state = "up"
        fleet.advance(20)
        assert database.attempts() == [
            ("first", "JobDeleted"),
            ("second", "Succeeded"),
            ("third", "JobDeleted"),
        ]
        assert database.gpu_seconds("")[""] == (pytest.approx(2 * 100 + 2 * 200 + 400, abs=50), 0)
        assert fleet.manager.list(CONFIG_MAP) == []
        assert fleet.manager.metric("fleetqueue_history_database_up") == 1


def test_a_full_outbox_keeps_workloads_but_not_their_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_CONFIG_MAPS", 2)
    monkeypatch.setattr(outbox, "MAX_BYTES", 100)
    fleet = Lab({"east": 1}, 1)
    database = Database(fleet, tmp_path)
    database.state = "down"
    with fleet:
        for number in range(4):
            job = fleet.add(f"job-{number}")
            assert job.runs_on == ["east"]
            job.delete()
        fleet.settle()
        assert len(fleet.manager.list(WORKLOAD)) == len(fleet.manager.list(CONFIG_MAP)) == 2
        restart(fleet)
        database.state = "up"
        fleet.advance(20)
        assert database.attempts() == [(f"job-{number}", "JobDeleted") for number in range(4)]
        assert fleet.manager.list(WORKLOAD) == fleet.manager.list(CONFIG_MAP) == []


@pytest.mark.parametrize("is_watched", [True, False])
def test_an_attempt_stops_costing_when_its_workload_is_removed_by_force(tmp_path, is_watched):
    fleet = Lab({"east": 1}, 1)
    database = Database(fleet, tmp_path)
    with fleet:
        job = fleet.add("train")
        fleet.advance(600)
        if not is_watched:
            fleet.manager.kill_operator()
        fleet.manager.server.update(WORKLOAD, with_metadata(job.workload(), finalizers=[]))
        job.delete()
        fleet.advance(1)
        fleet.manager.start_operator()
        fleet.advance(600)
        assert database.attempts() == [("train", "Unknown")]
        assert database.gpu_seconds("")[""][0] == pytest.approx(600, abs=60)


def test_a_new_database_gets_the_jobs_that_are_still_there_until_they_expire(tmp_path):
    fleet = Lab({"east": 2}, config={"fleetqueue": {"history": {"retention": "10m"}}})
    with fleet:
        fleet.add("earlier").complete()
        fleet.add("runs")
        database = Database(fleet, tmp_path)
        restart(fleet)
        assert database.attempts() == [("earlier", "Succeeded"), ("runs", "")]
        fleet.advance(700)
        restart(fleet)
        assert database.attempts() == [("runs", "")]


def test_a_job_that_succeeds_costs_no_more_writes(tmp_path):
    def writes(has_history):
        fleet = Lab({"east": 1})
        if has_history:
            Database(fleet, tmp_path)
        with fleet:
            (job := fleet.add("train")).complete()
            assert not finalizers_of(job.workload())
            return [len(fleet.manager.history(kind)) for kind in (WORKLOAD, CONFIG_MAP)]

    assert writes(True) == writes(False)


@pytest.mark.parametrize("state", ["up", "down"])
def test_a_job_that_grows_through_several_workloads_is_charged_once(tmp_path, state):
    fleet = Recorded({"east": 8})
    database = Database(fleet, tmp_path)
    database.state = state
    with fleet:
        job = elastic.submit(fleet, "train", 1)
        for pods in (2, 3, 5, 6):
            fleet.advance(50)
            elastic.scale(fleet, "train", pods)
        fleet.advance(200)
        assert database.attempts() == ([("train", "")] if state == "up" else [])
        fleet.manager.delete(JOB, key_of(job))
        fleet.settle()
        database.state = "up"
        fleet.advance(20)
        assert database.attempts() == [("train", "JobDeleted")]
        assert database.gpu_seconds("user") == {"ada": (fleet.pod_seconds("train"), 0)}


def test_a_running_elastic_job_is_charged_each_size_for_as_long_as_it_had_it(tmp_path):
    fleet = Recorded({"east": 8})
    database = Database(fleet, tmp_path)
    with fleet:
        elastic.submit(fleet, "train", 1)
        for pods, used in ((8, 300), (2, 2700), (2, 3300)):
            fleet.advance(300)
            assert database.gpu_seconds("")[""][0] == pytest.approx(used, rel=0.1)
            elastic.scale(fleet, "train", pods)


def test_a_job_runs_on_when_its_growth_is_withdrawn(tmp_path):
    fleet = Recorded({"east": 4})
    database = Database(fleet, tmp_path)
    with fleet:
        elastic.submit(fleet, "train", 2)
        for pods in (9, 2):
            fleet.advance(20)
            elastic.scale(fleet, "train", pods)
        fleet.advance(20)
        assert elastic.slices(fleet.manager, "train") == [(2, "Admitted")]
        assert (database.attempts(), len(fleet.created())) == ([("train", "")], 1)


@pytest.mark.parametrize(
    "seed", range(*map(int, os.environ.get("HISTORY_SEEDS", "1-2").split("-")))
)
def test_usage_equals_the_pods_times_whenever_the_database_and_the_manager_fail(tmp_path, seed):
    fleet = Recorded({"east": 4, "west": 4}, 8, on_manager=PREEMPTS, seed=seed)
    database, rng, jobs = Database(fleet, tmp_path), random.Random(seed), []
    with fleet:
        for number in range(16):
            database.state = rng.choice(["up", "down", "hangs", "loses"])
            fleet.wait_until(lambda: fleet.manager.operator.is_ready, within=10)
            priority = rng.choice(["low", "mid", "high"])
            jobs.append(fleet.send(f"job-{number}", pods=rng.randint(1, 3), priority=priority))
            fleet.advance(rng.choice([0.3, 2, 30]))
            job = rng.choice(jobs)
            if job.runs_on and rng.random() < 0.6:
                fleet.end_pods(job.name)
                fleet.advance(rng.uniform(0, 3))
            if job.job() and rng.random() < 0.5:
                job.delete()
            fleet.advance(rng.uniform(0, 2))
            if rng.random() < 0.4:
                fleet.manager.kill_operator()
                fleet.manager.start_operator()
        for job in (job for job in jobs if job.job()):
            job.delete()
        fleet.advance(60)
        assert fleet.manager.list(WORKLOAD) == []
        database.state = "up"
        fleet.advance(20)
        opened = {
            (workload["metadata"]["uid"], attempt["number"])
            for workload in fleet.manager.history(WORKLOAD)
            for attempt in dig(workload, "status", "attempts") or ()
        }
        assert len(database.attempts()) == len(opened) > 5
        charged = Counter()
        for name, status in database.listed():
            charged[name] += status["usage"][0]["seconds"]
            assert "estimated" not in status
        assert charged == Counter({job.name: fleet.pod_seconds(job.name) for job in jobs})
        assert database.gpu_seconds("")[""][0] == pytest.approx(charged.total(), abs=0.51)
