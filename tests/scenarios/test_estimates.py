"""What waiting jobs, and jobs that are not submitted yet, are told of their start."""

import asyncio
import json
from dataclasses import replace

import pytest

from fleetqueue.api import names
from fleetqueue.api.models.view.runs import RunStatus
from fleetqueue.api.objects import clone
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.api.view import START_ESTIMATE
from fleetqueue.cli.fleet import start
from fleetqueue.kube.client import Client
from fleetqueue.scheduler.backfill.forecast import Estimate, Forecast, Unknown
from fleetqueue.scheduler.backfill.reservation import VICTIM_STOP_SECONDS
from fleetqueue.visibility import columns, estimates
from fleetqueue.visibility.server import start_estimates
from fleetqueue.visibility.server.forecasts import Forecasts
from fleetqueue.visibility.server.replies import StatusError
from tests.cli.test_submit import submit
from tests.scenarios.gpu_lab import GpuLab
from tests.scenarios.lab import merge

HOUR = {names.MAX_EXECUTION_LABEL: "3600"}


@pytest.fixture
def lab():
    teams = {"nlp": {"a100": 8}, "vision": {"a100": 8}}
    with GpuLab({"east": {"a100": 1}}, teams) as fleet:
        for team in teams:
            merge(fleet.manager, CLUSTER_QUEUE, team, cohortName=None, preemption={})
        fleet.settle()
        yield fleet


def shown(lab, name, on="hub"):
    return lab.runs(on)[name]["status"]


def dry_run(lab, like, *, may_list=True, **annotations):
    async def allows(_):
        return may_list

    job = clone(lab.manager.job(like))
    job["metadata"] |= {"name": "new", "annotations": annotations}
    feed, namespace = lab.manager.operator.feed, job["metadata"]["namespace"]
    return lab.time.run(start_estimates.of_job(job, namespace, feed._local, feed.forecasts, allows))


def counted_forecasts(lab):
    forecasts, made = lab.manager.operator.feed.forecasts, []
    real = forecasts._forecaster
    forecasts._forecaster = lambda also: made.append(also) or real(also)
    return made


def test_the_first_job_is_promised_its_start_and_the_next_is_told_a_likely_one(lab):
    for name in ("old", "first", "second"):
        lab.train(name, "nlp", 8, labels=HOUR)
    old, first, second = (shown(lab, name) for name in ("old", "first", "second"))
    assert first["estimate"] == {"certainty": "Reserved", "cluster": "east", "flavors": ["a100"]}
    assert abs(parse_time(first["estimatedStart"]) - parse_time(old["estimatedEnd"])) <= 1
    assert second["estimate"]["certainty"] == "Likely"
    assert second["estimatedStart"] == first["estimatedEnd"]
    for status in (old, first, second):
        known = RunStatus.model_validate(status)
        assert known.model_dump(by_alias=True, exclude_unset=True) == status

    now, runs = lab.manager.clock.now(), lab.runs()
    column = [c for c in columns.RUNS if c.name == "Start"]
    cells = [columns.cells(column, runs[name], now)[0] for name in ("old", "first", "second")]
    assert cells == ["", "within 1h1m", "about 2h1m"]
    assert "(within 1h1m) on east. Only a higher" in start.of_run(runs["first"], now)
    assert start.of_run(runs["second"], now).endswith("Not a promise")
    assert dry_run(lab, "first")["estimatedStart"] == second["estimatedEnd"]

    lab.advance(parse_time(first["estimatedStart"]) - now)
    assert shown(lab, "first")["state"] == "Running"
    assert not {"estimate", "estimatedStart"} & shown(lab, "first").keys()


def test_a_single_cluster_has_estimates_too(lab):
    for name in ("old", "next"):
        lab.add(name, on="east", gpus=8, labels=HOUR)
    old, waits = shown(lab, "old", "east"), shown(lab, "next", "east")
    assert waits["estimate"] == {"certainty": "Reserved", "flavors": ["a100"]}
    # This queue may preempt, so a job that is let in meanwhile may have to stop first.
    assert (
        parse_time(waits["estimatedStart"]) == parse_time(old["estimatedEnd"]) + VICTIM_STOP_SECONDS
    )


def test_without_a_limit_there_is_no_time_and_only_a_visible_job_is_named(lab):
    endless = lab.train("endless", "nlp", 8)
    lab.train("waits", "nlp", 8, labels=HOUR)
    status = shown(lab, "waits")
    assert "estimatedStart" not in status and "estimatedEnd" not in shown(lab, "endless")
    assert status["estimate"]["reason"] == "NoTimeLimit"
    assert 'waits for "endless"' in status["estimate"]["message"]
    assert "endless" in json.dumps(dry_run(lab, "waits"))
    assert "waits for another job" in dry_run(lab, "waits", may_list=False)["estimate"]["message"]

    blocked = Estimate(unknown=Unknown.NO_LIMIT, waits_for=endless.workload_key)
    elsewhere = Forecast(0, {"other/waits": blocked}, {})
    forecasts = Forecasts(lab.manager.operator.feed._local, lambda _: asyncio.sleep(0, elsewhere))
    lab.time.run(forecasts.refresh(waiting=True, watched=False))
    assert "waits for another job" in forecasts.shown["other/waits"]["estimate"]["message"]


