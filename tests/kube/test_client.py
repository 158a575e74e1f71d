"""What the client takes from its environment."""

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
