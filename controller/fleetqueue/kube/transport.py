"""Connections to an API server. Whatever Kubernetes' own clients can reach, these must reach."""

import ipaddress
import os
import resource
import socket
import ssl
import tempfile
import urllib.request
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import aiohttp
from kubernetes_asyncio.client import Configuration

# A firewall that forgets quiet connections tells neither end, so none stays quiet for longer.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6}
READ_BUFFER = 2**21  # one object may be 1.5 MiB


def pool(configuration: Configuration) -> aiohttp.ClientSession:
    """Raises ssl.SSLError for malformed certificates or keys."""
    # Watches hold connections for long, so the pool has no limit.
    connector = aiohttp.TCPConnector(limit=0, ssl=_tls(configuration), socket_factory=_socket)
    return aiohttp.ClientSession(connector=connector, read_bufsize=READ_BUFFER)


def verify_like_kubernetes(context: ssl.SSLContext) -> None:
    """An intermediate may be the trusted authority, and key identifiers are optional."""
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT


def proxy_from_environment(server: str) -> str | None:
    url, proxies = urlsplit(server), urllib.request.getproxies()
    proxy, host = proxies.get(url.scheme), url.hostname or ""
    port = url.port or (443 if url.scheme == "https" else 80)
    exempt = (entry.strip().lower() for entry in proxies.get("no", "").split(","))
    if not proxy or any(_covers(entry, host, port) for entry in exempt if entry):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def allow_more_open_files() -> None:
    """Each watch is a socket, and the usual soft limit of 1,024 is used up by 64 workers."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it will not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def private_file(files: ExitStack, content: bytes) -> str | None:
    """A path to `content` that lasts as long as `files`. On Linux it never touches a disk."""
    if not content:
        return None
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("tls")
        files.callback(os.close, descriptor)
        os.write(descriptor, content)
        return f"/proc/self/fd/{descriptor}"
    file = files.enter_context(tempfile.NamedTemporaryFile(buffering=0))  # noqa: SIM115
    file.write(content)
    return file.name


def _tls(configuration: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    verify_like_kubernetes(context)
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is `*`, a network, or an address or domain with an optional port."""
    name = entry.removesuffix(f":{port}") if "]" in entry or entry.count(":") == 1 else entry
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(name.strip("[]"), strict=False)
    except ValueError:
        return name == "*" or f".{host}".endswith(f".{name.lstrip('*.')}")
