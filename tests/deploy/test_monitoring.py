import json
import logging
from pathlib import Path

import pytest

from e2e.providers.chart import CHART
from e2e.providers.programs import program, run
from fleetqueue.app.logs import JsonFormatter


def test_the_alerts_fire_when_they_should():
    run(program("promtool"), "check", "rules", CHART / "files/alerts.yaml")
    run(program("promtool"), "test", "rules", Path(__file__).with_name("alerts.yaml"))


def test_the_dashboards_queries_parse(tmp_path):
    text = (CHART / "files/dashboard.json").read_text().replace("$__rate_interval", "5m")
    queries = [target["expr"] for p in json.loads(text)["panels"] for target in p["targets"]]
    rules = [{"record": f"panel:{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert "12 rules found" in run(program("promtool"), "check", "rules", tmp_path / "rules")


@pytest.mark.parametrize(
    "message, fields",
    [
        ("Waiting for the API server", {}),
        ('ClusterQueue "gpus" will be retried:\nno', {"kind": "ClusterQueue", "name": "gpus"}),
        (
            'On worker "east", Workload "ml/train" failed',
            {"kind": "Workload", "namespace": "ml", "name": "train", "worker": "east"},
        ),
    ],
)
def test_a_log_line_has_fields_for_its_object(message, fields):
    record = logging.LogRecord("loop", logging.WARNING, "", 0, message, None, None)
    [line] = map(json.loads, JsonFormatter().format(record).splitlines())
    del line["time"]
    assert line == {"level": "warning", "logger": "loop", "message": message, **fields}
