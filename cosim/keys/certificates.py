"""A small certificate authority. Everything is PEM text."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

VALID_FROM = datetime(2000, 1, 1, tzinfo=UTC)
"""Long ago, for boards that have no clock of their own."""
VALID_FOR = timedelta(days=3650)


@dataclass(frozen=True)
class Identity:
    """A certificate and its private key, both as PEM text."""

    certificate: str
    private_key: str


def issue(name: str, authority: Identity | None = None, hosts: Sequence[str] = ()) -> Identity:
    """A new certificate for these host names and addresses. With no `authority`, it is a self-signed authority."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer, issuer, is_authority = key, subject, authority is None
    if authority is not None:
        loaded = serialization.load_pem_private_key(authority.private_key.encode(), None)
        assert isinstance(loaded, ec.EllipticCurvePrivateKey)
        signer, issuer = loaded, x509.load_pem_x509_certificate(authority.certificate.encode()).subject
    builder = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(datetime.now(UTC) + VALID_FOR)
        .add_extension(x509.BasicConstraints(is_authority, None), True)
        .add_extension(x509.KeyUsage(True, False, False, False, False, is_authority, is_authority, False, False), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    )
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Identity(builder.sign(signer, hashes.SHA256()).public_bytes(pem).decode(), private.decode())


def names_hosts(certificate: str, hosts: Sequence[str]) -> bool:
    """Whether the certificate names these hosts, and no others."""
    extensions = x509.load_pem_x509_certificate(certificate.encode()).extensions
    return set(extensions.get_extension_for_class(x509.SubjectAlternativeName).value) == set(map(_host_name, hosts))


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
