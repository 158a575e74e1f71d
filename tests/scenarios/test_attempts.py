"""Each attempt is recorded with its job, and the ends of its logs are kept."""

import asyncio
import json

import pytest
from aiohttp.test_utils import make_mocked_request

from fleetqueue.api import conditions
from fleetqueue.api.objects import controller_of, dig, key_of
from fleetqueue.api.resources import EVENT, LOG_BUNDLE, POD, WORKLOAD
from fleetqueue.api.times import parse_time
from fleetqueue.controllers.attempts import capture, recorder
from fleetqueue.lifecycle.attempts import bundles, record
from fleetqueue.multikueue.late_writes import KEEP_SECONDS
from fleetqueue.visibility.server import log_text, logs
from fleetqueue.visibility.server.replies import StatusError
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import PREEMPTS, Lab, merge
from tests.simulation import elastic, manifests
from tests.table import table

WHERE = {"on a fleet": "hub", "on a single cluster": "east"}


class Recorded(Lab):
    def __init__(self, workers=None, quota=99, logs=None, config=None, **options):
        config = config or {"fleetqueue": {"logs": logs or {}}}
        super().__init__(workers or {"east": 4}, quota, config=config, **options)
        for cluster in self.clusters.values():
            cluster.kubelets.reports_stops = True

    def say(self, job, *lines, on="east"):
        for pod in self[on].pods(job.name):
            self[on].kubelets.print(pod, *lines)

    def kept(self, on="hub"):
        """The text of each kept log, by its attempt and pod."""
        return {
            (log["attempt"], log["pod"]): [
                line.partition(b" ")[2].decode().strip() for line in bundles.unpacked(log)
            ]
            for bundle in self[on].list(LOG_BUNDLE)
            for log in bundle["logs"]
        }

    def told(self, job, on="hub", *, may_read_logs=True):
        """The attempts in a get of the job's Run."""

        async def allows(asked):
            assert (asked["resource"], asked["subresource"], asked["namespace"]) == (
                "runs",
                "log",
                "ml",
            )
            return may_read_logs

        operator, listed = self[on].operator, self.runs(on)[job.name]
        getting = log_text.run_with_it(_request(job), operator._local, operator.feed.runs, allows)
        return (self.time.run(getting) or listed)["status"]["attempts"]

    def log(self, job, query=""):
        """What the manager answers for pods that have gone."""
        operator = self.manager.operator

        async def ask():
            try:
                answer = await logs.answer(
                    _request(job, query), operator._local, operator.feed.fleet
                )
            except StatusError as error:
                return error.status["message"]
            return json.loads(answer.body) if "list" in query else answer.body.decode()

        return self.time.run(ask())

    def pod_seconds(self, job):
        """From the API servers' own history of pods."""
        ends = {}
        for pod in (pod for worker in self.workers for pod in worker.history(POD)):
            [status] = pod["status"].get("containerStatuses") or [{}]
            end = dig(status, "state", "terminated", "finishedAt")
            if end and controller_of(pod)["name"] == job:
                seconds = parse_time(end) - parse_time(pod["status"]["startTime"])
                ends[pod["metadata"]["uid"]] = seconds
        return sum(ends.values())

    def restart(self, name):
        self[name].kill_operator()
        self[name].start_operator()
        self.advance(3)
        self.settle()


def _request(job, query=""):
    which = {"namespace": "ml", "name": job.workload_name}
    return make_mocked_request("GET", f"/?{query}", match_info=which)


def keep_no_record_on_workers(monkeypatch):
    """As Kueue."""

    def unless_copy(self, snapshot, actions, now):
        is_copy = snapshot.workload and snapshot.workload.is_copy
        return actions if is_copy else recording(self, snapshot, actions, now)

    recording = recorder.Recorder.record
    monkeypatch.setattr(recorder.Recorder, "record", unless_copy)


def attempts_of(job):
    return job.workload()["status"]["attempts"]


