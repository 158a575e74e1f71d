"""`logs` of a job that only the history knows."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from click.testing import CliRunner

from fleetqueue.api.view import HISTORY
from fleetqueue.cli import main
from fleetqueue.lifecycle.attempts import bundles
from fleetqueue.visibility.server import kept_logs
from tests.visibility.test_command_line import a_kubeconfig

STATUS = {"number": 1, "admittedAt": "2030-01-01T00:00:00Z"}
ATTEMPT = HISTORY.new("ml/a", spec={"job": {"name": "train", "uid": "u"}}, status=STATUS)
KEPT = [
    {"pod": pod, "container": c, "data": bundles.packed([b"2030-01-01T00:00:00Z " + c.encode()])}
    for pod in ("train-0", "train-1")
    for c in ("main", "side")
]


async def answer(request):
    if request.path.endswith("/attempts/a/log"):
        return kept_logs.answer(request, KEPT, STATUS)
    if request.path.endswith(("/runs", "/attempts")):
        return web.json_response({"items": [ATTEMPT] * request.path.endswith("/attempts")})
    return web.json_response({"reason": "NotFound"}, status=404)


async def test_the_log_of_every_pod_is_printed(tmp_path):
    async with RawTestServer(answer) as server:
        config = a_kubeconfig(tmp_path, "hub", server.port, namespace="ml")
        words = ["logs", "train", "--all-pods", "--kubeconfig", config]
        result = await asyncio.to_thread(CliRunner().invoke, main, words)
    assert (result.output, result.exit_code) == ("[train-0] main\n[train-1] main\n", 0)
