"""Logs and usage of pods that end while an operator is away, or cannot reach them."""

import pytest

from fleetqueue.api.objects import clone, key_of
from fleetqueue.api.resources import LOG_BUNDLE, POD, SECRET, WORKLOAD
from fleetqueue.clusters import kept_logs, log_key
from tests.apiserver.errors import Refused
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import PREEMPTS, merge
from tests.scenarios.test_attempts import (
    WHERE,
    Recorded,
    attempts_of,
    gpu_seconds,
    keep_no_record_on_workers,
)
from tests.scenarios.test_history import Database
from tests.simulation.manifests import OWN_NAMESPACE
from tests.table import table


def preempt_unseen(fleet):
    """Returns the victim, the job that runs in its place, and the name of the victim's pod."""
    victim = fleet.add("victim", gpus=4, priority="low", stops_in=4)
    [pod] = fleet["east"].pods()
    fleet.say(victim, "step 1")
    fleet.manager.kill_operator()
    urgent = fleet.send("urgent", on="east", gpus=4, priority="high")
    fleet.wait_until(lambda: victim.is_stopping("east"), 30)
    fleet.advance(2)
    fleet.say(victim, "saved")
    fleet.advance(10)
    assert fleet["east"].get(POD, key_of(pod)) is None
    return victim, urgent, pod["metadata"]["name"]


def test_a_worker_keeps_the_log_of_a_job_that_it_preempts_and_the_manager_collects_it():
    with Recorded(on_workers=PREEMPTS) as fleet:
        victim, _, pod = preempt_unseen(fleet)
        fleet.restart("hub")
        assert fleet.kept() == {(1, pod): ["step 1", "saved"]}
        fleet.link("east").cut()
        assert fleet.log(victim, "attempt=1") == "step 1\nsaved\n"


def test_pods_that_a_worker_stopped_and_replaced_unseen_have_their_logs_in_the_same_attempt():
    with Recorded(on_workers=PREEMPTS) as fleet:
        victim, urgent, first = preempt_unseen(fleet)
        urgent.complete(on="east")
        fleet.restart("hub")
        [second] = (pod["metadata"]["name"] for pod in fleet["east"].pods())
        assert {pod["name"] for pod in fleet.log(victim, "list=true")["items"]} == {first, second}
        assert fleet.log(victim, f"pod={first}") == "step 1\nsaved\n"
        fleet.say(victim, "done")
        victim.complete()
        assert fleet.kept() == {(1, second): ["done"], (1, first): ["step 1", "saved"]}
        assert len(fleet["east"].history(LOG_BUNDLE)) == 1  # and none for the success


def test_without_the_right_on_the_worker_logs_names_it_and_works_once_it_is_granted():
    with Recorded(on_workers=PREEMPTS) as fleet:
        fleet.link("east").forbidden.add(LOG_BUNDLE)
        victim, _, _ = preempt_unseen(fleet)
        fleet.restart("hub")
        assert attempts_of(victim)[0]["reason"] == "Preempted"
        assert "run `fleetqueue join` again" in fleet.log(victim)
        fleet.link("east").forbidden.clear()
        assert fleet.log(victim) == "step 1\nsaved\n"


def test_logs_says_so_if_nobody_could_read_it(monkeypatch):
    keep_no_record_on_workers(monkeypatch)
    with Recorded(on_workers=PREEMPTS) as fleet:
        victim, _, _ = preempt_unseen(fleet)
        fleet.advance(500)
        fleet.restart("hub")
        assert '"east" keeps no logs itself, and the manager was down' in fleet.log(victim)
        assert attempts_of(victim)[0]["estimated"]
        assert 0 <= gpu_seconds(victim) / 4 - fleet.pod_seconds("victim") < 100


def test_a_failed_pod_that_its_job_deletes_while_the_manager_is_down_is_still_told():
    with Recorded() as fleet:
        job, east = fleet.add("train", pods=2, backoffLimit=0, stops_in=2), fleet["east"]
        culprit = east.pods()[0]
        fleet.say(job, "broken")
        fleet.manager.kill_operator()
        east.kubelets.end(culprit, "Failed", 7, message="bad input")
        fleet.advance(10)
        east.delete(POD, key_of(culprit))
        fleet.restart("hub")
        failure = fleet.told(job)[0]["failure"]
        assert (failure["lastLines"], failure["message"]) == (["broken"], "bad input")
        assert [*fleet.kept().values()] == [["broken"]] * 2


