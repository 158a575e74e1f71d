"""What the client takes from its environment, how it shares connections, and how it fails."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fleetqueue.api.resources import LEASE
from fleetqueue.kube.client import MAX_IN_FLIGHT, ApiError, Client, Endpoint, Unreachable


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


async def test_requests_go_through_the_environments_proxy_with_its_credentials(monkeypatch):
    heard = []

    async def refuse(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:word@127.0.0.1:{port}")
        async with aclosing(Client.connect(Endpoint("https://east.example:6443"))) as client:
            with pytest.raises(Unreachable):
                await client.request("GET", "/version")

    assert heard[0].startswith(b"CONNECT east.example:6443 ")
    assert b"Proxy-Authorization: Basic dXNlcjp3b3Jk" in heard[0]


async def read_opened(client):
    async with client.open("/log", {}) as response:
        await response.read()


@pytest.mark.parametrize(
    "read",
    [
        lambda client: client.request("POST", "/jobs", body={}),
        lambda client: anext(client.stream("/jobs", {}, silence=5)),
        read_opened,
    ],
    ids=["request", "stream", "open"],
)
async def test_closing_between_the_headers_and_the_body_makes_the_server_unreachable(
    read, monkeypatch
):
    async def withhold_body(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n")
        await reader.read()
        writer.close()

    async def send_and_close(*arguments):
        response = await send(*arguments)
        await client.close()
        return response

    async with await asyncio.start_server(withhold_body, "127.0.0.1", 0) as server:
        client = Client.connect(Endpoint(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"))
        send = client._transport._start
        monkeypatch.setattr(client._transport, "_start", send_and_close)
        with pytest.raises(Unreachable, match="the connection was closed"):
            await read(client)
        with pytest.raises(Unreachable, match="the connection was closed"):
            await client.request("GET", "/version")


@asynccontextmanager
async def client_of(handler):
    async with (
        RawTestServer(handler) as server,
        aclosing(Client.connect(Endpoint(str(server.make_url(""))))) as client,
        asyncio.timeout(20),
    ):
        yield client


async def test_closing_wakes_whoever_waits_for_more_of_a_log():
    async def one_line(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"step 1\n")
        await asyncio.Future()

    async with client_of(one_line) as client:
        with pytest.raises(Unreachable):
            async with client.open("/log", {}) as response:
                await response.content.readline()
                closing = asyncio.create_task(client.close())
                await response.content.readline()
        await closing


async def test_neither_the_lease_nor_a_read_waits_for_slow_writes():
    held, release = asyncio.Semaphore(0), asyncio.Event()

    async def slow_webhook(request):
        if request.path == "/workloads":
            held.release()
            await release.wait()
        return web.json_response({})

    async with client_of(slow_webhook) as client:
        writes = [client.request("POST", "/workloads", body={}) for _ in range(36)]
        slow = asyncio.gather(*writes)
        for _ in range(MAX_IN_FLIGHT):
            await held.acquire()
        assert await client.urgent(5).update(LEASE, LEASE.new("ns/leader")) == {}
        assert await client.get(LEASE, "ns/leader") == {}
        release.set()
        await slow


async def test_an_urgent_request_is_not_told_to_wait():
    asked = []

    async def busy(request):
        asked.append(request)
        return web.json_response({}, status=429, headers={"Retry-After": "5"})

    async with client_of(busy) as client:
        with pytest.raises(ApiError):
            await client.urgent(8).get(LEASE, "ns/leader")
    assert len(asked) == 1


async def test_an_apply_means_the_same_as_yaml_whatever_its_text():
    async def echo(request):
        return web.json_response(yaml.safe_load(await request.read()))

    codes = [*range(0x300), 0x2028, 0x2029, 0xFEFF, 0xFFFD, 0xFFFE, 0xFFFF, 0x1F600]
    lease = LEASE.new("ns/leader", spec={"holderIdentity": " \\".join(map(chr, codes))})
    async with client_of(echo) as client:
        assert await client.apply(LEASE, lease) == lease
