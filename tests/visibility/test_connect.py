"""`runs/exec` and `runs/portforward`, through a standby and the leader, to a stand-in for a pod."""

import asyncio
import ssl
from contextlib import ExitStack, aclosing, asynccontextmanager
from types import SimpleNamespace

import aiohttp
import orjson
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from fleetqueue.api import view
from fleetqueue.api.resources import POD
from fleetqueue.cli.fleet.connect import forwarding
from fleetqueue.cli.fleet.connect.pod import CLOSE, STATUS, STDIN, STDOUT, converse
from fleetqueue.cli.fleet.session import Failure
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.job import Job
from fleetqueue.kube import websocket
from fleetqueue.kube.client import ApiError, Client, Endpoint
from fleetqueue.kube.transport import private_file
from fleetqueue.visibility.server import connect
from tests.table import table
from tests.visibility.test_serving import RUNS, USER, cluster  # noqa: F401

EXITED = {"details": {"causes": [{"reason": "ExitCode", "message": "7"}]}}
BULK = [bytes([n]) * 2**16 for n in range(64)]


def a_pod(name, owner="job", state="running", **metadata):
    metadata |= {"uid": name, "creationTimestamp": name}
    metadata["ownerReferences"] = [{"uid": owner, "controller": True}]
    status = {"phase": "Running", "containerStatuses": [{"name": "main", "state": {state: {}}}]}
    spec = {"nodeName": "node", "containers": [{"name": "main"}]}
    return POD.new(f"ml/{name}", metadata=metadata, spec=spec, status=status)


class Worker:
    """Its command is `cat; exit 7`, and its port swallows what it gets."""

    def __init__(self):
        self.pods = [a_pod("a-neighbour", owner="other"), a_pod("own")]
        self.opened, self.received = [], []
        self.refuses = self.replaces = False

    async def answer(self, request):
        name, _, subresource = request.path.partition("/pods/")[2].partition("/")
        if not subresource:
            named = [pod for pod in self.pods if pod["metadata"]["name"] == name]
            return web.json_response(named[0] if name else {"items": self.pods})
        if self.refuses:
            return web.json_response({"message": "cannot get"}, status=403)
        self.opened.append((name, list(request.query.items())))
        if self.replaces:
            self.pods[-1]["metadata"]["uid"] = "a namesake's"
        socket = web.WebSocketResponse(protocols=[websocket.V5, websocket.V4])
        await socket.prepare(request)
        async for message in socket:
            self.received.append(message.data)
            if message.data == CLOSE + STDIN:
                await socket.send_bytes(STATUS + orjson.dumps(EXITED))
                await socket.close()
            elif subresource == view.EXEC:
                await socket.send_bytes(STDOUT + message.data[1:])
        return socket


@pytest.fixture
async def worker(cluster, monkeypatch):  # noqa: F811
    worker, job = (
        Worker(),
        Job(BatchJob(), {"metadata": {"namespace": "ml", "uid": "job"}, "spec": {}}),
    )
    async with RawTestServer(worker.answer) as server:
        client = Client.connect(Endpoint(f"http://127.0.0.1:{server.port}"))
        monkeypatch.setattr(connect.logs, "locate", lambda *_: (client, job))
        leader, standby = cluster.replicas
        leader.lead()
        while (await standby.get(RUNS)).get("code"):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        worker.standby, worker.reviews = standby, cluster.reviews
        async with aclosing(client):
            yield worker


@asynccontextmanager
async def opened(worker, query="command=cat", subresource=view.EXEC, user="ada"):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with ExitStack() as files:
        tls.load_cert_chain(private_file(files, b"".join(worker.standby.identity)))
    async with websocket.dial(
        lambda check: aiohttp.ClientSession(middlewares=[check]),
        URL(f"{worker.standby.url}{RUNS}/a/{subresource}?{query}", encoded=True),
        [websocket.V5],
        headers=USER | {"X-Remote-User": user},
        ssl=tls,
    ) as socket:
        yield socket


async def refusal(worker, *where, **who):
    with pytest.raises(ApiError) as refused:
        async with opened(worker, *where, **who):
            pass
    return f"{refused.value.code} {refused.value}"


async def bulk():
    for chunk in BULK:
        yield chunk


async def test_a_command_gets_its_words_and_input_and_gives_its_output_and_exit_code(worker):
    output = bytearray()
    async with opened(worker, "command=a%2Bb+%26&command=&stdin=1&other=1") as socket:
        assert socket.answer.headers[view.POD_HEADER] == "own"
        assert await converse(socket, output.extend, pytest.fail, bulk()) == 7
    assert output == b"".join(BULK)
    words = [("command", "a+b &"), ("command", "")]
    assert worker.opened == [("own", [("container", "main"), *words, ("stdin", "true")])]


async def test_what_is_sent_to_a_port_just_before_hanging_up_arrives(worker, monkeypatch):
    monkeypatch.setattr(forwarding, "LINGER_SECONDS", 0)
    reader = asyncio.StreamReader()
    reader.feed_data(b"".join(BULK))
    reader.feed_eof()
    async with opened(worker, "ports=80", view.PORT_FORWARD) as socket:
        assert await forwarding._relay(socket, reader, None) == ""
    assert [message[1:] for message in worker.received] == BULK


@pytest.mark.parametrize("subresource", view.CONNECTIONS)
async def test_the_upgrade_is_reviewed_as_a_create(worker, subresource):
    assert (await refusal(worker, "", subresource, user="eve")).startswith("403")
    asked = worker.reviews[-1]["resourceAttributes"]
    assert (asked["verb"], asked["subresource"], asked["name"]) == ("create", subresource, "a")
    assert worker.opened == []


@table(
    "query, own, cause",
    {
        "another job's pod": ("pod=a-neighbour", a_pod("own"), "has no pod"),
        "a pod that is leaving": ("pod=own", a_pod("own", deletionTimestamp="t"), "being deleted"),
        "a container that waits": ("", a_pod("own", state="waiting"), "is not running"),
        "another container": ("container=side", a_pod("own"), "it has main"),
    },
)
async def test_only_a_running_container_of_the_job_is_entered(worker, query, own, cause):
    worker.pods[-1] = own
    assert cause in await refusal(worker, f"command=cat&{query}")
    assert worker.opened == []


async def test_no_byte_passes_to_a_pod_that_has_taken_the_name_meanwhile(worker):
    worker.replaces = True
    assert "no running pod" in await refusal(worker)
    assert worker.received == []


async def test_a_cluster_that_has_not_granted_it_is_named(worker):
    worker.refuses = True
    assert "403 The cluster has not granted pods/exec" in await refusal(worker)


async def test_a_namespace_has_a_limit_and_gets_back_what_it_closes(worker, monkeypatch):
    monkeypatch.setattr(connect, "MAX_PER_NAMESPACE", 1)
    async with opened(worker):
        assert (await refusal(worker)).startswith("429")
    worker.refuses = True
    async with asyncio.timeout(30):
        while (await refusal(worker)).startswith("429"):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_a_connection_that_ends_without_a_result_is_no_success():
    messages = [STDOUT + b"half", None]
    socket = SimpleNamespace(receive=lambda: asyncio.sleep(0, messages.pop(0)))
    with pytest.raises(Failure, match="result is unknown"):
        await converse(socket, len, len, None)


@table(
    "text, want",
    {"the same": ("80", (80, 80)), "another": ("9:80", (9, 80)), "any": (":80", (0, 80))},
)
def test_ports_are_written_as_for_kubectl(text, want):
    assert forwarding.parse(text) == want