@table("on", WHERE)
@table("fails", {"as it runs": False, "once it has failed": True})
def test_the_log_of_a_pod_that_is_deleted_while_its_job_runs_on_is_kept(on, fails):
    with Recorded() as fleet:
        job, east = fleet.add("train", on=on, pods=2, stops_in=4), fleet["east"]
        first = east.pods()[0]
        name = first["metadata"]["name"]
        east.kubelets.print(first, "step 1")
        if fails:
            east.kubelets.end(first, "Failed")
            fleet.advance(0.5)
        east.delete(POD, key_of(first))
        fleet.advance(20)
        assert fleet.kept("east") == {(1, name): ["step 1"]}
        fleet.say(job, "done")
        job.complete(on="east")
        logs = fleet.time.run(
            kept_logs.find(
                fleet[on].operator._local.client, "ml", job.workload()["metadata"]["uid"]
            )
        )
        assert [log["pod"] == name for log in logs] == [False, False, *[True] * (on == "east")]
        assert on == "east" or fleet.log(job, f"pod={name}") == "step 1\n"


@table("on", WHERE)
def test_so_is_that_of_a_jobs_only_pod_when_it_fails_and_its_controller_replaces_it(on):
    with Recorded() as fleet:
        job, east = fleet.add("train", on=on), fleet["east"]
        [pod] = east.pods()
        fleet.say(job, "broken")
        east.kubelets.end(pod, "Failed")
        fleet.advance(0.5)
        east.delete(POD, key_of(pod))
        fleet.advance(20)
        assert fleet.kept("east") == {(1, pod["metadata"]["name"]): ["broken"]}


def test_a_worker_keeps_the_logs_of_pods_that_a_success_stops_while_the_manager_is_down():
    with Recorded() as fleet:
        job, east = fleet.add("train", pods=2, stops_in=4), fleet["east"]
        fleet.say(job, "serving")
        fleet.manager.kill_operator()
        remote, pods = clone(east.job("train")), east.pods()
        east.job_controller._declare(remote, "SuccessCriteriaMet", "SuccessPolicy")
        east.server.update(JOB, remote, "/status")
        fleet.advance(20)
        assert east.pods() == []
        fleet.restart("hub")
        assert fleet.log(job, f"pod={pods[1]['metadata']['name']}") == "serving\n"


@table("away", {"its node": "node", "its worker": "worker"})
def test_a_log_is_read_late_when_it_was_out_of_reach(tmp_path, monkeypatch, away):
    def refuse(*_):
        raise Refused(500, "dial tcp: connect: no route to host")

    fleet = Recorded()
    database = Database(fleet, tmp_path)
    with fleet:
        job, east = fleet.add("train", backoffLimit=0), fleet["east"]
        fleet.say(job, "broken")
        with monkeypatch.context() as outage:
            outage.setattr(east.kubelets, "log", refuse)
            east.kubelets.end(east.pods()[0], "Failed", 7)
            fleet.wait_until(lambda: job.holds("Finished"), 10)
            if away == "worker":
                fleet.link("east").cut()
            fleet.advance(100 if away == "node" else 400)
            assert job.holds("Finished") and "lastLines" not in fleet.told(job)[0]["failure"]
        fleet.link("east").mend()
        fleet.advance(30)
        assert (job.places, [*fleet.kept().values()]) == ([], [["broken"]])
        assert fleet.told(job)[0]["failure"]["lastLines"] == ["broken"]
        [(_, stored)] = database.listed()
        assert stored["failure"]["lastLines"] == ["broken"]


def test_a_finished_job_leaves_its_worker_though_its_node_never_answers(monkeypatch):
    def refuse(*_):
        raise Refused(500, "dial tcp: connect: no route to host")

    with Recorded() as fleet:
        job = fleet.add("train")
        monkeypatch.setattr(fleet["east"].kubelets, "log", refuse)
        job.complete()
        fleet.wait_until(lambda: not job.places, 320, step=10)
        assert "Nobody could read it before they went" in fleet.log(job)


def test_the_key_for_last_lines_is_put_back_if_it_is_deleted():
    with Recorded() as fleet:
        key = f"{OWN_NAMESPACE}/{log_key.SECRET_NAME}"
        first = fleet.manager.get(SECRET, key)
        fleet.manager.delete(SECRET, key)
        fleet.advance(2)
        assert fleet.manager.get(SECRET, key)["data"] == first["data"]


def test_last_lines_are_recorded_before_the_key_can_be_stored_and_outlast_a_restart_after():
    with Recorded() as fleet:
        link, job = fleet.manager.link_to("hub"), fleet.add("train", backoffLimit=0)
        link.forbidden.add(SECRET)
        fleet.manager.delete(SECRET, f"{OWN_NAMESPACE}/{log_key.SECRET_NAME}")
        fleet.say(job, "broken")
        fleet.end_pods("train", "Failed")
        fleet.advance(20)
        assert job.holds("Finished") and not job.places
        link.forbidden.clear()
        fleet.advance(60)
        fleet.restart("hub")
        assert fleet.told(job)[0]["failure"]["lastLines"] == ["broken"]


def replace_a_pod(fleet, after, runs_on=100):
    fleet.advance(after)
    fleet["east"].delete(POD, key_of(fleet["east"].pods()[-1]))
    fleet.advance(runs_on)


def check(fleet, job, *, estimated, slack=0):
    [attempt] = attempts_of(job)
    assert attempt.get("estimated", False) == estimated
    assert gpu_seconds(job) == pytest.approx(fleet.pod_seconds(job.name), abs=slack)


