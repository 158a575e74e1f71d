"""The fleet view as the chart installs it, with two replicas."""

import json

import pytest

from e2e.fleet.viewing import ask_directly, await_view, front_proxy, run_of
from e2e.providers.chart import CHART
from e2e.support.waiting import eventually
from fleetqueue.api.objects import Resource
from fleetqueue.api.resources import SERVICE
from fleetqueue.api.view import RUN

ENDPOINT_SLICE = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")


@pytest.fixture
def served(team, manager):
    """The API server wants the Service to have endpoints, though it dials only the Service itself.

    No controller lists any here, and a loopback address is refused, so this one is for examples.
    """
    ports = manager.get(SERVICE, "kueue-system/fleetqueue")["spec"]["ports"]
    listed = ENDPOINT_SLICE.new(
        f"kueue-system/{team.name}",
        metadata={"labels": {"kubernetes.io/service-name": "fleetqueue"}},
        addressType="IPv4",
        endpoints=[{"addresses": ["192.0.2.1"], "conditions": {"ready": True}}],
        ports=[{"name": port["name"], "port": port["port"]} for port in ports],
    )
    team.make(manager, ENDPOINT_SLICE, listed)
    await_view(manager)


def test_a_list_from_one_replica_is_continued_by_a_watch_on_the_other(
    fleet, team, manager, replicas, served
):
    team.queue(manager, gpus=0)

    def ask(pod, query="", group="system:masters"):
        headers = {"X-Remote-User": "someone", "X-Remote-Group": group}
        path = f"{RUN.collection(team.name)}?{query}"
        identity = front_proxy(fleet.sandbox.files.root)
        return json.loads(
            ask_directly(pod.webhook_port, path, headers, identity)[1].splitlines()[0]
        )

    for name, (lister, watcher) in {"one": replicas, "two": replicas[::-1]}.items():
        since = eventually(lambda lister=lister: ask(lister).get("metadata"))["resourceVersion"]
        job = team.submit(name)
        eventually(lambda job=job: run_of(job))
        only_it = f"fieldSelector=spec.job.name={name}"
        event = ask(watcher, f"watch=true&timeoutSeconds=1&resourceVersion={since}&{only_it}")
        assert (event["type"], event["object"]["spec"]["job"]["name"]) == ("ADDED", name)
        assert ask(watcher, group="strangers")["code"] == 403


def test_the_built_in_view_role_shows_its_namespaces_runs_and_no_others(team, manager, served):
    user = team.name
    manager.kubectl(
        "create", "rolebinding", user, "--clusterrole=view", f"--user={user}", "-n", user
    )
    eventually(lambda: manager.kubectl("get", "runs", "-n", user, f"--as={user}").returncode, 0)
    assert "Forbidden" in manager.kubectl("get", "runs", "-A", f"--as={user}").stderr


def test_a_chart_value_turns_the_view_off(fleet):
    def rendered(*flags):
        return fleet.helm(fleet.manager, "template", "fleetqueue", CHART, *flags)

    assert "kind: APIService" in rendered()
    without = rendered("--set=config.fleetqueue.view.enabled=false")
    assert "APIService" not in without
    assert "pods/exec" in rendered() and "pods/exec" not in without
