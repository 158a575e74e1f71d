"""A standby hands requests to the leader, so that a list and the watch after it agree.

Each leader puts its address, an authority and a token, both made afresh, in a Secret that every
replica watches. The standby authorises a request first, knows the leader by that authority, and
is known by that token.
"""

import asyncio
import base64
import hmac
import ipaddress
import logging
import os
import secrets
import socket
import ssl
from typing import NamedTuple

import aiohttp
from aiohttp import web
from yarl import URL

from fleetqueue.api import view
from fleetqueue.api.config import Address
from fleetqueue.api.objects import Json, dig, join_key
from fleetqueue.api.resources import SECRET
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube import backoff, websocket
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.visibility.server import query, tunnel
from fleetqueue.visibility.server.replies import StatusError, pass_on
from fleetqueue.webhooks.certificates import Authority

log = logging.getLogger(__name__)

SECRET_NAME = "fleetqueue-view-relay"
SERVER_NAME = "relay.fleetqueue.invalid"
TOKEN_HEADER = "X-Fleetqueue-Replica"
CONNECT_SECONDS = 3
ANSWER_SECONDS = 60
RENEW_SECONDS = 24 * 3600
RETRY_SECONDS = 2
_KEPT_HEADERS = (
    "Content-Type",
    view.POD_HEADER,
    view.POD_COUNT_HEADER,
    view.CLUSTER_HEADER,
    view.KEPT_HEADER,
    view.TRUNCATED_HEADER,
)


def no_leader() -> StatusError:
    return StatusError(503, "No replica of the operator is leading now; try again in a few seconds")


class LeaderAddress(NamedTuple):
    address: str
    authority: str
    token: str

    @classmethod
    def in_secret(cls, secret: Json | None) -> "LeaderAddress":
        values = (base64.b64decode(dig(secret, "data", field) or "") for field in cls._fields)
        return cls(*(value.decode(errors="replace") for value in values))


class Leader:
    def __init__(self, local: LocalCluster, context: ssl.SSLContext) -> None:
        self._local = local
        self._token = secrets.token_hex(32)
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sni_callback = self._choose_certificate

    def knows(self, request: web.Request) -> bool:
        shown = request.headers.get(TOKEN_HEADER, "")
        return shown.isascii() and hmac.compare_digest(shown, self._token)

    async def announce(self, address: Address) -> None:
        key, changed = join_key(self._local.namespace, SECRET_NAME), asyncio.Event()
        self._local.secrets.listeners.append(lambda k, *_: changed.set() if k == key else None)
        authority = Authority.generate()
        while True:
            authority.issue_into(self._context, [SERVER_NAME])
            try:
                reachable = await _reachable(address)
                await self._post(
                    key, LeaderAddress(str(reachable), authority.pem.decode(), self._token)
                )
                await backoff.sleep_unless(changed, RENEW_SECONDS)
            except (KubeError, OSError) as error:
                log.warning("Standbys cannot find the fleet view's leader: %s", error)
            await asyncio.sleep(RETRY_SECONDS)

    async def _post(self, key: str, leader: LeaderAddress) -> None:
        client, stored = self._local.client, self._local.secrets.get(key)
        if LeaderAddress.in_secret(stored) != leader:
            secret = (stored or SECRET.new(key)) | {"stringData": leader._asdict()}
            await (client.update if stored else client.create)(SECRET, secret)

    def _choose_certificate(
        self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object
    ) -> None:
        if name == SERVER_NAME:
            connection.context = self._context


class Standby:
    def __init__(self, local: LocalCluster) -> None:
        self._secrets = local.secrets
        self._key = join_key(local.namespace, SECRET_NAME)
        self._relaying: set[aiohttp.ClientResponse] = set()
        local.secrets.listeners.append(self._secret_changed)

    async def forward(
        self, request: web.Request, identity: list[tuple[str, str]]
    ) -> web.StreamResponse:
        leader = LeaderAddress.in_secret(self._secrets.get(self._key))
        if not all(leader):
            raise no_leader()
        streams = query.flag(request, "watch") or query.flag(request, "follow")
        limit = aiohttp.ClientTimeout(
            total=None if streams else ANSWER_SECONDS, connect=CONNECT_SECONDS
        )
        try:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.load_verify_locations(cadata=leader.authority)
            if request.path.rpartition("/")[2] in view.CONNECTIONS and tunnel.is_upgrade(request):
                return await self._tunnel(request, leader, tls)
            async with (
                aiohttp.ClientSession(timeout=limit) as session,
                session.request(
                    request.method,
                    f"https://{leader.address}{request.raw_path}",
                    data=await request.read() or None,
                    headers=[
                        (TOKEN_HEADER, leader.token),
                        ("Accept", request.headers.get("Accept", "")),
                        *identity,
                    ],
                    ssl=tls,
                    server_hostname=SERVER_NAME,
                    allow_redirects=False,
                ) as source,
            ):
                return await self._copy(request, source)
        except (aiohttp.ClientError, OSError):
            raise no_leader() from None

    async def _tunnel(
        self, request: web.Request, leader: LeaderAddress, tls: ssl.SSLContext
    ) -> web.StreamResponse:
        dialing = websocket.dial(
            lambda check: aiohttp.ClientSession(middlewares=[check]),
            URL(f"https://{leader.address}{request.raw_path}", encoded=True),
            tunnel.offered(request),
            headers={TOKEN_HEADER: leader.token},
            ssl=tls,
            server_hostname=SERVER_NAME,
        )
        try:
            async with dialing as socket:
                source = socket.answer
                kept = {k: source.headers[k] for k in _KEPT_HEADERS if k in source.headers}
                self._relaying.add(source)
                try:
                    return await tunnel.join(request, socket, kept)
                finally:
                    self._relaying.discard(source)
        except ApiError as error:
            raise StatusError(error.code, str(error), error.reason) from None
        except KubeError:
            raise no_leader() from None

    async def _copy(
        self, request: web.Request, source: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        kept = {name: source.headers[name] for name in _KEPT_HEADERS if name in source.headers}
        self._relaying.add(source)
        try:
            return await pass_on(request, source, kept)
        finally:
            self._relaying.discard(source)

    def _secret_changed(self, key: str, *_: object) -> None:
        if key == self._key:  # the old leader may have vanished without closing anything
            for source in self._relaying:
                source.close()


async def _reachable(listening: Address) -> Address:
    if not ipaddress.ip_address(listening.host).is_unspecified:
        return listening
    if pod_address := os.environ.get("POD_IP"):  # on the host's network, the name is the node's
        return Address(pod_address, listening.port)
    # The kubelet writes the pod's name and address into its /etc/hosts.
    found = await asyncio.get_running_loop().getaddrinfo(socket.gethostname(), None)
    return Address(str(found[0][4][0]), listening.port)
