"""The operator's certificates.

All replicas share one authority, kept in a Secret. Each signs a short-lived certificate for itself,
so renewing that needs no coordination and the API server's trust never has to change.
"""

import base64
import ipaddress
import ssl
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fleetqueue.api.objects import Json, join_key
from fleetqueue.api.resources import SECRET
from fleetqueue.kube.client import ApiError, Client, private_file

AUTHORITY_SECRET = "fleetqueue-webhook-ca"
AUTHORITY_LIFETIME = timedelta(days=30 * 365)
SERVING_LIFETIME = timedelta(days=30)
CLOCK_SKEW = timedelta(hours=1)


class BadAuthority(Exception):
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

    @property
    def bundle(self) -> str:
        """As a webhook's `caBundle`."""
        return base64.b64encode(self.certificate.public_bytes(serialization.Encoding.PEM)).decode()

    def issue_into(self, context: ssl.SSLContext, hosts: Sequence[str]) -> None:
        """New connections get a fresh certificate; open ones are not disturbed."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _builder(_name("fleetqueue"), self.certificate.subject, key, SERVING_LIFETIME)
            .add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self.key, hashes.SHA256())
        )
        with ExitStack() as files:
            pem = certificate.public_bytes(serialization.Encoding.PEM) + _pem(key)
            context.load_cert_chain(str(private_file(files, pem)))


async def shared_authority(client: Client, namespace: str) -> Authority:
    key = join_key(namespace, AUTHORITY_SECRET)
    while (secret := await client.get(SECRET, key)) is None:
        authority = Authority.generate()
        data = {
            "tls.crt": authority.bundle,
            "tls.key": base64.b64encode(_pem(authority.key)).decode(),
        }
        try:
            await client.create(SECRET, SECRET.new(key, type="kubernetes.io/tls", data=data))
        except ApiError as error:
            if error.code != 409:  # else another replica was first
                raise
    return _authority_in(secret, key)


def _authority_in(secret: Json, key: str) -> Authority:
    try:
        certificate = x509.load_pem_x509_certificate(base64.b64decode(secret["data"]["tls.crt"]))
        private = serialization.load_pem_private_key(
            base64.b64decode(secret["data"]["tls.key"]), None
        )
    except (KeyError, TypeError, ValueError):
        private = None
    if not isinstance(private, ec.EllipticCurvePrivateKey):
        raise BadAuthority(f'Secret "{key}" holds no usable authority; delete it to get a new one')
    return Authority(certificate, private)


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