def gpu_seconds(job):
    return sum(usage["seconds"] for each in attempts_of(job) for usage in each["usage"])


@table("on", WHERE)
def test_a_failure_is_told_with_its_exit_code_and_last_lines_after_a_restart(on):
    with Recorded() as fleet:
        job = fleet.add("train", on=on, gpus=2, pods=2, backoffLimit=0, stops_in=4)
        fleet.advance(100)
        innocent, culprit = fleet["east"].pods("train")
        fleet.say(job, "epoch 1")
        fleet["east"].kubelets.print(culprit, "10%\r90%", "out of memory")
        fleet["east"].kubelets.end(culprit, "Failed", 137, "OOMKilled", message="no memory left")
        fleet.advance(2)
        fleet["east"].kubelets.print(innocent, "peer has gone")
        fleet.settle()
        fleet.restart(on)

        status = fleet.runs(on)["train"]["status"]
        [attempt] = fleet.told(job, on)
        name = culprit["metadata"]["name"]
        assert attempt["failure"] == {
            "pod": name,
            "container": "main",
            "node": culprit["spec"]["nodeName"],
            "exitCode": 137,
            "reason": "OOMKilled",
            "message": "no memory left",
            "lastLines": ["epoch 1", "90%", "out of memory"],
        }
        [bare] = fleet.told(job, on, may_read_logs=False)
        assert attempt["failure"].keys() - bare["failure"].keys() == {"message", "lastLines"}
        public = [c.history(kind) for c in fleet.clusters.values() for kind in (WORKLOAD, EVENT)]
        assert "memory" not in json.dumps([public, status, bare])
        assert (attempt["number"], attempt["reason"], attempt.get("cluster", on)) == (
            1,
            "Failed",
            "east",
        )
        assert (attempt["flavors"], attempt["nodes"]) == (["a100"], ["east-1", "east-2"])
        assert "estimated" not in attempt
        assert gpu_seconds(job) == 2 * fleet.pod_seconds(job.name) > 400
        assert "exited with code 137 (OOMKilled)" in status["reason"]
        [told] = (e["message"] for e in fleet[on].list(EVENT) if e["reason"] == "AttemptEnded")
        assert "code 137" in told
        assert "out of memory" not in told
        assert [*fleet.kept(on).items()] == [
            ((1, name), ["epoch 1", "10%\r90%", "out of memory"]),
            ((1, innocent["metadata"]["name"]), ["epoch 1", "peer has gone"]),
        ]
        assert on == "east" or job.places == []


def test_the_last_lines_outlast_a_pod_that_goes_before_its_job_has_a_result(monkeypatch):
    with Recorded() as fleet:
        job, east = fleet.add("train", pods=2, backoffLimit=0, stops_in=2), fleet["east"]
        culprit = east.pods()[0]
        east.kubelets.print(culprit, "broken")
        with monkeypatch.context() as slow:
            slow.setattr(east.job_controller, "_finish", lambda _: None)
            east.kubelets.end(culprit, "Failed", 7)
            fleet.advance(1)
            east.delete(POD, key_of(culprit))
            fleet.advance(3)
        east.job_controller.sync_all()
        fleet.settle()
        assert fleet.told(job)[0]["failure"]["lastLines"] == ["broken"]


PREEMPTIONS = {
    "by the manager": ("hub", {"quota": 4, "on_manager": PREEMPTS}),
    "by its worker": ("hub", {"on_workers": PREEMPTS}),
    "on a single cluster": ("east", {"on_workers": PREEMPTS}),
}


