"""Addresses, key files and credentials. Every ValueError here gives the cause and a hint, and no secret."""

import ipaddress
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

PASSWORD_VARIABLE = "GRIDLOOP_MQTT_PASSWORD"
KEY_VARIABLE = "GRIDLOOP_KEY"
"""May hold a key file's content."""
RUN = "run"
"""The name in the key that runs use."""
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
_TLS = {"mqtts": True, "ssl": True, "tls": True, "mqtt": False, "tcp": False}
_PASSWORD_IN_QUERY = re.compile(
    r"[?&;#][\w.-]{0,40}(pass(word|wd|phrase)|(?<![a-z])(pass|pw)|pwd|secret|token|(api|access)[_-]?key)=[^&;]",
    re.IGNORECASE,
)


class Key(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The content of a key file: the credentials of one run or node, and the public keys of its peers."""

    version: int
    name: str
    secret: str = ""
    """Its CURVE secret key."""
    peers: dict[str, str] = {}
    """The CURVE public keys that it talks to, by name."""
    ca: str = ""
    """The certificate that signed the broker's."""
    username: str = ""
    password: str = ""

    def __repr__(self) -> str:
        return f"Key(name={self.name!r})"


@dataclass(frozen=True)
class Broker:
    """The address and the credentials of an MQTT broker. `prefix` begins every topic, and `ca` is a PEM certificate."""

    host: str
    port: int
    tls: bool = False
    prefix: str = "gridloop"
    ca: str = field(default="", repr=False)
    username: str = ""
    password: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{bracketed(self.host)}:{self.port}"

    def tls_context(self) -> ssl.SSLContext | None:
        """The TLS context that verifies the broker's certificate; None without TLS."""
        return ssl.create_default_context(cadata=self.ca or None) if self.tls else None


def check_name(name: str) -> str:
    """Returns the name of a node or host. Raises ValueError if it is not valid."""
    if not re.fullmatch(NAME, name):
        raise ValueError(f"{name!r:.70} is not a name; use up to 63 letters, digits, dots, dashes and underscores")
    return name


def check_prefix(prefix: str) -> str:
    """Returns a topic prefix without outer slashes. Raises ValueError if it is not valid."""
    if not re.fullmatch(rf"{NAME}(/{NAME}){{0,7}}", prefix := prefix.strip("/")):
        raise ValueError(f"{prefix!r:.70} is not a topic; use letters, digits, dots, dashes, underscores and slashes")
    return prefix


def bracketed(host: str) -> str:
    """A host as it stands in a URL: an IPv6 address gets brackets."""
    return f"[{host}]" if ":" in host else host


def is_loopback(host: str) -> bool:
    """Whether a host is `localhost` or a loopback address. Names are not resolved."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_bare(address: str) -> None:
    """Refuses an address with a user, a query or a fragment. Call it before any message repeats the address."""
    if re.search(r"[@?#&;=]", address):
        raise ValueError(
            "an address may not hold a user or a password, nor a query (?NAME=VALUE); write only its host and port,"
            " and give a password in a file or the environment"
        )


def check_no_password(text: str) -> str:
    """Refuses text with a URL that has a password, after its user or in its query."""
    for url in re.findall(r"://\S+", text):
        if re.match(r"://[^/:]*:[^/]+@", url) or _PASSWORD_IN_QUERY.search(unquote(url)):
            raise ValueError("a URL may not hold a password or a token; give that in a file or the environment")
    return text


def _split(address: str, example: str) -> tuple[str, str, int | None]:
    check_bare(address)
    try:
        parts = urlsplit(address.strip() if "://" in address else f"//{address.strip()}")
        host = (parts.hostname or "").replace("*", "0.0.0.0")
        if re.fullmatch(r"[\w.:-]{1,253}", host, re.ASCII) and parts.path in ("", "/") and parts.port != 0:
            return parts.scheme, host, parts.port
    except ValueError:
        pass
    raise ValueError(f"{address!r:.70} is not an address; write it like {example}")


def parse_endpoint(address: str) -> tuple[str, int]:
    """`HOST:PORT`, with or without `tcp://`. An IPv6 host keeps its brackets."""
    scheme, host, port = _split(address, "hub.lab:5555")
    if scheme not in ("", "tcp") or port is None:
        raise ValueError(f"{address!r:.70} is not a host and a port; write it like hub.lab:5555")
    return bracketed(host), port


def parse_broker(address: str, plain: bool) -> tuple[str, int, bool]:
    """The host, the port, and whether it takes TLS. With no scheme it does, unless it is loopback or `plain`."""
    scheme, host, port = _split(address, "mqtts://hub.lab:8883")
    if scheme and scheme not in _TLS:
        raise ValueError(f"{address!r:.70} is not a broker's address; begin it with mqtts:// or mqtt://")
    tls = _TLS[scheme] if scheme else port == 8883 or not (plain or is_loopback(host))
    if not (tls or plain or is_loopback(host)):
        raise ValueError(f"{address} is not encrypted; use mqtts://, or allow a plain broker with the setting `plain`")
    return host, port or (8883 if tls else 1883), tls


def _read(path: str | Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(2**22)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None


def read_key(path: str | Path | None) -> Key | None:
    """The key in that file, else the one in the environment, if any."""
    if path is None and KEY_VARIABLE not in os.environ:
        return None
    try:
        key = msgspec.json.decode(
            os.environ[KEY_VARIABLE] if path is None else _read(path).decode("utf-8-sig"), type=Key
        )
        curve = [*key.peers.values(), *([key.secret] if key.secret else [])]
        if key.version == 1 and all(re.fullmatch(r"[!-}]{40}", each) for each in curve):
            return key
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass
    raise ValueError(f"{path or KEY_VARIABLE} is not a key; make one with `gridloop keys`")


def broker_access(
    address: str,
    key: Key | None = None,
    *,
    ca: str | None = None,
    username: str | None = None,
    password_file: str | None = None,
    password_variable: str = PASSWORD_VARIABLE,
    plain: bool = False,
    prefix: str = "gridloop",
) -> Broker:
    """A broker with its secrets read. The keyword arguments take precedence over what `key` holds."""
    host, port, tls = parse_broker(address, plain)
    if not username:
        if password_file:
            raise ValueError("there is a password but no user name; give one")
        username, password = (key.username, key.password) if key else ("", "")
    elif password_file:
        password = _read(password_file).decode("utf-8-sig", "replace").rstrip("\r\n")
    elif not (password := os.environ.get(password_variable, "")):
        raise ValueError(f"{username} has no password; name a file that holds it, or set {password_variable}")
    if not (username or plain or is_loopback(host)):
        raise ValueError(f"{address} is on another machine, so it needs credentials; give a key, or a user name")
    trusted = _read(ca).decode("ascii", "ignore") if ca else key.ca if key else ""
    broker = Broker(host, port, tls, check_prefix(prefix), trusted, username, password)
    try:
        broker.tls_context()
    except (ssl.SSLError, ValueError):
        raise ValueError(f"{ca or 'the key'} holds no certificate in PEM form") from None
    return broker
