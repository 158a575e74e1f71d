"""Authenticates and authorises requests to the view."""

import asyncio
import logging
import ssl
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from urllib.parse import unquote

import orjson
from aiohttp import web
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from fleetqueue.api.objects import Json, Resource, dig
from fleetqueue.kube import backoff, transport
from fleetqueue.kube.client import Client, KubeError
from fleetqueue.kube.log_fields import about
from fleetqueue.visibility.server.replies import StatusError

log = logging.getLogger(__name__)

REVIEW = Resource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
SETTINGS = "extension-apiserver-authentication"
WATCH_SECONDS = 300


@dataclass(frozen=True)
class FrontProxy:
    """How the API server identifies itself, and its users, to an aggregated API."""

    authorities: Sequence[x509.Certificate] = ()
    names: Sequence[str] = ()
    """When empty, any."""
    user_headers: Sequence[str] = ()
    uid_headers: Sequence[str] = ()
    group_headers: Sequence[str] = ()
    extra_prefixes: Sequence[str] = ()

    @classmethod
    def of(cls, data: Json) -> "FrontProxy":
        pem = data.get("requestheader-client-ca-file", "").encode()
        lists = ("allowed-names", "username-headers", "uid-headers", "group-headers")
        keys = [f"requestheader-{key}" for key in (*lists, "extra-headers-prefix")]
        return cls(
            x509.load_pem_x509_certificates(pem) if pem else (),
            *(orjson.loads(data.get(key) or "[]") or () for key in keys),
        )

    def holds(self, chain: Sequence[x509.Certificate]) -> bool:
        """True if the chain is the front proxy's. The handshake trusts other authorities too."""
        named = chain[0].subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        allowed = not self.names or any(name.value in self.names for name in named)
        return allowed and any(_issued(a, link) for link in chain for a in self.authorities)

    def user(self, request: web.Request) -> Json:
        """Read the user from the headers, as the spec of a SubjectAccessReview."""

        def values(names: Sequence[str]) -> list[str]:
            return [value for name in names for value in request.headers.getall(name, ()) if value]

        extra: dict[str, list[str]] = {}
        for header, value in request.headers.items():
            for prefix in self.extra_prefixes:
                if header.lower().startswith(prefix.lower()):
                    extra.setdefault(unquote(header[len(prefix) :].lower()), []).append(value)
        return {
            "user": next(iter(values(self.user_headers)), ""),
            "uid": next(iter(values(self.uid_headers)), ""),
            "groups": values(self.group_headers),
            "extra": extra,
        }


class Authorizer:
    def __init__(self, client: Client, context: ssl.SSLContext) -> None:
        self._context = context
        self._client = client
        self._proxy = FrontProxy()

    async def follow(self) -> None:
        """Keep trusting the front proxy, through rotations of its authority."""
        params = {"watch": "true", "fieldSelector": f"metadata.name={SETTINGS}"}
        params["timeoutSeconds"] = str(WATCH_SECONDS)
        path, failures = "/api/v1/namespaces/kube-system/configmaps", 0
        while True:
            try:
                async with aclosing(
                    self._client.stream(path, params, WATCH_SECONDS + 10)
                ) as events:
                    async for event in events:
                        if event["type"] in ("ADDED", "MODIFIED"):
                            self._trust(event["object"].get("data", {}))
                            failures = 0
            except (KubeError, ValueError, ssl.SSLError) as error:
                log.warning(
                    'The fleet view cannot read ConfigMap "%s": %s',
                    SETTINGS,
                    error,
                    extra=about("ConfigMap", SETTINGS),
                )
                failures += 1
            await asyncio.sleep(backoff.delay(failures + 1, 0.25, 30))

    async def authorize(self, request: web.Request, attributes: Json | None) -> None:
        """Raise StatusError unless the user may do this. `attributes` is None for discovery."""
        user = self.authenticate(request)
        if attributes is None:
            # The API server's own checks. A review would allow them, and an idle fleet is quiet.
            if "system:masters" in user["groups"]:
                return
            question = {"nonResourceAttributes": {"verb": "get", "path": request.path}}
        else:
            question = {"resourceAttributes": attributes}
        if not await self._review(user | question):
            verb = attributes["verb"] if attributes else "get"
            raise StatusError(
                403, f'User "{user["user"]}" cannot {verb} {request.path}; ask for a role'
            )

    def authenticate(self, request: web.Request) -> Json:
        chain, user = _verified_chain(request), self._proxy.user(request)
        if not (chain and self._proxy.holds(chain) and user["user"]):
            raise StatusError(401, "Only the API server may call this; send the request to it")
        return user

    async def allows(self, request: web.Request, attributes: Json) -> bool:
        """Whether the user of a request that was authorised, here or by a standby, may do more."""
        user = self._proxy.user(request)
        return bool(user["user"]) and await self._review(user | {"resourceAttributes": attributes})

    def identity(self, request: web.Request) -> list[tuple[str, str]]:
        """The headers that name the user."""
        proxy = self._proxy
        names = *proxy.user_headers, *proxy.uid_headers, *proxy.group_headers, *proxy.extra_prefixes
        stems = tuple(name.lower() for name in names)
        return [each for each in request.headers.items() if each[0].lower().startswith(stems)]

    async def _review(self, spec: Json) -> bool:
        review = {"apiVersion": REVIEW.api_version, "kind": REVIEW.kind, "spec": spec}
        answer = await self._client.request("POST", REVIEW.collection(), body=review)
        return dig(answer, "status", "allowed") is True

    def _trust(self, data: Json) -> None:
        self._proxy = FrontProxy.of(data)
        if not self._proxy.authorities:
            raise ValueError("it names no front proxy; give the API server --requestheader-* flags")
        # The webhooks share the port. A client certificate of the cluster's own authority, which
        # the API server may show to them, must get through the handshake though not through here.
        pem = f"{data['requestheader-client-ca-file']}\n{data.get('client-ca-file', '')}"
        self._context.load_verify_locations(cadata=pem)
        transport.verify_like_kubernetes(self._context)
        self._context.verify_mode = ssl.CERT_OPTIONAL


def _verified_chain(request: web.Request) -> list[x509.Certificate]:
    """Return the client's certificate and its issuers, or nothing if it showed none."""
    tls = request.get_extra_info("ssl_object")
    if not (tls and (leaf := tls.getpeercert(binary_form=True))):
        return []
    # The method is public only from Python 3.13. A resumed session remembers the leaf alone.
    issuers = [link.public_bytes().encode() for link in tls._sslobj.get_verified_chain() or ()][1:]
    return [x509.load_der_x509_certificate(leaf), *map(x509.load_pem_x509_certificate, issuers)]


def _issued(authority: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True
