"""Raw JSON requests to one API server, with time-outs, retries and bounded concurrency."""

import asyncio
import copy
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, aclosing, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import orjson
from kubernetes_asyncio.client import Configuration

from fleetqueue.api.objects import Json, Resource, key_of, namespace_of
from fleetqueue.kube.errors import ApiError, Disconnected, KubeError, TimedOut, Unreachable
from fleetqueue.kube.transport import (
    Consumer,
    HttpTransport,
    Reply,
    Request,
    Transport,
    private_file,
)

__all__ = [
    "FENCE",
    "FIELD_MANAGER",
    "ApiError",
    "Client",
    "Connector",
    "Endpoint",
    "KubeError",
    "Settings",
    "TimedOut",
    "Unreachable",
]

FIELD_MANAGER = "fleetqueue"
TIMEOUT = 15.0
ATTEMPTS = 3
MAX_IN_FLIGHT = 24
MAX_RETRY_AFTER = 5.0
# By default the API server parses a body once more, for warnings that nobody here would read.
_UNWARNED = {"fieldValidation": "Ignore"}
_APPLY = "application/apply-patch+yaml"
_NOT_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# By this, the webhooks' conditions tell our updates from a user's.
_OURS = {"fieldManager": FIELD_MANAGER, **_UNWARNED}

FENCE: ContextVar[Callable[[], float] | None] = ContextVar("fence", default=None)
"""How many more seconds a task, and every task that it starts, may write to any cluster."""

TokenSource = Callable[[], Awaitable[str]]


@dataclass(frozen=True)
class Endpoint:
    """An API server, and inline credentials for it."""

    server: str
    authority: bytes = b""
    token: str = field(default="", repr=False)
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)
    tls_server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    token_source: TokenSource | None = None
    """Asked before each request, instead of `token`."""


class Settings(Configuration):
    impersonation: Sequence[tuple[str, str]] = ()
    """Headers. The library ignores a kubeconfig's `as`."""


