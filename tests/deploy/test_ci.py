"""What can be tested of the kind path without a container engine.

e2e/chart runs the steps that follow the creation of the clusters.
"""

from pathlib import Path

import pytest
import yaml

from e2e.providers import KindProvider
from e2e.providers.chart import CHART
from e2e.providers.programs import program, run
from fleetqueue.clusters import kubeconfig
from fleetqueue.kube.client import Endpoint

ROOT = Path(__file__).parents[2]
WORKFLOW = ROOT / ".github/workflows/ci.yaml"


class Rehearsal(KindProvider):
    """The real kind checks each command's flags, and `--help` keeps it from acting."""

    failing = None

    def kind(self, cluster, *words):
        usage = super().kind(cluster, *words, "--help")
        assert f"kind {words[0]} {words[1]}" in usage
        self.done.append((words[0], cluster))
        if self.done[-1] == self.failing:
            raise RuntimeError
        host = f"{cluster}-control-plane" if "--internal" in words else "127.0.0.1"
        return kubeconfig.render({"kind": Endpoint(f"https://{host}:6443")}).decode()


@pytest.fixture
def rehearsal(tmp_path):
    provider = Rehearsal(tmp_path, 2, {}, [], image="localhost:5000/fleetqueue:dev")
    provider.done = []
    return provider


def test_the_workflow_is_valid_and_its_targets_exist():
    run(program("actionlint"), "-shellcheck=", "-pyflakes=", WORKFLOW)
    targets = yaml.safe_load(WORKFLOW.read_text())["jobs"]["test"]["strategy"]["matrix"]["target"]
    assert "E2E_KIND_IMAGE" in run("make", "--dry-run", f"--directory={ROOT}", *targets)


def test_kind_accepts_every_command_and_the_chart_the_values(rehearsal):
    with rehearsal.cleanup:
        assert list(rehearsal.create_clusters()) == ["manager", "worker-1", "worker-2"]
        assert rehearsal.internal_server("worker-1") == "https://worker-1-control-plane:6443"
    rendered = run(program("helm"), "template", CHART, "-f-", stdin=yaml.dump(rehearsal.values))
    assert 'image: "localhost:5000/fleetqueue:dev"' in rendered


def test_a_failed_start_deletes_the_clusters_that_it_made(rehearsal):
    rehearsal.failing = "create", "worker-1"
    with pytest.raises(RuntimeError), rehearsal:
        pass
    assert [cluster for verb, cluster in rehearsal.done if verb == "delete"] == [
        "worker-1",
        "manager",
    ]
