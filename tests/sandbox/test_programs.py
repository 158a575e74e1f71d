import pytest

from fleetqueue.sandbox import layout, manifests, programs
from fleetqueue.sandbox.plan import Files, make_plan


@pytest.mark.parametrize("bare", [False, True])
def test_services_are_routed_to_pods_only_if_the_operators_are_pods(tmp_path, bare):
    lab = layout.read(manifests.examples() / "lab/layout.yaml", "real")
    rest = {"config": {}, "extra_crds": [], "audit": False, "bare": bare}
    plan = make_plan(lab, "real", tools=tmp_path, node_tools=tmp_path, **rest)
    words = programs.command(Files(tmp_path), plan, plan.clusters["manager"], "apiserver")
    assert ("--enable-aggregator-routing=true" in words) is bare