@table("on, options", PREEMPTIONS)
def test_a_preempted_attempt_names_the_job_and_keeps_what_it_printed_as_it_stopped(on, options):
    with Recorded(**options) as fleet:
        victim = fleet.add("victim", on=on, gpus=4, priority="low", stops_in=8)
        fleet.say(victim, "step 1")
        fleet.advance(50)
        urgent = fleet.send("urgent", on=on, gpus=4, priority="high")
        fleet.wait_until(lambda: victim.is_stopping("east"), 30)
        fleet.advance(3)
        fleet.say(victim, "saved")
        fleet.settle()
        urgent.complete()
        fleet.advance(20)
        victim.complete()

        first, second = attempts_of(victim)
        assert first["preemptedBy"] == {"kind": "Job", "namespace": "ml", "name": "urgent"}
        assert "Job ml/urgent" in first["message"]
        assert (first["reason"], second["reason"], second["number"]) == (
            "Preempted",
            "Succeeded",
            2,
        )
        assert not {"failure", "estimated"} & {*first, *second}
        assert gpu_seconds(victim) == 4 * fleet.pod_seconds("victim")
        assert [(key[0], text) for key, text in fleet.kept(on).items()] == [
            (1, ["step 1", "saved"])
        ]


@table("outlasts", {"to the end of its grace period": False, "though it outlasts that": True})
def test_what_a_stopping_pod_prints_is_kept(monkeypatch, outlasts):
    monkeypatch.setattr(capture, "FOLLOW_SECONDS", 5)
    if outlasts:
        monkeypatch.setattr(capture.Reader, "_follow_seconds", 5)
    with Recorded() as fleet:
        job = fleet.add("train", stops_in=20)
        fleet.say(job, "step 1")
        merge(fleet.manager, WORKLOAD, job.workload_key, active=False)
        fleet.advance(3)
        fleet.say(job, "saving")
        fleet.advance(5)
        fleet.say(job, "saved")
        fleet.advance(20)
        assert [*fleet.kept().values()] == [["step 1", "saving", *["saved"] * (not outlasts)]]


@table("kind", {"of a worker": "Cluster", "of a worker's node": "Node"})
def test_a_drain_and_the_first_worker_are_still_known_after_a_restart(kind):
    with Recorded({"east": 4, "west": 4}) as fleet:
        job = fleet.run("train", "east")
        name = "east" if kind == "Cluster" else fleet["east"].pods()[0]["spec"]["nodeName"]
        fleet.drain(name)
        fleet.wait_until(lambda: len(attempts_of(job)) > 1, 900, step=5)
        fleet.restart("hub")
        first = fleet.runs()["train"]["status"]["attempts"][0]
        assert (first["cluster"], first["reason"]) == ("east", f"{kind}Drain")
        assert first["drain"] == {"kind": kind, "name": name}


@pytest.mark.parametrize("killed", ["hub", "east"])
def test_usage_is_the_sum_of_the_pods_own_times_though_an_operator_is_killed(killed):
    with Recorded() as fleet:
        job = fleet.add("train", pods=3)
        fleet.advance(100)
        fleet["east"].delete(POD, f"ml/{fleet['east'].pods()[0]['metadata']['name']}")
        fleet.advance(record.CHECKPOINT_SECONDS + 5)
        fleet.end_pods("train", count=1)
        fleet.restart(killed)
        fleet.advance(40)
        fleet[killed].kill_operator()
        fleet.end_pods("train")
        fleet.advance(200)
        assert job.holds("Finished") == (killed == "east")
        fleet.restart(killed)
        [attempt] = attempts_of(job)
        assert gpu_seconds(job) == fleet.pod_seconds(job.name) > 500
        assert "estimated" not in attempt


def test_a_lost_list_is_asked_for_again_when_the_workers_operator_is_down():
    with Recorded() as fleet:
        job, faults = fleet.add("train", pods=2), ["a lost request"]
        fleet.end_pods("train", count=1)
        fleet.advance(100)
        fleet["east"].kill_operator()
        fleet.link("east").fault = lambda r: faults.pop() if faults and "/pods" in r.path else None
        fleet.end_pods("train")
        fleet.wait_until(lambda: job.holds("Finished"), 16)
        assert (faults, gpu_seconds(job)) == ([], fleet.pod_seconds("train"))