def test_a_watch_gets_forecasts_five_seconds_apart_however_often_jobs_change(lab):
    made, forecasts = counted_forecasts(lab), lab.manager.operator.feed.forecasts
    for _ in range(12):
        forecasts.outdated = True
        lab.time.run(forecasts.refresh(waiting=True, watched=True))
        lab.advance(2)
    assert len(made) == 4


def test_a_forecast_is_made_only_for_a_reader_of_waiting_jobs_and_writes_nothing(lab):
    def writes():
        return [sum(map(len, c.server.storage.history.values())) for c in lab.clusters.values()]

    made = counted_forecasts(lab)
    lab.train("old", "nlp", 8, labels=HOUR)
    lab.runs()
    lab.train("waits", "nlp", 8, labels=HOUR)
    lab.advance(60)
    assert made == []
    before = writes()
    assert lab.runs() == lab.runs() and len(made) == 1
    dry_run(lab, "waits")
    assert writes() == before
    version = lab.runs()["waits"]["metadata"]["resourceVersion"]
    lab.advance(30)
    assert lab.runs()["waits"]["metadata"]["resourceVersion"] == version and len(made) == 3


def test_a_dry_run_says_at_once_or_why_it_cannot_tell(lab):
    lab.train("small", "nlp", 2)
    now = lab.manager.clock.now()
    assert start.in_words(dry_run(lab, "small"), now) == "Likely at once on east"
    after = dry_run(lab, "small", **{names.AFTER_ANNOTATION: "small"})
    assert "waits for have succeeded" in start.in_words(after, now)
    lab.train("huge", "nlp", 9)
    assert dry_run(lab, "huge")["estimate"]["reason"] == "FitsNowhere"
    merge(lab.manager, CLUSTER_QUEUE, "nlp", stopPolicy="Hold")
    lab.settle()
    assert dry_run(lab, "small")["estimate"]["reason"] == "NotForecast"
    feed = lab.manager.operator.feed
    with pytest.raises(StatusError, match="not a valid job"):
        lab.time.run(start_estimates.of_job([], "ml", feed._local, feed.forecasts, None))


def test_submit_prints_the_start_that_the_job_then_gets(lab, capsys, monkeypatch):
    real, feed = Client.request, lab.manager.operator.feed

    async def with_view(client, method, path, *arguments, **options):
        if path != START_ESTIMATE.collection("ml"):
            return await real(client, method, path, *arguments, **options)
        job = options["body"]["spec"]["job"]
        return {
            "status": await start_estimates.of_job(job, "ml", feed._local, feed.forecasts, None)
        }

    monkeypatch.setattr(Client, "request", with_view)
    lab.train("old", "nlp", 8, labels=HOUR)
    line = "--name new -q nlp --image busybox --gpus 8 --time 2h"
    submit(lab, f"{line} --dry-run")
    said = capsys.readouterr().err
    assert "new" not in lab.runs()
    submit(lab, line)
    promised = start.in_words(shown(lab, "new"), lab.manager.clock.now())
    assert promised.startswith("By ") and f"Start: {promised.partition('(')[0]}" in said


SHIFTS = {
    "a likely time drifts": (False, 100, 150, True),
    "a likely time moves": (False, 100, 200, False),
    "a distant time may drift further": (False, 86400, 88000, True),
    "a promise is never left too early": (True, 100, 101, False),
    "a promise may be left a little late": (True, 100, 90, True),
}


@pytest.mark.parametrize("reserved, old, new, holds", SHIFTS.values(), ids=SHIFTS)
def test_watchers_hear_only_of_shifts_that_matter(reserved, old, new, holds):
    old, new = (
        estimates.describe(Estimate(at, end=at + 60, reserved=reserved), str) for at in (old, new)
    )
    assert estimates.still_holds(old, new, 0) == holds


def test_a_limit_beyond_the_calendar_gives_no_time():
    assert estimates.describe(Estimate(1e18), str)["estimate"]["certainty"] == "Unknown"
    assert estimates.describe(Estimate(0.2, end=1e18), str)["estimatedStart"] == format_time(1)


def test_a_forecast_lets_the_scheduler_queue_its_backlog_again_first(lab):
    for name in ("old", "first"):
        lab.train(name, "nlp", 8, labels=HOUR)
    forecast = lab.manager.operator.feed.forecasts._forecaster
    controller, before = forecast.__self__, lab.time.run(forecast(None))

    async def while_queues_change():
        config = controller._scheduler.local.queue_config
        controller._scheduler.configure(replace(config, namespaces={**config.namespaces, "a": {}}))
        controller.places_freed()
        return await forecast(None)

    assert lab.time.run(while_queues_change()).estimates == before.estimates != {}
