"""A certificate authority, and the alternative to it: certificates that are kept in files."""

import asyncio
import base64
import ipaddress
import logging
import ssl
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fleetqueue.api.objects import Json, key_of
from fleetqueue.api.resources import SECRET
from fleetqueue.kube.transport import private_file

log = logging.getLogger(__name__)

AUTHORITY_SECRET = "fleetqueue-webhook-ca"
AUTHORITY_LIFETIME = timedelta(days=30 * 365)
SERVING_LIFETIME = timedelta(days=30)
CLOCK_SKEW = timedelta(hours=1)
FILE_CHECK_SECONDS = 10


class BadCertificate(Exception):
    pass


class Identity(NamedTuple):
    """A certificate and its key, both as PEM."""

    certificate: bytes
    key: bytes

    def load_into(self, context: ssl.SSLContext) -> None:
        with ExitStack() as files:
            pem = self.certificate + b"\n" + self.key
            context.load_cert_chain(str(private_file(files, pem)), password="")


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey = field(repr=False)

    @classmethod
    def generate(cls, common_name: str = "fleetqueue-ca") -> "Authority":
        key, name = new_key(), _name(common_name)
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        certificate = (
            _builder(name, key, name, key, AUTHORITY_LIFETIME)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
            .sign(key, hashes.SHA256())
        )
        return cls(certificate, key)

    @classmethod
    def stored_in(cls, secret: Json) -> "Authority":
        try:
            data = {name: base64.b64decode(value) for name, value in secret["data"].items()}
            certificate = x509.load_pem_x509_certificate(data["tls.crt"])
            key = serialization.load_pem_private_key(data["tls.key"], None)
        except (KeyError, TypeError, ValueError):
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise BadCertificate(
                f'Secret "{key_of(secret)}" holds no usable authority; delete it to get a new one'
            )
        return cls(certificate, key)

    def as_secret(self, key: str) -> Json:
        files = {"tls.crt": self.pem, "tls.key": key_as_pem(self.key)}
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        return SECRET.new(key, type="kubernetes.io/tls", data=data)

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def made_at(self) -> float:
        return (self.certificate.not_valid_before_utc + CLOCK_SKEW).timestamp()

    def issue(
        self,
        user: str,
        group: str = "",
        *,
        hosts: Sequence[str] = (),
        is_client: bool = False,
        lifetime: timedelta = SERVING_LIFETIME,
    ) -> Identity:
        """Sign a certificate that serves `hosts`, logs in as `user`, or does both."""
        key = new_key()
        builder = _builder(_name(user, group), key, self.certificate.subject, self.key, lifetime)
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH] if is_client else []
        if hosts:
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
            names = x509.SubjectAlternativeName(map(_host, hosts))
            builder = builder.add_extension(names, critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        certificate = builder.sign(self.key, hashes.SHA256())
        return Identity(certificate.public_bytes(serialization.Encoding.PEM), key_as_pem(key))

    def issue_into(self, context: ssl.SSLContext, hosts: Sequence[str]) -> None:
        """Give new connections a fresh certificate. Open ones are not disturbed."""
        self.issue("fleetqueue", hosts=hosts).load_into(context)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_as_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    # An API server reads a key for signing tokens in this format only.
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


async def follow_files(directory: str, context: ssl.SSLContext, loaded: asyncio.Event) -> None:
    """Serve `tls.crt` and `tls.key`, and their replacements. A bad pair leaves the last in use."""
    serving = None
    while True:
        try:
            pair = await asyncio.to_thread(_read_pair, directory)
            if pair != serving:
                # A load that fails half-way would spoil the context, so it is tried on another.
                pair.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
                pair.load_into(context)
                serving = pair
                loaded.set()
        except OSError:
            fault = (
                f"webhook.certDir: {directory} holds no matching tls.crt and tls.key; "
                "mount them, or set internalCertManagement.enable"
            )
            if not serving:
                raise BadCertificate(fault) from None
            log.warning("%s", fault)
        await asyncio.sleep(FILE_CHECK_SECONDS)


def _read_pair(directory: str) -> Identity:
    return Identity(*(Path(directory, name).read_bytes() for name in ("tls.crt", "tls.key")))


def _builder(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    issuer_key: ec.EllipticCurvePrivateKey,
    lifetime: timedelta,
) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    serial = x509.random_serial_number()
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key())
    return (
        x509.CertificateBuilder(issuer, subject, public, serial, now - CLOCK_SKEW, now + lifetime)
        # Python 3.13 verifies strictly, and wants both identifiers.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(signed_by, critical=False)
    )


def _name(user: str, group: str = "") -> x509.Name:
    parts = {NameOID.ORGANIZATION_NAME: group, NameOID.COMMON_NAME: user}
    return x509.Name([x509.NameAttribute(oid, text) for oid, text in parts.items() if text])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
