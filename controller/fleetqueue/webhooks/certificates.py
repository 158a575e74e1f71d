"""The operator's certificates: its own, or those that something else keeps in files."""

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


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey = field(repr=False)

    @classmethod
    def generate(cls) -> "Authority":
        key = ec.generate_private_key(ec.SECP256R1())
        name = _name("fleetqueue-ca")
        builder = _builder(name, name, key, AUTHORITY_LIFETIME)
        builder = builder.add_extension(
            x509.BasicConstraints(ca=True, path_length=0), critical=True
        )
        return cls(builder.sign(key, hashes.SHA256()), key)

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
        files = {"tls.crt": self.pem, "tls.key": _pem(self.key)}
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        return SECRET.new(key, type="kubernetes.io/tls", data=data)

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def made_at(self) -> float:
        return (self.certificate.not_valid_before_utc + CLOCK_SKEW).timestamp()

    def issue_into(self, context: ssl.SSLContext, hosts: Sequence[str]) -> None:
        """New connections get a fresh certificate; open ones are not disturbed."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _builder(_name("fleetqueue"), self.certificate.subject, key, SERVING_LIFETIME)
            .add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self.key, hashes.SHA256())
        )
        _load(context, certificate.public_bytes(serialization.Encoding.PEM) + _pem(key))


async def follow_files(directory: str, context: ssl.SSLContext, loaded: asyncio.Event) -> None:
    """Serve `tls.crt` and `tls.key`, and their replacements. A bad pair leaves the last in use."""
    serving = b""
    while True:
        try:
            pem = await asyncio.to_thread(_read_pair, directory)
            if pem != serving:
                # A load that fails half-way would spoil the context, so it is tried on another.
                _load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), pem)
                _load(context, serving := pem)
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


def _read_pair(directory: str) -> bytes:
    return b"\n".join(Path(directory, name).read_bytes() for name in ("tls.crt", "tls.key"))


def _load(context: ssl.SSLContext, pem: bytes) -> None:
    with ExitStack() as files:
        context.load_cert_chain(str(private_file(files, pem)), password="")


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - CLOCK_SKEW,
        now + lifetime,
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
