from pathlib import Path

import pytest
from click.testing import CliRunner

from fleetqueue.cli import main
from fleetqueue.sandbox import layout
from fleetqueue.sandbox.handle import Sandbox, Status
from fleetqueue.sandbox.plan import make_plan

CASES = {
    "an operator comes back": (["worker-1-operator"], "wait for the restart"),
    "nothing else does": (["worker-1-operator", "etcd"], "take the sandbox down and up"),
}


@pytest.mark.parametrize("stopped, remedy", CASES.values(), ids=CASES)
def test_the_remedy_depends_on_what_has_stopped(tmp_path, monkeypatch, stopped, remedy):
    settings = {"config": {}, "extra_crds": [], "audit": False, "bare": False}
    plan = make_plan(layout.plain(1), "simulated", tools=Path(), node_tools=None, **settings)
    rest = {"ready": True, "supervisor": 1, "restarts": {}, "links": {}, "stopped_nodes": []}
    monkeypatch.setattr(Sandbox, "plan", plan)
    monkeypatch.setattr(
        Sandbox, "status", lambda _: Status(processes=dict.fromkeys(stopped), **rest)
    )
    result = CliRunner().invoke(main, ["sandbox", "status", f"--dir={tmp_path}"])
    assert result.exit_code == 1
    assert result.output.endswith(f"{', '.join(stopped)}; read the logs, then {remedy}\n")
