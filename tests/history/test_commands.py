"""The commands, over HTTP to the view's handler and a database. e2e/ has the authorisation."""

import asyncio
import csv
import json
import subprocess
import sys
import threading
from functools import partial
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from click.testing import CliRunner

from fleetqueue.api.config import Configuration
from fleetqueue.api.resources import NAMESPACE
from fleetqueue.api.times import format_time
from fleetqueue.api.view import RUN
from fleetqueue.cli import main
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.history import archive
from fleetqueue.history.errors import Unavailable
from fleetqueue.history.periods import DAY, HOUR
from fleetqueue.sandbox.replay import trace
from fleetqueue.visibility.server import endpoints, history
from fleetqueue.visibility.server.replies import StatusError, reply
from tests.history.records import MARCH, a_record
from tests.table import table
from tests.visibility.test_command_line import a_kubeconfig

NOW = MARCH + 3 * DAY
FORMULA = '=HYPERLINK("x");@cmd\x1b[2J'
FAILURE = {"pod": "train-1", "container": "main", "reason": "OOMKilled", "exitCode": 137}
FAILURE |= {"lastLines": ["a", "b\x07"]}
BY = {"kind": "Job", "namespace": "nlp", "name": "urgent"}
RECORDS = [
    a_record("train", 0, 2 * HOUR, reason="Preempted", preemptedBy=BY),
    a_record(
        "train", DAY, DAY + HOUR, number=2, reason="Failed", failure=FAILURE, labels={"a": "b"}
    ),
    a_record("urgent", 2 * HOUR, 3 * HOUR, team="nlp", user=FORMULA, gpus={"a100": 2}),
]


class View:
    def __init__(self, directory):
        clock = SimpleNamespace(now=lambda: NOW)
        no_kept_logs = SimpleNamespace(request=AsyncMock(return_value={"items": []}))
        self.local = LocalCluster(no_kept_logs, Configuration(), "kueue-system", (), clock)
        self.archive = archive.Archive(f"sqlite:///{directory}/history.db")
        self.namespaces = {"", "ml", "nlp"}
        """Those that the user may read."""
        self.may_read_logs = True
        self.app = web.Application()
        for endpoint in (e for e in endpoints.ENDPOINTS if e.resource in history.RESOURCES):
            self.app.add_routes(web.get(p, partial(self._answer, endpoint)) for p in endpoint.paths)
        self.app.add_routes([web.get(RUN.collection("ml"), self._no_runs)])
        self.app.add_routes([web.get("/api/v1/namespaces/ml", self._no_runs)])

    async def __call__(self, line):
        words = ["--kubeconfig", self.kubeconfig, *line.split()]
        return await asyncio.to_thread(CliRunner().invoke, main, words, catch_exceptions=False)

    async def _allows(self, asked):
        return self.may_read_logs and asked["namespace"] in self.namespaces

    async def _no_runs(self, _):
        return reply({"items": []})

    async def _answer(self, endpoint, request):
        try:
            if request.match_info.get("namespace", "") not in self.namespaces:
                raise StatusError(403, "cannot list")
            return await history.answer(
                request, endpoint, self.local, self.archive, None, self._allows
            )
        except StatusError as error:
            return error.response()


@pytest.fixture
async def view(tmp_path):
    view = View(tmp_path)
    await view.archive.call(lambda store: store.save(RECORDS, NOW))
    async with TestServer(view.app) as server:
        view.kubeconfig = a_kubeconfig(tmp_path, "test", server.port, namespace="ml")
        yield view


def rows(result):
    assert result.exit_code == 0, result.stderr
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


async def test_usage_as_a_table_as_json_and_as_csv_that_a_spreadsheet_does_not_run(view):
    result = await view("usage --since 7d --by team,flavor")
    assert rows(result) == [
        "TEAM FLAVOR GPU-HOURS PREEMPTED",
        "ml h100 24.00 16.00",
        "nlp a100 2.00 0.00",
    ]
    assert result.stderr.startswith("26.00 GPU-hours from 2026-02-25T00:00:00Z to 2026-03-04")
    days = json.loads((await view("usage -n ml --step 1d -o json")).stdout)["items"]
    assert [(day["start"][:10], day["gpuHours"]) for day in days] == [
        ("2026-03-01", 16),
        ("2026-03-02", 8),
    ]
    header, _, theirs = csv.reader(rows(await view("usage --by user,team -o csv")))
    assert header == ["start", "end", "user", "team", "gpuHours", "preemptedGPUHours"]
    assert theirs[2:] == ["'=HYPERLINK(\"x\");'@cmd\\x1b[2J", "nlp", "2.0", "0.0"]


