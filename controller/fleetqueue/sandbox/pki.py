"""Certificates and kubeconfigs."""

import base64
import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fleetqueue.kube.client import Endpoint
from fleetqueue.sandbox.plan import HOST


class Identity(NamedTuple):
    certificate: bytes
    key: bytes

    def write(self, stem: Path) -> None:
        write_private(stem.with_suffix(".crt"), self.certificate)
        write_private(stem.with_suffix(".key"), self.key)


class Authority:
    """Its key stays in memory, so no certificate can be issued once the sandbox has started."""

    def __init__(self, name: str) -> None:
        self._key = _new_key()
        self._name = _name(f"fleetqueue sandbox {name}")
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.certificate = self._sign(
            self._builder(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
        )

    def issue(
        self, user: str, group: str = "", *, serves: bool = False, also_at: Sequence[str] = ()
    ) -> Identity:
        key = _new_key()
        builder = self._builder(_name(user, group), key)
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if serves:
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
            hosts = [
                *(x509.IPAddress(ipaddress.ip_address(address)) for address in (HOST, *also_at)),
                *map(x509.DNSName, ("localhost", "kubernetes.default.svc")),
            ]
            builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        return Identity(self._sign(builder), _pem(key))

    def endpoint(self, server: str, user: str, group: str = "") -> Endpoint:
        certificate, key = self.issue(user, group)
        return Endpoint(server, self.certificate, certificate=certificate, key=key)

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=365))
            # Python 3.13 verifies strictly, and wants both identifiers.
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(issuer, critical=False)
        )

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def signing_key() -> bytes:
    return _pem(_new_key())


def write_private(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.touch(mode=0o600)
    path.write_bytes(content)


def read_endpoint(path: Path, name: str) -> Endpoint:
    """A context of a file that `kubeconfig.render` made."""
    document = yaml.safe_load(path.read_bytes())
    cluster = next(entry["cluster"] for entry in document["clusters"] if entry["name"] == name)
    user = next(entry["user"] for entry in document["users"] if entry["name"] == name)
    return Endpoint(
        cluster["server"],
        base64.b64decode(cluster["certificate-authority-data"]),
        certificate=base64.b64decode(user["client-certificate-data"]),
        key=base64.b64decode(user["client-key-data"]),
    )


def _name(user: str, group: str = "") -> x509.Name:
    parts = {NameOID.ORGANIZATION_NAME: group, NameOID.COMMON_NAME: user}
    return x509.Name([x509.NameAttribute(oid, text) for oid, text in parts.items() if text])


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