@table("expired", {"from past events": False, "as an estimate once those have expired": True})
@pytest.mark.parametrize("has_started", [False, True])
def test_pods_that_come_and_go_while_their_operator_is_down_are_charged(expired, has_started):
    with Recorded() as fleet:
        east = fleet["east"]
        east.kubelets.seconds_to_start = lambda _: 2
        job = fleet.send("train", on="east", pods=2)
        fleet.wait_until(
            lambda: job.holds("PodsReady") if has_started else east.pods(), 9, step=0.1
        )
        east.kill_operator()
        replace_a_pod(fleet, after=200)
        replace_a_pod(fleet, after=0)
        if expired:
            east.server.storage.compact()
        fleet.restart("east")
        job.complete(on="east")
        check(fleet, job, estimated=expired, slack=10 * expired)


def test_the_wait_of_an_admitted_copy_for_its_job_is_not_taken_for_an_unseen_pod():
    with Recorded() as fleet:
        east = fleet["east"]
        east.kubelets.seconds_to_start = lambda _: 2
        job = fleet.send("train")
        fleet.wait_until(lambda: fleet.manager.workload("train"), 5, step=0.001)
        fleet.wait_until(lambda: job.holds("Admitted"), 5, step=0.001)
        fleet.manager.kill_operator()
        fleet.advance(40)
        assert not east.job("train")
        fleet.manager.start_operator()
        fleet.wait_until(east.pods, 9, step=0.01)
        east.kill_operator()
        east.server.storage.compact()
        fleet.restart("east")
        job.complete()
        check(fleet, job, estimated=False)


@table("reports", {"is exact if the worker reports in time": True, "or an estimate": False})
def test_usage_of_a_job_whose_kind_can_no_longer_be_watched_as_it_ends(reports):
    with Recorded(config={"featureGates": {"DisableWaitForPodsReady": True}}) as fleet:
        job, link = fleet.add("train"), fleet.link("east")
        fleet.advance(20)
        fleet["east"].kill_operator()
        fleet.end_pods("train")
        fleet.wait_until(lambda: fleet.manager.job("train")["status"].get("completionTime"), 2)
        link.forbidden.add(JOB)
        link.expire(next(stream for stream in link.streams if stream.resource == JOB))
        fleet.advance(1.5)
        if reports:
            fleet["east"].start_operator()
        fleet.advance(35)
        check(fleet, job, estimated=not reports, slack=0 if reports else 2)


@pytest.mark.parametrize("silently", [False, True])
def test_usage_is_exact_though_the_worker_goes_away_for_a_moment_as_the_job_ends(silently):
    with Recorded() as fleet:
        job, link = fleet.add("train"), fleet.link("east")
        fleet["east"].kill_operator()
        fleet.end_pods("train")
        fleet.wait_until(lambda: fleet.manager.job("train")["status"].get("completionTime"), 2)
        link.cut(silently=silently)
        fleet.advance(20)
        link.mend()
        fleet.advance(15)
        check(fleet, job, estimated=False)


@table("is_replaced", {"is exact": False, "is an estimate if one was deleted": True})
def test_usage_on_a_worker_that_keeps_no_record(monkeypatch, is_replaced):
    keep_no_record_on_workers(monkeypatch)
    with Recorded() as fleet:
        job = fleet.add("train", pods=2, completions=3)
        fleet.advance(50)
        fleet.end_pods("train", count=1)
        if is_replaced:
            replace_a_pod(fleet, after=200)
        fleet.advance(100)
        job.complete()
        check(fleet, job, estimated=is_replaced, slack=5 * is_replaced)


def test_a_pod_that_only_its_job_has_counted_is_charged_like_the_others(monkeypatch):
    keep_no_record_on_workers(monkeypatch)
    with Recorded() as fleet:
        job, east = fleet.add("train", completions=2), fleet["east"]
        fleet.advance(3)
        [first] = east.pods()
        fleet.end_pods("train")
        fleet.advance(1)
        east.delete(POD, key_of(first))
        fleet.advance(4)
        job.complete()
        assert east.history(JOB)[-1]["status"]["succeeded"] == 2
        check(fleet, job, estimated=True, slack=3)


def test_the_successor_of_a_failed_pod_is_charged_though_it_was_stopped_unseen(monkeypatch):
    keep_no_record_on_workers(monkeypatch)
    with Recorded() as fleet:
        job, east = fleet.add("train"), fleet["east"]
        fleet.advance(50)
        east.kubelets.end(east.pods()[0], "Failed")
        fleet.advance(300)
        fleet.manager.kill_operator()
        merge(east, WORKLOAD, job.workload_key, active=False)
        fleet.advance(10)
        fleet.restart("hub")
        first = attempts_of(job)[0]
        assert first["estimated"]
        assert first["usage"][0]["seconds"] == pytest.approx(fleet.pod_seconds("train"), abs=20)