async def test_history_lists_the_latest_first_in_pages(view, monkeypatch):
    monkeypatch.setattr("fleetqueue.cli.fleet.history.PAGE", 1)
    assert rows(await view("history"))[1:] == [
        "train 2 ada east h100 8 2026-03-02T00:00:00Z 1h00m 8.00 Failed OOMKilled, exit code 137",
        "train 1 ada east h100 8 2026-03-01T00:00:00Z 2h00m 16.00 Preempted by Job nlp/urgent",
    ]
    assert len(rows(await view("history job/tr* --result preempted"))) == 2
    shortened = await view("history -A --limit 2")
    assert [row.split()[:2] for row in rows(shortened)[1:]] == [["ml", "train"], ["nlp", "urgent"]]
    assert "--limit 0" in shortened.stderr
    assert "\x1b" not in shortened.stdout
    exported = list(csv.DictReader(rows(await view("history -A -o csv"))))
    replayed = trace.read((await view("history -A -o csv")).stdout_bytes).jobs
    assert sum(job.gpus * job.duration for job in replayed) == (16 + 8 + 2) * 3600
    assert [(row["user"][:2], row["exitCode"]) for row in exported] == [
        ("ad", "137"),
        ("'=", ""),
        ("ad", ""),
    ]


async def test_why_and_logs_fall_back_on_it(view):
    said = rows(await view("why train"))
    assert said[0] == "train: Failed on east, and now only in the history"
    assert said[-4:-1] == ["Its log ends with:", "| a", "| b\\x07"]
    assert rows(await view("logs train --tail 1")) == ["b\\x07"]
    for other in ("--pod other", "--rank 1", "--attempt 1"):
        assert "no log of theirs is kept" in (await view(f"logs train {other}")).stderr
    assert rows(await view("logs -l a=b --tail 1")) == ["[train-1] b\\x07"]
    assert "has the labels a=c" in (await view("logs -l a=c")).stderr
    assert "no attempt 3" in (await view("logs train --attempt 3")).stderr
    assert 'No queued job "urgent"' in (await view("why urgent")).stderr


async def test_the_last_lines_are_only_for_those_who_may_read_logs(view):
    assert "lastLines" in (await view("history -o json")).stdout
    view.may_read_logs = False
    for line in ("history -o json", "history -A -o json", "why train", "why train -o json"):
        said = (await view(line)).stdout
        assert ("137" in said, "lastLines" in said, "| a" in said) == (True, False, False)
    refused = await view("logs train")
    assert (refused.stdout, "need the right runs/log" in refused.stderr) == ("", True)


async def test_a_user_of_one_namespace_gets_nothing_of_another_or_of_an_earlier_one(view):
    view.namespaces = {"ml"}
    own = await view("usage")
    assert rows(own)[1:] == ["ml 24.00 16.00"]
    assert 'Only namespace "ml"' in own.stderr
    for line in ("usage -A", "usage --team nlp", "usage -n ml --team nlp", "history --team nlp"):
        assert ((refused := await view(line)).exit_code, refused.stdout) == (1, "")
    made = {"uid": "u", "resourceVersion": "1", "creationTimestamp": format_time(MARCH + DAY)}
    view.local.queue_config.namespaces.observe("ADDED", NAMESPACE.new("ml", metadata=made))
    assert rows(await view("usage"))[1:] == ["ml 8.00 0.00"]
    assert len(rows(await view("history"))) == 2


async def test_bad_input_is_named_with_its_remedy(view):
    for line, want in {
        "usage --since last-week": "--since: 'last-week' is not a time; write it like 7d",
        "usage --since 01/02/2026": "is not a time",
        "usage --until 2026-01-01": "--until: must be later than since, which is 7d by default",
        "usage --by colour": "--by: 'colour' is none of team, user,",
        "usage --step 90m": "--step: '90m' is not whole hours",
        "usage --since 9d --step 1h": "it must be whole days",
        "usage --since 999d --step 1d": "the limit is 400",
        "history --user a\0b": "--user: must be up to 253 printable characters",
        "history -l a=(": "is not a label test",
        "history Train": "is not a name",
    }.items():
        result = await view(line)
        assert (result.exit_code, want in result.stderr) == (1, True), result.stderr


@table("command", {"history": "history", "usage": "usage", "why": "why train"})
async def test_without_a_database_a_command_says_how_to_get_one(view, command):
    view.archive = None
    result = await view(command)
    remedy = "`fleetqueue history` says how" if "why" in command else "history.secret.name"
    assert (result.exit_code, remedy in result.stderr) == (1, True)


async def test_an_answer_that_lacks_attempts_says_so(view):
    view.archive.behind = "database or disk is full"
    assert "missing for now: database or disk is full" in (await view("usage -o csv")).stderr
    assert "no longer kept" in (await view("usage --since 500d")).stderr


async def test_readers_give_up_on_a_database_that_hangs_and_do_not_pile_up(view, monkeypatch):
    monkeypatch.setattr(archive, "READ_SECONDS", 0.01)
    answers, asked = threading.Event(), []
    for _ in range(2 * archive.READS_AT_ONCE):
        with pytest.raises(Unavailable, match="has not answered"):
            await view.archive.read(lambda _: asked.append(1) or answers.wait())
    answers.set()
    monkeypatch.undo()
    assert await view.archive.read(lambda _: "again") == "again"
    assert len(asked) <= archive.READS_AT_ONCE


def test_an_operator_imports_no_database_library_until_it_has_a_database():
    script = "import sys, fleetqueue.app.operator; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "fleetqueue.controllers.history" in loaded
    assert not {"sqlalchemy", "alembic", "psycopg"}.intersection(loaded)
