"""Who may read a served folder, and who may operate its run. These rules touch no socket."""

import hmac
import ipaddress
import secrets
import ssl
from contextlib import suppress
from enum import Enum
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from cryptography import x509

from agents.runtime.transports.credentials import bracketed, is_loopback
from cosim.core.errors import InputError

MAKE_CERTIFICATE = "make one with `gridloop keys keys --console NAME`, where NAME is this computer's name or address"


class Address(msgspec.Struct, frozen=True):
    """Where the server listens. Port 0 is any free one. `tls` names a PEM file with a certificate and its key."""

    host: str = "127.0.0.1"
    port: int = 0
    tls: str | None = None


class Role(Enum):
    """What the token of a link allows."""

    OPERATOR = "operator"
    READER = "reader"


class Refused(Exception):
    """A request that is not served. The message tells its sender why."""


class Access:
    """The tokens of one server, and the checks of each request. Raises InputError for an unsafe address."""

    def __init__(self, address: Address) -> None:
        self.address, self.scheme = address, "https" if address.tls else "http"
        self.tokens = {role: secrets.token_hex(16) for role in Role}
        self.tls: ssl.SSLContext | None = None
        self._names: list[str] = []
        if address.tls:
            self.tls, self._names, content = _read_certificate(Path(address.tls))
            # This token stays the same from run to run, so that a wall screen finds the next run by itself.
            self.tokens[Role.READER] = hmac.digest(content, b"read-only link", "sha256")[:16].hex()
        elif not is_loopback(address.host):
            raise InputError(
                f"--host {address.host}: other computers could read the link on the network, so it needs a "
                f"certificate; {MAKE_CERTIFICATE}, and add --tls keys/console.pem"
            )

    def link(self, role: Role, port: int) -> str:
        """The URL that gives this role, on the port that the server has bound."""
        host = _canonical(self.address.host)
        if self.tls and not self._is_certified(host):
            host = next((name for name in self._names if "*" not in name), host)
        return f"{self.scheme}://{bracketed(host)}:{port}/{self.tokens[role]}/"

    def admit(self, token: str, host: str, origin: str | None, changes: bool) -> Role:
        """The role of a request with this token and these `Host` and `Origin` headers. Raises Refused.

        A request that `changes` something needs the operator's token, and must name the console's page as its origin.
        """
        if not self._is_own(host):
            raise Refused("This server does not go by that name. Use the link that gridloop has printed.")
        if (origin is not None or changes) and (origin or "").lower() != f"{self.scheme}://{host.lower()}":
            raise Refused("The request does not come from this server's own page.")
        roles = [role for role, own in self.tokens.items() if hmac.compare_digest(token.encode(), own.encode())]
        if not roles:
            raise Refused("This link is incomplete, or that of an earlier run. Use the link that gridloop has printed.")
        if changes and roles != [Role.OPERATOR]:
            raise Refused("This link is read-only.")
        return roles[0]

    def _is_own(self, host: str) -> bool:
        """Whether a `Host` header names this server, which prevents DNS rebinding.

        The port is not checked, as an SSH tunnel changes it.
        """
        try:
            parts = urlsplit(f"//{host}")
        except ValueError:
            return False
        name = _canonical(parts.hostname or "")
        return parts.netloc == host and "@" not in host and (is_loopback(name) or self._is_certified(name))

    def _is_certified(self, name: str) -> bool:
        return name in self._names or f"*.{name.partition('.')[2]}" in self._names


def _canonical(host: str) -> str:
    with suppress(ValueError):
        return str(ipaddress.ip_address(host.strip("[]")))
    return host.lower()


def _read_certificate(path: Path) -> tuple[ssl.SSLContext, list[str], bytes]:
    """A server's TLS settings from a PEM file, the names and addresses in its certificate, and the file's content."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        content = path.read_bytes()
        context.load_cert_chain(path, password="")
        extension = x509.load_pem_x509_certificate(content).extensions.get_extension_for_class(
            x509.SubjectAlternativeName
        )
    except (ssl.SSLError, ValueError) as error:
        raise InputError(
            f"--tls {path}: must be one PEM file with a certificate and its private key, without a password; "
            f"{MAKE_CERTIFICATE}"
        ) from error
    except x509.ExtensionNotFound as error:
        raise InputError(f"--tls {path}: its certificate names no host; {MAKE_CERTIFICATE}") from error
    except OSError as error:
        raise InputError(f"--tls {path}: {error.strerror}; {MAKE_CERTIFICATE}") from error
    hosts = (name.value for name in extension.value if isinstance(name, x509.DNSName | x509.IPAddress))
    return context, [_canonical(str(host)) for host in hosts], content
