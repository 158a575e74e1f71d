"""Chains of certificates. Like those of older managed clusters, they have no key identifiers."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


@dataclass
class Issued:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey
    issuer: "Issued | None"

    @classmethod
    def authority(cls, name, issuer=None):
        return _sign(name, issuer, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, name):
        hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
        return _sign(name, self, x509.SubjectAlternativeName(hosts))

    @property
    def pem(self):
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def chain(self):
        """Up to the root, and without it."""
        return self.pem + self.issuer.chain if self.issuer else b""

    @property
    def key_pem(self):
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _sign(name, issuer, extension):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        .sign(issuer.key if issuer else key, hashes.SHA256())
    )
    return Issued(certificate, key, issuer)