@table("expired", {"from past events": False, "as an estimate once those have expired": True})
def test_pods_that_vanish_while_nobody_watches_are_charged(expired):
    with Recorded() as fleet:
        job = fleet.add("train", on="east", pods=2, stops_in=5)
        fleet.advance(300)
        merge(fleet["east"], WORKLOAD, job.workload_key, active=False)
        fleet.wait_until(lambda: job.is_stopping("east"), 10)
        fleet["east"].kill_operator()
        fleet.advance(1000)
        if expired:
            fleet["east"].server.storage.compact()
        fleet.restart("east")
        [attempt] = attempts_of(job)
        assert (attempt["reason"], attempt.get("estimated", False)) == ("Deactivated", expired)
        most = 2 * (manifests.GRACE_PERIOD + 5) * expired
        assert 0 <= gpu_seconds(job) - fleet.pod_seconds(job.name) <= most


def test_the_manager_sees_pods_stop_on_a_worker_whose_operator_is_down():
    with Recorded() as fleet:
        job = fleet.add("train", pods=2, stops_in=5)
        fleet["east"].delete(POD, key_of(fleet["east"].pods()[0]))
        fleet.advance(100)
        fleet["east"].kill_operator()
        merge(fleet.manager, WORKLOAD, job.workload_key, active=False)
        fleet.advance(60)
        [attempt] = attempts_of(job)
        assert "estimated" not in attempt
        assert gpu_seconds(job) == fleet.pod_seconds(job.name) > 200


def test_a_stopped_attempts_log_outlasts_a_restart_just_after_its_pod_has_gone():
    with Recorded() as fleet:
        job = fleet.add("train", stops_in=5)
        fleet.say(job, "step 1")
        merge(fleet.manager, WORKLOAD, job.workload_key, active=False)
        fleet.wait_until(lambda: not fleet["east"].list(POD), 20, step=0.1)
        fleet.advance(0.3)
        fleet.restart("hub")
        assert [*fleet.kept().values()] == [["step 1"]]


def test_on_a_lost_worker_it_counts_until_the_last_contact():
    with Recorded({"east": 4, "west": 4}) as fleet:
        job = fleet.run("train", "east", gpus=2)
        fleet.advance(100)
        fleet.link("east").cut()
        fleet.advance(500)
        fleet.evacuate("east")
        fleet.settle()
        first, second = attempts_of(job)
        assert (first["reason"], first["estimated"], second["cluster"]) == (
            "WorkerLost",
            True,
            "west",
        )
        assert first["usage"][0]["seconds"] == pytest.approx(2 * 105, abs=15)


@table("on", WHERE)
def test_the_attempt_of_a_deleted_job_is_closed_before_its_workload_goes(on):
    with Recorded() as fleet:
        job = fleet.add("train", on=on, stops_in=5)
        fleet.advance(100)
        job.delete()
        fleet.settle()
        assert job.workload() is None
        [attempt] = fleet[on].history(WORKLOAD)[-1]["status"]["attempts"]
        assert attempt["reason"] == "JobDeleted"
        assert attempt["usage"][0]["seconds"] == fleet.pod_seconds(job.name) > 100


def test_a_worker_that_keeps_no_record_has_its_pods_read(monkeypatch):
    keep_no_record_on_workers(monkeypatch)
    with Recorded(quota=4, on_manager=PREEMPTS) as fleet:
        job = fleet.add("train", gpus=4, priority="low", backoffLimit=0, stops_in=5)
        fleet.advance(100)
        fleet.add("urgent", gpus=4, priority="high").complete()
        fleet.advance(50)
        fleet.say(job, "no such file")
        fleet["east"].kubelets.end(fleet["east"].pods()[0], "Failed", 3)
        fleet.settle()
        first, second = fleet.told(job)
        assert (first["reason"], len(first["nodes"])) == ("Preempted", 1)
        assert (second["failure"]["exitCode"], second["failure"]["lastLines"]) == (
            3,
            ["no such file"],
        )
        assert "estimated" not in first | second
        assert gpu_seconds(job) == 4 * fleet.pod_seconds(job.name)
        assert not any("attempts" in w.get("status", ()) for w in fleet["east"].history(WORKLOAD))


