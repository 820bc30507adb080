"""A certificate authority of our own, and the one loopback certificate that the database servers present."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.services.server import HOST, hand_over, locked, state_folder

AUTHORITY = "CN=tableferry test authority"


class Files(NamedTuple):
    ca: Path
    certificate: Path
    key: Path


def files():
    made = Files(*(state_folder() / name for name in ("ca.pem", "server.pem", "server.key")))
    with locked("tls"):
        if not made.ca.exists():
            _create(made)
    return made


def _create(made):
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    names = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.IPAddress(ip_address(HOST))])
    made.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    hand_over(made.key).chmod(0o600)
    made.certificate.write_bytes(_certificate("CN=localhost", key, ca_key, names))
    made.ca.write_bytes(_certificate(AUTHORITY, ca_key, ca_key, signs_certificates))


def _certificate(subject, key, ca_key, extension):
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(subject))
        .issuer_name(x509.Name.from_rfc4514_string(AUTHORITY))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.BasicConstraints(ca=key is ca_key, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        .add_extension(extension, critical=False)
        .sign(ca_key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
    )
