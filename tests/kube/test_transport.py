"""Certificates and proxies as clusters really have them, on loopback."""

import asyncio
import os
import resource
import socket
import ssl
from contextlib import aclosing, asynccontextmanager

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from fleetqueue.kube import transport
from fleetqueue.kube.client import Client, Endpoint, Unreachable

ROOT = trustme.CA()
INTERMEDIATE = ROOT.create_child_ca()
PROXY = "http://proxy.example:3128"


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


@asynccontextmanager
async def serving(leaf):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        writer.close()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    leaf.configure_cert(tls)
    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def version(server, trusted):
    async with aclosing(Client.connect(Endpoint(server, trusted.cert_pem.bytes()))) as client:
        return await client.request("GET", "/version")


@pytest.mark.parametrize("trusted", [INTERMEDIATE, ROOT], ids=["intermediate", "root"])
async def test_the_trusted_authority_may_be_an_intermediate(trusted):
    async with serving(INTERMEDIATE.issue_cert("127.0.0.1")) as server:
        assert await version(server, trusted) == {}


async def test_trusting_an_intermediate_does_not_trust_its_siblings():
    async with serving(ROOT.create_child_ca().issue_cert("127.0.0.1")) as server:
        with pytest.raises(Unreachable, match="certificate is not trusted"):
            await version(server, INTERMEDIATE)


def without_key_identifiers(leaf):
    """Sign one of the root's certificates again, as older managed clusters do it."""
    old = x509.load_pem_x509_certificate(leaf.cert_chain_pems[0].bytes())
    validity = old.not_valid_before_utc, old.not_valid_after_utc
    hosts = old.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    new = (
        x509.CertificateBuilder(old.issuer, old.subject, old.public_key(), 1, *validity)
        .add_extension(hosts.value, hosts.critical)
        .sign(
            serialization.load_pem_private_key(ROOT.private_key_pem.bytes(), None), hashes.SHA256()
        )
    )
    pem = new.public_bytes(serialization.Encoding.PEM)
    return trustme.LeafCert(leaf.private_key_pem.bytes(), pem, [])


async def test_certificates_need_no_key_identifiers_where_python_is_strict(monkeypatch):
    def as_since_python_3_13(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    create = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", as_since_python_3_13)
    async with serving(without_key_identifiers(ROOT.issue_cert("127.0.0.1"))) as server:
        assert await version(server, ROOT) == {}


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("10.0.0.0/8", "10.96.0.1:443", True),
        ("10.0.0.0/8", "11.0.0.1", False),
        ("10.96.0.1/12", "10.100.0.1", True),
        ("10.0.0.0/8", "east.example", False),
        (".svc, fd00::/8", "[fd00::1]:6443", True),
        ("fd00::1", "[fd00::1]", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("10.0.0.1", "10.0.0.1:443", True),
        ("10.0.0.1:6443", "10.0.0.1:6443", True),
        ("10.0.0.1:6443", "10.0.0.1", False),
        (".svc", "kubernetes.default.svc", True),
        ("*.Example", "east.example:6443", True),
        ("east.example:443", "east.example", True),
        ("example", "counterexample", False),
        ("localhost,*", "east.example", True),
        (",", "east.example", False),
    ],
)
def test_no_proxy_is_read_as_kubernetes_reads_it(monkeypatch, no_proxy, host, direct):
    monkeypatch.setenv("HTTPS_PROXY", PROXY.removeprefix("http://"))
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert transport.proxy_from_environment(f"https://{host}") == (None if direct else PROXY)


async def test_a_server_in_an_exempt_network_is_reached_past_a_proxy_that_refuses(monkeypatch):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with (
        await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy,
        serving(ROOT.issue_cert("127.0.0.1")) as server,
    ):
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        with pytest.raises(Unreachable, match="the proxy"):
            await version(server, ROOT)
        monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
        assert await version(server, ROOT) == {}


async def test_running_out_of_files_is_named_and_the_soft_limit_is_lifted():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with (
        serving(ROOT.issue_cert("127.0.0.1")) as server,
        aclosing(Client.connect(Endpoint(server, ROOT.cert_pem.bytes()))) as client,
    ):
        os.close(lowest_free := os.dup(0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        try:
            with pytest.raises(Unreachable, match="too many open files"):
                await client.request("GET", "/version")
            transport.allow_more_open_files()
            assert await client.request("GET", "/version") == {}
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def test_a_quiet_connection_is_kept_alive():
    async def stay_quiet(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(stay_quiet, "127.0.0.1", 0) as server:
        endpoint = Endpoint(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with aclosing(Client.connect(endpoint)) as client, client.open("/", {}) as response:
            ours = response.connection.transport.get_extra_info("socket")
            assert ours.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert ours.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) < 20