def test_the_logs_of_a_sweep_take_one_write_and_go_in_time_through_a_restart():
    with Recorded(logs={"keepFor": "5m"}) as fleet:
        jobs = [fleet.send(f"job-{number}") for number in range(4)]
        fleet.settle()
        for job in jobs:
            fleet.say(job, job.name)
            fleet.end_pods(job.name)
        fleet.wait_until(lambda: jobs[0].holds("Finished"), 10)
        fleet.restart("hub")
        waited = fleet.wait_until(lambda: not any(job.places for job in jobs), KEEP_SECONDS, 1)
        assert sorted(fleet.kept().values()) == [[job.name] for job in jobs]
        assert len(fleet.manager.history(LOG_BUNDLE)) == 1
        fleet.restart("hub")
        fleet.advance(270 - waited)
        assert len(fleet.kept()) == 4
        fleet.advance(30)
        assert fleet.kept() == {}


def test_a_job_ends_and_leaves_its_worker_though_its_log_cannot_be_kept():
    with Recorded() as fleet:
        fleet.manager.link_to("hub").forbidden.add(LOG_BUNDLE)
        job = fleet.add("train")
        fleet.say(job, "done")
        job.complete()
        assert (job.places, fleet.kept()) == ([], {})


@table("on", WHERE)
def test_an_elastic_job_grows_and_shrinks_within_one_attempt(on):
    with Recorded() as fleet:
        elastic.submit(fleet, "train", 2, on=on)
        for pods in (1, 4):
            fleet.advance(50)
            elastic.scale(fleet, "train", pods, on=on)
        fleet.advance(50)
        key = key_of(elastic.current(fleet[on], "train"))
        merge(fleet[on], WORKLOAD, key, active=False)
        fleet.settle()
        recorded = (w["status"].get("attempts", ()) for w in fleet[on].list(WORKLOAD))
        [attempt] = (attempt for listed in recorded for attempt in listed)
        assert (attempt["number"], attempt["pods"], attempt["reason"]) == (1, 4, "Deactivated")
        assert attempt["usage"][0]["seconds"] == fleet.pod_seconds("train") > 300


def test_a_manager_that_restarts_with_a_result_waits_for_its_workers_record():
    with Recorded() as fleet:
        job = fleet.add("train")
        fleet.advance(100)

        def kill_once_the_job_shows_it(change):
            if change.new and conditions.is_true(change.new, "Complete"):
                fleet.manager.kill_operator()

        fleet.manager.server.storage.watchers[JOB].append(kill_once_the_job_shows_it)
        fleet.end_pods("train")
        fleet.advance(20)
        assert fleet.manager.operator is None and not job.holds("Finished")
        fleet.link("east").latency = lambda: 0.3
        fleet.manager.start_operator()
        fleet.advance(20)
        [attempt] = attempts_of(job)
        assert job.holds("Finished") and "estimated" not in attempt
        assert gpu_seconds(job) == fleet.pod_seconds(job.name)


def test_the_manager_outlives_a_worker_that_is_lost_before_its_pods_are_watched(monkeypatch):
    async def once_lost(reader, labels):
        fleet.link("east").cut()
        await asyncio.sleep(20)
        connected.append(reader.cluster.connected)
        await watch(reader, labels)

    connected, watch = [], capture.Reader._watch
    monkeypatch.setattr(capture.Reader, "_watch", once_lost)
    with Recorded() as fleet:
        job = fleet.add("train", stops_in=5)
        merge(fleet.manager, WORKLOAD, job.workload_key, active=False)
        fleet.wait_until(lambda: connected == [False], 30)
        fleet.link("east").mend()
        fleet.advance(30)
        assert ["endedAt" in attempt for attempt in attempts_of(job)] == [True]
        assert fleet.reserved() == 0
