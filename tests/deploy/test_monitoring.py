import json
import logging
from pathlib import Path
from unittest import mock

import pytest

from e2e.providers.chart import CHART
from e2e.providers.programs import program, run
from fleetqueue.app.logs import JsonFormatter
from fleetqueue.kube.log_fields import about, for_worker
from tests.simulation.fleet import Fleet


def test_the_alerts_fire_when_they_should():
    run(program("promtool"), "check", "rules", CHART / "files/alerts.yaml")
    run(program("promtool"), "test", "rules", Path(__file__).with_name("alerts.yaml"))


def test_the_dashboards_queries_parse(tmp_path):
    text = (CHART / "files/dashboard.json").read_text().replace("$__rate_interval", "5m")
    queries = [target["expr"] for p in json.loads(text)["panels"] for target in p["targets"]]
    rules = [{"record": f"panel:{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert "15 rules found" in run(program("promtool"), "check", "rules", tmp_path / "rules")


@pytest.mark.parametrize(
    "extra, task_of, fields",
    [
        ({}, "", {}),
        ({}, "east", {"worker": "east"}),
        (about("ClusterQueue", "gpus"), "", {"kind": "ClusterQueue", "name": "gpus"}),
        (about("", "a key of no object"), "", {}),
        (
            about("Workload", "ml/train"),
            "east",
            {"kind": "Workload", "namespace": "ml", "name": "train", "worker": "east"},
        ),
        (
            about("MultiKueueCluster", "west"),
            "",
            {"kind": "MultiKueueCluster", "name": "west", "worker": "west"},
        ),
    ],
)
def test_a_log_line_has_fields_for_its_object_and_none_from_its_text(extra, task_of, fields):
    message = 'a user wrote:\nPod "x/y" on worker "lab"'
    record = logging.getLogger().makeRecord(
        "loop", logging.WARNING, "", 0, message, (), None, extra=extra
    )
    text = for_worker(task_of).run(JsonFormatter().format, record)
    [line] = map(json.loads, text.splitlines())
    del line["time"]
    assert line == {"level": "warning", "logger": "loop", "message": message, **fields}


def test_an_operators_lines_name_their_workload_and_worker():
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(json.loads(JsonFormatter().format(record)))
    with Fleet({"east": 1}) as fleet, mock.patch.object(fleet.history, "emit", handler.emit):
        fleet.submit("train")
        fleet.settle()
        name = fleet.manager.workload("train")["metadata"]["name"]
        fleet.link("east").cut()
        fleet.advance(10)
    fields = [[line.get(f) for f in ("kind", "namespace", "name", "worker")] for line in lines]
    assert ["Workload", "ml", name, "east"] in fields
    assert fields[-1] == ["MultiKueueCluster", None, "east", "east"]
