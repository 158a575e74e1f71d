"""Connections to an API server. Whatever Kubernetes' own clients can reach, these must reach."""

import asyncio
import errno
import ipaddress
import os
import resource
import socket
import ssl
import tempfile
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

import aiohttp
from kubernetes_asyncio.client import Configuration
from prometheus_client import Counter

from fleetqueue.kube.errors import Disconnected, TimedOut, Unreachable

CONNECT_TIMEOUT = 15.0
# A firewall that forgets quiet connections tells neither end, so none stays quiet for longer.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6}
READ_BUFFER = 2**21  # one object may be 1.5 MiB
CHUNK = 2**18

_CAUSES = {
    aiohttp.ClientPayloadError: " in the middle of an answer",
    aiohttp.ClientResponseError: ": the answer is not HTTP",
}
_REQUESTS = Counter(
    "fleetqueue_api_requests", "Requests sent to API servers", ["cluster", "method", "code"]
)


Consumer = Callable[[AsyncIterator[bytes]], Awaitable[bytes]]
"""Reads a successful answer as it arrives, and returns what is left of it for the caller."""


@dataclass(slots=True)
class Request:
    method: str
    path: str
    params: Mapping[str, str]
    data: bytes | None = field(repr=False)
    content_type: str
    headers: Sequence[tuple[str, str]] = field(repr=False)
    consume: Consumer | None = None
    """A transport that has the whole answer at once need not use it."""


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str = ""


class Transport(Protocol):
    """Carries a Client's requests, once each. Where no answer comes, it raises Unreachable."""

    async def send(self, request: Request, timeout: float) -> Reply: ...

    def watch(
        self, request: Request, silence: float, on_open: Callable[[], None]
    ) -> AsyncGenerator[tuple[int, bytes]]:
        """Each line, with the HTTP status. A refusal comes as one line."""

    def open(
        self, request: Request, timeout: float
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """The time-out is for the headers alone."""

    def session(
        self, headers: Mapping[str, str], middleware: aiohttp.ClientMiddlewareType
    ) -> aiohttp.ClientSession: ...

    async def close(self) -> None: ...


class HttpTransport:
    def __init__(self, configuration: Configuration, cluster: str) -> None:
        """Raises ssl.SSLError for malformed certificates or keys."""
        configuration.proxy = configuration.proxy or proxy_from_environment(str(configuration.host))
        self._configuration, self._cluster = configuration, cluster
        # Watches hold connections for long, so the pool has no limit.
        connector = aiohttp.TCPConnector(limit=0, ssl=_tls(configuration), socket_factory=_socket)
        self._pool = aiohttp.ClientSession(connector=connector, read_bufsize=READ_BUFFER)
        self._answering: set[aiohttp.ClientResponse] = set()

    async def send(self, request: Request, timeout: float) -> Reply:
        try:
            async with self._exchange(request, aiohttp.ClientTimeout(total=timeout)) as response:
                if request.consume and response.status == 200:
                    body = await request.consume(response.content.iter_chunked(CHUNK))
                else:
                    body = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(error) from None
        return Reply(response.status, body, response.headers.get("Retry-After", ""))

    async def watch(
        self, request: Request, silence: float, on_open: Callable[[], None]
    ) -> AsyncGenerator[tuple[int, bytes]]:
        limit = aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT, sock_read=silence)
        try:
            async with self._exchange(request, limit) as response:
                if response.status != 200:
                    yield response.status, await response.read()
                    return
                on_open()
                partial = b""
                async for chunk in response.content.iter_any():
                    *lines, partial = (partial + chunk).split(b"\n")
                    for line in filter(None, lines):
                        yield 200, line
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(error) from None

    @asynccontextmanager
    async def open(self, request: Request, timeout: float) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with (
                asyncio.timeout(timeout) as until_answered,
                self._exchange(request, aiohttp.ClientTimeout()) as response,
            ):
                until_answered.reschedule(None)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise unreachable(error) from None

    def session(
        self, headers: Mapping[str, str], middleware: aiohttp.ClientMiddlewareType
    ) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=self._pool.connector,
            connector_owner=False,
            headers=headers,
            proxy=self._configuration.proxy,
            middlewares=[middleware],
        )

    async def close(self) -> None:
        # Closing the pool alone would leave whoever reads a body waiting for ever.
        for response in self._answering:
            response.close()
        await self._pool.close()

    @asynccontextmanager
    async def _exchange(
        self, request: Request, limit: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with await self._start(request, limit) as response:
                self._answering.add(response)
                try:
                    yield response
                finally:
                    self._answering.discard(response)
        except (AssertionError, RuntimeError):
            # These are how aiohttp fails, at whatever stage, when its session is closed under it.
            if not self._pool.closed:
                raise
            raise Unreachable("the connection was closed") from None

    async def _start(
        self, request: Request, limit: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        try:
            response = await self._pool.request(
                request.method,
                f"{self._configuration.host}{request.path}",
                params=request.params,
                data=request.data,
                headers=[("Content-Type", request.content_type), *request.headers],
                timeout=limit,
                proxy=self._configuration.proxy,
                server_hostname=self._configuration.tls_server_name,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError):
            _REQUESTS.labels(self._cluster, request.method, "none").inc()
            raise
        _REQUESTS.labels(self._cluster, request.method, response.status).inc()
        return response


def unreachable(error: Exception) -> Unreachable:
    # aiohttp's own texts can hold URLs and headers, so they are never passed on.
    match error:
        case OSError(errno=errno.EMFILE | errno.ENFILE):
            return Unreachable("this process has too many open files; raise its limit (ulimit -n)")
        case TimeoutError():
            return TimedOut()
        case aiohttp.ClientConnectorCertificateError(
            certificate_error=ssl.SSLCertVerificationError(verify_message=cause)
        ):
            return Unreachable(f"the API server's certificate is not trusted: {cause}")
        case aiohttp.ClientHttpProxyError(status=status):
            return Unreachable(f"the proxy answered {status}; see HTTPS_PROXY and NO_PROXY")
        case aiohttp.ClientProxyConnectionError():
            return Unreachable(f"cannot connect to the proxy {error.host}:{error.port}")
        case aiohttp.ClientConnectorDNSError():
            return Unreachable(f"the name {error.host} does not resolve")
        case aiohttp.ClientConnectorError():
            return Unreachable(f"cannot connect to {error.host}:{error.port}")
    if isinstance(error, aiohttp.ServerDisconnectedError | ConnectionResetError):
        return Disconnected("the connection failed: the other end closed it")
    causes = (text for kind, text in _CAUSES.items() if isinstance(error, kind))
    return Unreachable(f"the connection failed{next(causes, '')}")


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