class Client:
    def __init__(
        self,
        configuration: Settings,
        cluster: str = "",
        token_source: TokenSource | None = None,
        transport: Transport | None = None,
    ) -> None:
        self.configuration = configuration
        self.cluster = cluster
        self.unanswered_creates = 0
        """How many POSTs got no answer or a 5xx. Each may have been carried out, or may yet be."""
        self._token_source = token_source
        self._transport = transport or HttpTransport(configuration, cluster)
        # A slow admission webhook holds up only writes, and may itself be waiting for a read.
        self._reads = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._writes = asyncio.Semaphore(MAX_IN_FLIGHT)
        self.is_near = False
        """True for our own cluster: no compression, which would double the server's cost."""
        self._timeout = TIMEOUT
        self._retried: tuple[int, ...] = (429, 500, 502, 503, 504)

    @classmethod
    def connect(cls, endpoint: Endpoint, cluster: str = "") -> "Client":
        """Raises ssl.SSLError for malformed certificates or keys."""
        configuration = Settings(host=endpoint.server.rstrip("/"))
        configuration.tls_server_name = endpoint.tls_server_name
        configuration.proxy = endpoint.proxy
        if endpoint.token:
            configuration.api_key["BearerToken"] = f"Bearer {endpoint.token}"
        with ExitStack() as files:
            # Python loads a certificate and its key from paths only.
            configuration.ssl_ca_cert = private_file(files, endpoint.authority)
            configuration.cert_file = private_file(files, endpoint.certificate)
            configuration.key_file = private_file(files, endpoint.key)
            return cls(configuration, cluster, endpoint.token_source)

    def urgent(self, timeout: float) -> "Client":
        """For a heartbeat: its requests queue behind no others, and report any answer at once."""
        twin = copy.copy(self)
        twin._reads = twin._writes = asyncio.Semaphore(MAX_IN_FLIGHT)
        twin._timeout, twin._retried = timeout, ()
        return twin

    async def close(self) -> None:
        await self._transport.close()

    aclose = close
    """For contextlib.aclosing."""

    def session(self, inner: aiohttp.ClientMiddlewareType | None = None) -> aiohttp.ClientSession:
        """For a library with requests of its own. Its token is always the current one."""

        async def authorize(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            request.headers.update(await self._authorization())
            request.headers.extend(self.configuration.impersonation)
            request.server_hostname = self.configuration.tls_server_name
            return await (inner(request, send) if inner else send(request))

        return self._transport.session({"User-Agent": FIELD_MANAGER}, authorize)

    async def get(self, resource: Resource, key: str) -> Json | None:
        try:
            return await self.request("GET", resource.path(key))
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def create(
        self, resource: Resource, obj: Json, *, dry_run: bool = False, strict: bool = False
    ) -> Json:
        """If `strict`, an unknown field is answered with 400."""
        params = {"fieldValidation": "Strict"} if strict else _UNWARNED
        params = params | ({"dryRun": "All"} if dry_run else {})
        return await self.request("POST", resource.collection(namespace_of(obj)), params, body=obj)

    async def update(self, resource: Resource, obj: Json, subresource: str = "") -> Json:
        """Replace an object, guarded by its resource version."""
        return await self.request("PUT", resource.path(key_of(obj)) + subresource, _OURS, body=obj)

    async def apply(
        self, resource: Resource, obj: Json, subresource: str = "", manager: str = FIELD_MANAGER
    ) -> Json:
        return await self.request(
            "PATCH",
            resource.path(key_of(obj)) + subresource,
            {"fieldManager": manager, "force": "true", **_UNWARNED},
            body=obj,
            content_type=_APPLY,
        )

    async def request(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        *,
        body: Any = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        timeout: float | None = None,
        consume: Consumer | None = None,
    ) -> Json:
        """Repeating a write is safe here: each is guarded by a name, UID or resource version."""
        data = None if body is None else orjson.dumps(body)
        if data and content_type == _APPLY:
            data = _for_yaml(data)
        attempt = 0
        while True:
            attempt += 1
            pause = 0.1 * 3**attempt
            try:
                async with self._reads if method == "GET" else self._writes:
                    request = await self._request(method, path, params, data, content_type, accept)
                    request.consume = consume
                    reply = await self._send(request, timeout or self._timeout)
            except Unreachable as error:
                self.unanswered_creates += method == "POST"
                # A pooled connection that the server closed is worth another try; silence is not.
                if attempt == ATTEMPTS or not isinstance(error, Disconnected):
                    raise
            else:
                self.unanswered_creates += method == "POST" and reply.status >= 500
                if reply.status not in self._retried or attempt == ATTEMPTS:
                    return _decode(reply.status, reply.body)
                if reply.retry_after.isdecimal():
                    pause = min(float(reply.retry_after), MAX_RETRY_AFTER)
            await asyncio.sleep(pause)

    async def stream(
        self,
        path: str,
        params: Mapping[str, str],
        silence: float,
        on_open: Callable[[], None] = lambda: None,
    ) -> AsyncGenerator[Json]:
        """The JSON lines of a watch. Raises Unreachable after `silence` seconds without a byte."""
        request = await self._request("GET", path, params)
        async with aclosing(self._transport.watch(request, silence, on_open)) as lines:
            async for status, line in lines:
                yield _decode(status, line)

    @asynccontextmanager
    async def open(
        self, path: str, params: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful GET whose body may be silent for any time, such as a log."""
        request = await self._request("GET", path, params)
        async with self._transport.open(request, 2 * TIMEOUT) as response:
            if response.status != 200:
                _decode(response.status, await response.read())
            yield response

    async def _send(self, request: Request, timeout: float) -> Reply:
        if request.method != "GET" and (fence := FENCE.get()):
            if (left := fence()) <= 0:
                raise Unreachable("this replica no longer holds the Lease")
            # A process that is frozen while it connects must not send the write when it thaws.
            timeout = min(left, timeout)
        return await self._transport.send(request, timeout)

    async def _request(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        data: bytes | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Request:
        headers = {"Accept": accept, "User-Agent": FIELD_MANAGER}
        headers |= {"Accept-Encoding": "identity"} if self.is_near else {}
        headers |= await self._authorization()
        pairs = [*headers.items(), *self.configuration.impersonation]
        return Request(method, path, params or {}, data, content_type, pairs)

    async def _authorization(self) -> dict[str, str]:
        if self._token_source:
            return {"Authorization": f"Bearer {await self._token_source()}"}
        value = await self.configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": value.strip()} if value else {}


Connector = Callable[[Endpoint, str], Client]
"""Makes the client for a named cluster, as `Client.connect` does."""


def _for_yaml(data: bytes) -> bytes:
    """An apply is parsed as YAML, which refuses or rewrites these characters unless escaped."""
    return _NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()


def _decode(code: int, reply: bytes) -> Json:
    try:
        decoded = orjson.loads(reply)
    except orjson.JSONDecodeError:
        decoded = None
    if code >= 300:
        raise ApiError(code, decoded if isinstance(decoded, dict) else {})
    if not isinstance(decoded, dict):
        raise Unreachable("the answer is not from a Kubernetes API server")
    return decoded
