"""Raw JSON requests to one API server, with time-outs, retries and bounded concurrency."""

import asyncio
import copy
import errno
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import orjson
from kubernetes_asyncio.client import Configuration
from prometheus_client import Counter

from fleetqueue.api.objects import Json, Resource, key_of, namespace_of
from fleetqueue.kube import transport
from fleetqueue.kube.transport import private_file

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

_REQUESTS = Counter(
    "fleetqueue_api_requests", "Requests sent to API servers", ["cluster", "method", "code"]
)


FENCE: ContextVar[Callable[[], float] | None] = ContextVar("fence", default=None)
"""How many more seconds a task, and every task that it starts, may write to any cluster."""

TokenSource = Callable[[], Awaitable[str]]


class KubeError(Exception):
    """A request failed. The text is safe to show: it holds no credentials."""


class Unreachable(KubeError):
    """No answer came. A write may have landed all the same."""


class TimedOut(Unreachable):
    def __init__(self) -> None:
        super().__init__("the API server did not answer in time")


class ApiError(KubeError):
    def __init__(self, code: int, status: Json) -> None:
        super().__init__(status.get("message") or f"HTTP status {code}")
        self.code = code
        self.reason = str(status.get("reason", ""))
        self.details = status.get("details")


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
    ) -> None:
        configuration.proxy = configuration.proxy or transport.proxy_from_environment(
            str(configuration.host)
        )
        self.configuration = configuration
        self.cluster = cluster
        self._token_source = token_source
        self._pool = transport.pool(configuration)
        # A slow admission webhook holds up only writes, and may itself be waiting for a read.
        self._reads = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._writes = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._answering: set[aiohttp.ClientResponse] = set()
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
        # Closing the pool alone would leave whoever reads a body waiting for ever.
        for response in self._answering:
            response.close()
        await self._pool.close()

    aclose = close
    """For contextlib.aclosing."""

    def session(self) -> aiohttp.ClientSession:
        """For a library with requests of its own. Its token is always the current one."""

        async def authorize(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            request.headers.update(await self._authorization())
            request.headers.extend(self.configuration.impersonation)
            request.server_hostname = self.configuration.tls_server_name
            return await send(request)

        return aiohttp.ClientSession(
            connector=self._pool.connector,
            connector_owner=False,
            headers={"User-Agent": FIELD_MANAGER},
            proxy=self.configuration.proxy,
            middlewares=[authorize],
        )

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
        timeout: float | None = None,
    ) -> Json:
        """Repeating a write is safe here: each is guarded by a name, UID or resource version."""
        data = None if body is None else orjson.dumps(body)
        if data and content_type == _APPLY:
            data = _for_yaml(data)
        limit = aiohttp.ClientTimeout(total=timeout or self._timeout)
        attempt = 0
        while True:
            attempt += 1
            pause = 0.1 * 3**attempt
            try:
                async with (
                    self._reads if method == "GET" else self._writes,
                    self._exchange(method, path, params, limit, data, content_type) as response,
                ):
                    reply = await response.read()
            except (aiohttp.ClientError, OSError) as error:
                # A pooled connection that the server closed is worth another try; silence is not.
                dropped = isinstance(error, aiohttp.ServerDisconnectedError | ConnectionResetError)
                if not dropped or attempt == ATTEMPTS:
                    raise unreachable(error) from None
            else:
                if response.status not in self._retried or attempt == ATTEMPTS:
                    return _decode(response.status, reply)
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause = min(float(asked), MAX_RETRY_AFTER)
            await asyncio.sleep(pause)

    async def stream(
        self,
        path: str,
        params: Mapping[str, str],
        silence: float,
        on_open: Callable[[], None] = lambda: None,
    ) -> AsyncGenerator[Json]:
        """The JSON lines of a watch. Raises Unreachable after `silence` seconds without a byte."""
        limit = aiohttp.ClientTimeout(sock_connect=TIMEOUT, sock_read=silence)
        try:
            async with self._exchange("GET", path, params, limit) as response:
                if response.status != 200:
                    _decode(response.status, await response.read())
                on_open()
                partial = b""
                async for chunk in response.content.iter_any():
                    *lines, partial = (partial + chunk).split(b"\n")
                    for line in filter(None, lines):
                        yield _decode(200, line)
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(error) from None

    @asynccontextmanager
    async def open(
        self, path: str, params: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful GET whose body may be silent for any time, such as a log."""
        try:
            async with (
                asyncio.timeout(2 * TIMEOUT) as until_answered,
                self._exchange("GET", path, params, aiohttp.ClientTimeout()) as response,
            ):
                until_answered.reschedule(None)
                if response.status != 200:
                    _decode(response.status, await response.read())
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise unreachable(error) from None

    @asynccontextmanager
    async def _exchange(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        limit: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with await self._send(
                method, path, params, limit, data, content_type
            ) as response:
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

    async def _send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        limit: aiohttp.ClientTimeout,
        data: bytes | None,
        content_type: str,
    ) -> aiohttp.ClientResponse:
        headers = {"Accept": "application/json", "Content-Type": content_type}
        headers["User-Agent"] = FIELD_MANAGER
        headers |= await self._authorization()
        if method != "GET" and (fence := FENCE.get()):
            if (left := fence()) <= 0:
                raise Unreachable("this replica no longer holds the Lease")
            # A process that is frozen while it connects must not send the write when it thaws.
            limit = aiohttp.ClientTimeout(total=min(left, limit.total or left))
        try:
            response = await self._pool.request(
                method,
                f"{self.configuration.host}{path}",
                params=params,
                data=data,
                headers=[*headers.items(), *self.configuration.impersonation],
                timeout=limit,
                proxy=self.configuration.proxy,
                server_hostname=self.configuration.tls_server_name,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError):
            _REQUESTS.labels(self.cluster, method, "none").inc()
            raise
        _REQUESTS.labels(self.cluster, method, response.status).inc()
        return response

    async def _authorization(self) -> dict[str, str]:
        if self._token_source:
            return {"Authorization": f"Bearer {await self._token_source()}"}
        value = await self.configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": value.strip()} if value else {}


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
    return Unreachable(f"the connection failed ({type(error).__name__})")
