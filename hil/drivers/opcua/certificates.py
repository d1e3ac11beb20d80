"""The certificates of an OPC UA application, read from the files that `security` names."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from hil.driver import CannotListen
from hil.drivers.opcua.settings import OpcUaSecurity

T = TypeVar("T")
_DER = serialization.Encoding.DER


@dataclass(frozen=True)
class Certificates:
    """Our own certificate and key, and the other ends' certificates, all as DER."""

    own: bytes
    key: bytes
    application_uri: str
    trusted: tuple[bytes, ...]

    @classmethod
    def read(cls, security: OpcUaSecurity) -> Self:
        """Reads the files that `security` names. Raises CannotListen, so that no run starts with unusable files."""
        own, key = _certificate(security.certificate), _private_key(security.key)
        if not isinstance(key, rsa.RSAPrivateKey) or key.public_key() != own.public_key():
            raise CannotListen(f"{security.key} is not the RSA key of {security.certificate}; give the pair")
        names = (each.value for each in own.extensions if isinstance(each.value, x509.SubjectAlternativeName))
        if not (uris := [uri for each in names for uri in each.get_values_for_type(x509.UniformResourceIdentifier)]):
            raise CannotListen(f"{security.certificate} names no application; make one with a URI as subjectAltName")
        plain_key = key.private_bytes(_DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        trusted = tuple(_certificate(path).public_bytes(_DER) for path in security.trusted)
        return cls(own.public_bytes(_DER), plain_key, uris[0], trusted)

    def match(self, chain: bytes | None) -> bytes | None:
        """The trusted certificate that begins this chain, if there is one."""
        return next((each for each in self.trusted if chain and chain.startswith(each)), None)


def thumbprint(certificate: bytes | None) -> str:
    """The SHA-1 thumbprint, by which OPC UA's tools identify a certificate."""
    return hashlib.sha1(certificate or b"", usedforsecurity=False).hexdigest().upper()


def _certificate(path: str) -> x509.Certificate:
    return _loaded(path, "certificate", x509.load_pem_x509_certificate, x509.load_der_x509_certificate)


def _private_key(path: str) -> object:
    return _loaded(
        path,
        "private key without a password",
        lambda data: serialization.load_pem_private_key(data, None),
        lambda data: serialization.load_der_private_key(data, None),
    )


def _loaded(path: str, what: str, from_pem: Callable[[bytes], T], from_der: Callable[[bytes], T]) -> T:
    try:
        with Path(path).open("rb") as file:
            data = file.read(2**20)
        return from_pem(data) if b"-----BEGIN" in data else from_der(data)
    except OSError as error:
        raise CannotListen(f"`security` cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError) as error:
        raise CannotListen(f"{path} holds no {what}, as PEM or DER") from error
