"""Commands that last go on when an elastic job grows, which gives it a Run of another name."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fleetqueue.api.view import PORT_FORWARD, RUN
from fleetqueue.cli.fleet import logs, many_logs
from fleetqueue.cli.fleet.connect.pod import Pod
from fleetqueue.cli.fleet.session import Session, Target
from fleetqueue.kube import websocket
from fleetqueue.kube.client import ApiError, Client, Endpoint
from tests.table import table


def a_run(name, uid="train", state="Running", kind="batch/v1/Job"):
    version, _, kind = kind.rpartition("/")
    job = {"apiVersion": version, "kind": kind, "name": "train", "uid": uid}
    return RUN.new(f"ml/{name}", spec={"job": job, "pods": 1}, status={"state": state})


@pytest.fixture
async def view(monkeypatch):
    """It has one Run. Any other was replaced, and has been kept or not, as `code` says."""

    async def answer(request):
        name, _, subresource = request.path.partition("/runs/")[2].partition("/")
        if not name:
            return web.json_response({"items": [view.run]})
        if name != view.run["metadata"]["name"]:
            code = view.code if subresource else 404
            return web.json_response({"reason": "Gone", "message": "gone"}, status=code)
        if subresource == PORT_FORWARD:
            await (socket := web.WebSocketResponse()).prepare(request)
            await socket.send_bytes(name.encode())
            return socket
        if "list" in request.query:
            return web.json_response({"items": [{"name": "added", "attempt": 1}]})
        log = web.Response(text="2030-01-01T00:00:00Z done\n")
        return log if subresource else web.json_response(view.run)

    monkeypatch.setattr(logs, "RETRY_SECONDS", 0)
    async with RawTestServer(answer) as server:
        client = Client.connect(Endpoint(f"http://127.0.0.1:{server.port}"))
        user = SimpleNamespace(client=client, context="hub", namespace="ml")
        view = SimpleNamespace(session=Session(user, Target(None, None, None, False)), code=410)
        async with aclosing(client), asyncio.timeout(60):
            yield view


async def forwarded(view, known):
    async with Pod(view.session, known, {}).connect(PORT_FORWARD, [], websocket.V4) as socket:
        return await socket.receive()


@pytest.mark.parametrize("code", [404, 410])
async def test_a_port_is_still_forwarded(view, code):
    view.run, view.code = a_run("grown"), code
    assert await forwarded(view, a_run("first")) == b"grown"


GROUP = "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet"


@table(
    "known, now",
    {
        "a namesake": (a_run("first"), a_run("other", uid="namesake")),
        "another group": (a_run("group-0", kind=GROUP), a_run("group-1", kind=GROUP)),
    },
)
async def test_it_is_not_forwarded_to_anything_else(view, known, now):
    view.run = now
    with pytest.raises(ApiError, match="gone"):
        await forwarded(view, known)


async def test_a_log_is_still_followed_and_so_are_those_of_added_pods(view, capsys):
    view.run, first = a_run("grown", state="Succeeded"), a_run("first")
    await logs.follow_run(view.session, first, {})
    assert capsys.readouterr().out == "done\n"
    await many_logs.show(view.session, [first], {}, all_pods=True, follow=True)
    assert capsys.readouterr().out.endswith("] done\n")
