"""The commands on kinds that are described, and on those that have several runs."""

from types import SimpleNamespace

import pytest
import yaml

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, dig, key_of, labels_of, with_metadata
from fleetqueue.api.resources import LOCAL_QUEUE, POD, WORKLOAD
from fleetqueue.api.view import RUN
from fleetqueue.cli.fleet import steering, waiting
from fleetqueue.cli.fleet.session import Failure, Session, Target
from fleetqueue.cli.fleet.submit import creation, image_job
from fleetqueue.integrations import serving
from fleetqueue.kube.client import ApiError
from tests.integrations.samples import SAMPLES, example

OWN = SAMPLES["own"].kind.resource
DEPLOYMENT, _, LWS = (kind.resource for kind in serving.ALL)
NO_FLAGS = image_job.JobFlags()


class Server:
    """Records each write. With `queues`, it stamps new objects as the webhook does."""

    def __init__(self, *objects, queues=True):
        self._objects, self._queues, self.writes = (
            [LOCAL_QUEUE.new("ml/training"), *objects],
            queues,
            [],
        )
        connected = SimpleNamespace(client=self, context="test", namespace="ml")
        self.session = Session(connected, Target(None, None, None, False))

    async def get(self, resource, key):
        return next((o for o in self._objects if resource.describes(o) and key_of(o) == key), None)

    async def request(self, method, path, params=None, body=None, **_):
        if path == OWN.root:
            names_served = ("runs/status", "odd-plural")
            return {"resources": [{"name": name, "kind": OWN.kind} for name in names_served]}
        if method == "GET" and "/namespaces/" not in path:
            raise ApiError(404, {})
        if method == "GET":
            listed = (o for o in self._objects if path.endswith(f"/{o['kind'].lower()}s"))
            return {"items": [obj for obj in listed if _is_selected(obj, params)]}
        self.writes += [] if "dryRun" in (params or ()) else [(method, path)]
        stamp = {names.SUBMISSION_ANNOTATION: "new"} if self._queues else {}
        return (
            with_metadata(body, annotations=annotations_of(body) | stamp)
            if method == "POST"
            else {}
        )


def _is_selected(obj, params):
    name, labels = (params.get(f"{kind}Selector", "") for kind in ("field", "label"))
    own = {f"{key}={value}" for key, value in labels_of(obj).items()}
    return name in ("", f"spec.job.name={dig(obj, 'spec', 'job', 'name')}") and labels in ("", *own)


def a_run(name, resource, job, state="Running", **labels):
    reference = {"apiVersion": resource.api_version, "kind": resource.kind, "name": job, "uid": job}
    metadata = {"uid": name, "creationTimestamp": "2026-01-01T00:00:00Z", "labels": labels}
    return RUN.new(
        f"ml/{name}", metadata=metadata, spec={"job": reference}, status={"state": state}
    )


async def submit(server, tmp_path, obj):
    (path := tmp_path / "job.yaml").write_text(yaml.dump(obj))
    [job] = creation.gather(str(path), (), NO_FLAGS)
    ready = await creation.prepare(server.session, job, None, None, {})
    return await creation.create(server.session, [ready], dry_run=False)


async def test_a_described_kind_is_submitted_and_cancelled_under_its_real_plural(tmp_path):
    server = Server(a_run("simulation-a-12345", OWN, "a"))
    await submit(server, tmp_path, *example("kinds/own/simulation"))
    await steering.cancel(server.session, ["a"], "")
    path = "/apis/example.com/v1/namespaces/ml/odd-plural"
    assert server.writes == [("POST", path), ("DELETE", f"{path}/a")]


@pytest.mark.parametrize(
    "change, want",
    [
        ({}, "would not be queued"),
        ({"apiVersion": "example.com/v9"}, "has no kind Simulation in example.com/v9"),
        ({"apiVersion": "v1", "kind": "ConfigMap"}, "is not a Job or another kind of job"),
    ],
)
async def test_what_would_not_be_queued_is_not_submitted(tmp_path, change, want):
    server, [obj] = Server(queues=False), example("kinds/own/simulation")
    with pytest.raises(Failure, match=want):
        await submit(server, tmp_path, obj | change)
    assert server.writes == []


async def test_waiting_for_a_described_kind_goes_by_its_workload(tmp_path):
    [job] = await submit(Server(), tmp_path, *example("kinds/own/simulation"))
    failed = {"type": "Finished", "status": "True", "reason": "Failed", "message": "it diverged"}
    server = Server(WORKLOAD.new(job.workload_key, spec={}, status={"conditions": [failed]}))
    assert (await waiting._end_of_workload(server.session, job)).endswith("failed: it diverged")


async def test_every_group_of_a_leaderworkerset_is_held_and_it_is_cancelled_once(capsys):
    states = {0: "Pending", 1: "Running", 10: "Running"}
    runs = [a_run(f"leaderworkerset-llm-{n}-12345", LWS, "llm", s) for n, s in states.items()]
    server = Server(*runs, *(WORKLOAD.new(key_of(run)) for run in runs))
    await steering.set_active(server.session, ["llm"], "", active=False)
    await steering.cancel(server.session, ["leaderworkerset/llm"], "")
    assert [method for method, _ in server.writes] == ["PATCH"] * 3 + ["DELETE"]
    assert capsys.readouterr().out == "llm held\nllm cancelled\n"
    chosen = [await server.session.find("llm", pod) for pod in (None, "llm-10-2", "llm-0")]
    assert chosen == [runs[1], runs[2], runs[0]]


async def test_a_deployment_is_found_by_its_pods_and_cancelled_as_a_whole():
    [obj] = example("kinds/deployment")
    marks = {"annotations": {names.PARENT_ANNOTATION: "deployment"}}
    obj["spec"]["template"]["metadata"] |= marks
    own = a_run("pod-embed-a-12345", POD, "embed-a", app="embed")
    other = a_run("pod-debug-12345", POD, "debug", app="embed")
    stored = with_metadata(obj, namespace="ml", uid="1"), POD.new("ml/embed-a", metadata=marks)
    server = Server(*stored, other, own, WORKLOAD.new(key_of(own)))
    assert await server.session.find_all("embed") == [own]
    with pytest.raises(Failure, match="would be replaced by its Deployment; cancel deployment/"):
        await steering.cancel(server.session, ["embed-a"], "")
    with pytest.raises(Failure, match="scale that to zero"):
        await steering.set_active(server.session, ["embed"], "", active=False)
    await steering.cancel(server.session, ["embed"], "")
    assert server.writes == [("DELETE", DEPLOYMENT.path("ml/embed"))]
