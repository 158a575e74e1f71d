"""Reading a worker's kubeconfig, which whoever can write a Secret may have supplied.

Only inline credentials are accepted: nothing in it can make the operator run a program or read a
file. Errors name fields and never their values.
"""

import base64
import binascii
import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import urlsplit

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fleetqueue.api.documents import BadDocument, first_fault, read_mapping
from fleetqueue.kube.client import Endpoint

_REFUSED = {
    "exec": "would run a program; use a token, or fleetqueue.credentialPlugins",
    "auth-provider": "would run a plugin; use a token or client-certificate-data",
    "tokenFile": "would read a local file; use token",
    "client-certificate": "would read a local file; use client-certificate-data",
    "client-key": "would read a local file; use client-key-data",
    "certificate-authority": "would read a local file; use certificate-authority-data",
    "insecure-skip-tls-verify": "would trust any server; use certificate-authority-data",
    "username": "is basic authentication; use a token or client-certificate-data",
    "password": "is basic authentication; use a token or client-certificate-data",
    "as": "is impersonation, which is not supported; use that user's own credentials",
}
_HOST_NAME = re.compile(r"[a-z0-9]([-a-z0-9_.]{0,251}[a-z0-9.])?")


class InsecureKubeconfig(BadDocument):
    pass


class _Section(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class _Cluster(_Section):
    server: str
    certificate_authority_data: str = ""
    tls_server_name: str | None = None
    proxy_url: str | None = None


class _User(_Section):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _Context(_Section):
    cluster: str
    user: str


class _Named(_Section):
    name: str


class _NamedCluster(_Named):
    cluster: _Cluster


class _NamedUser(_Named):
    user: _User = _User()


class _NamedContext(_Named):
    context: _Context


class _Kubeconfig(_Section):
    clusters: list[_NamedCluster]
    users: list[_NamedUser]
    contexts: list[_NamedContext]
    current_context: str = ""


def parse(data: bytes, context_name: str = "") -> Endpoint:
    """Raises BadDocument, or InsecureKubeconfig for what is refused on purpose."""
    try:
        config = _Kubeconfig.model_validate(read_mapping(data))
    except ValidationError as error:
        raise BadDocument(first_fault(error)) from None
    _refuse_unsafe_fields(config)
    context_name = context_name or config.current_context
    if context_name or len(config.contexts) != 1:
        context = _find(config.contexts, context_name, "current-context").context
    else:
        context = config.contexts[0].context
    cluster = _find(config.clusters, context.cluster, "the context's cluster").cluster
    user = _find(config.users, context.user, "the context's user").user
    _check_server(cluster.server)
    if cluster.proxy_url and not cluster.proxy_url.startswith(("http://", "https://")):
        raise BadDocument("proxy-url must start with http:// or https://")
    if bool(user.client_certificate_data) != bool(user.client_key_data):
        raise BadDocument("client-certificate-data and client-key-data must be given together")
    token = user.token.strip()
    if not (token.isascii() and token.isprintable()):
        raise BadDocument("token must be one line of ASCII text")
    return Endpoint(
        server=cluster.server,
        authority=_decode("certificate-authority-data", cluster.certificate_authority_data),
        token=token,
        certificate=_decode("client-certificate-data", user.client_certificate_data),
        key=_decode("client-key-data", user.client_key_data),
        tls_server_name=cluster.tls_server_name,
        proxy=cluster.proxy_url,
    )


def render(endpoints: Mapping[str, Endpoint]) -> bytes:
    """One context for each endpoint, with inline credentials. The first is the current one."""

    def entry(name: str, kind: str, **fields: str | bytes | None) -> dict[str, Any]:
        content = {
            field.replace("_", "-"): base64.b64encode(v).decode() if isinstance(v, bytes) else v
            for field, v in fields.items()
            if v
        }
        return {"name": name, kind: content}

    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": next(iter(endpoints)),
        "clusters": [
            entry(
                name,
                "cluster",
                server=e.server,
                certificate_authority_data=e.authority,
                tls_server_name=e.tls_server_name,
                proxy_url=e.proxy,
            )
            for name, e in endpoints.items()
        ],
        "users": [
            entry(
                name,
                "user",
                token=e.token,
                client_certificate_data=e.certificate,
                client_key_data=e.key,
            )
            for name, e in endpoints.items()
        ],
        "contexts": [entry(name, "context", cluster=name, user=name) for name in endpoints],
    }
    return yaml.safe_dump(document, sort_keys=False).encode()


def _refuse_unsafe_fields(config: _Kubeconfig) -> None:
    sections: dict[str, _Section] = {
        **{f"clusters[{i}].cluster": entry.cluster for i, entry in enumerate(config.clusters)},
        **{f"users[{i}].user": entry.user for i, entry in enumerate(config.users)},
    }
    for path, section in sections.items():
        for field, value in (section.model_extra or {}).items():
            if field in _REFUSED and value not in ("", False):
                raise InsecureKubeconfig(f"{path}.{field} {_REFUSED[field]}")


_Entry = TypeVar("_Entry", bound=_Named)


def _find(entries: Sequence[_Entry], name: str, referrer: str) -> _Entry:
    for entry in entries:
        if entry.name == name:
            return entry
    raise BadDocument(f"{referrer} must name an entry of this kubeconfig")


def _check_server(server: str) -> None:
    try:
        url = urlsplit(server)
        host, _ = url.hostname or "", url.port
    except ValueError:
        raise BadDocument("server must be a URL like https://host:6443") from None
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
        if not _HOST_NAME.fullmatch(host):
            raise BadDocument("server must be a URL like https://host:6443") from None
    if url.username is not None or url.query or url.fragment:
        raise InsecureKubeconfig("server must not hold credentials or a query; use token")
    if url.scheme != "https" and not (url.scheme == "http" and loopback):
        raise InsecureKubeconfig("server must start with https://")


def _decode(field: str, text: str) -> bytes:
    try:
        pem = base64.b64decode("".join(text.split()), validate=True)
    except (binascii.Error, ValueError):
        raise BadDocument(f"{field} is not base64") from None
    if pem and b"-----BEGIN " not in pem:
        raise BadDocument(f"{field} must be a PEM file in base64")
    if b"ENCRYPTED" in pem:  # OpenSSL would stop everything to ask for the pass phrase
        raise BadDocument(f"{field} is encrypted; remove its pass phrase")
    return pem
