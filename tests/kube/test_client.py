"""What the client takes from its environment, and how it fails when it is closed."""

import asyncio
from contextlib import aclosing

import pytest

from fleetqueue.kube.client import Client, Endpoint, Unreachable, proxy_from_environment


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


def test_a_host_in_no_proxy_is_reached_directly(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", ".svc,10.0.0.1")
    servers = "https://east.example:6443", "https://kubernetes.default.svc", "https://10.0.0.1:443"
    assert [*map(proxy_from_environment, servers)] == ["http://proxy.example:3128", None, None]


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
        send = client._send
        monkeypatch.setattr(client, "_send", send_and_close)
        with pytest.raises(Unreachable, match="the connection was closed"):
            await read(client)
        with pytest.raises(Unreachable, match="the connection was closed"):
            await client.request("GET", "/version")
