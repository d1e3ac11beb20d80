"""A folder of keys: one file for the runs, one for each node, and a folder for the broker."""

import os
import platform
import secrets
from collections.abc import Sequence
from pathlib import Path

import msgspec
import zmq

from agents.runtime.protocol.node_pool import OWN_PREFIX
from agents.runtime.transports.credentials import RUN, Key, check_name, parse_endpoint, read_key
from cosim.keys import mosquitto
from cosim.keys.certificates import Identity, issue, names_hosts
from cosim.scenario.controller import ANY, OWN
from cosim.scenario.model import Scenario

CLUSTER, CONSOLE = "cluster.pem", "console.pem"


def check_node_name(name: str) -> str:
    """Returns the name if a node may have it, and raises ValueError otherwise."""
    if check_name(name).lower() in (RUN, OWN, ANY) or name.startswith(OWN_PREFIX):
        raise ValueError(f"{name} is a name that gridloop uses itself; choose another")
    return name


def make_keys(
    folder: Path,
    nodes: Sequence[str],
    hosts: Sequence[str] = (),
    replace: bool = False,
    scenario: Scenario | None = None,
) -> list[str]:
    """Creates the keys that the folder lacks. Returns the nodes that got a new key. Raises ValueError or OSError."""
    nodes = list(dict.fromkeys(map(check_node_name, nodes)))
    hosts = list(map(_checked_host, hosts))
    run_path, broker = folder / f"{RUN}.key", folder / "broker"
    if not run_path.exists() and folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty and has no {RUN}.key; name a new folder")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    broker.mkdir(0o700, exist_ok=True)
    if run_path.exists():
        run = read_key(run_path)
        assert run is not None
        authority = Identity(run.ca, (folder / "authority.pem").read_text())
    else:
        authority = issue("gridloop")
        write_secret(folder / ".gitignore", "*\n")
        write_secret(folder / "authority.pem", authority.private_key)
        write_secret(folder / "ca.pem", authority.certificate)
        run = _new_key(RUN, authority, {})

    made = [name for name in nodes if replace or not (folder / f"{name}.key").exists()]
    for name in made:
        _write_key(folder, _new_key(name, authority, {RUN: _public(run)}))
    # The folder's files say who is admitted, so deleting one and running this again revokes that node.
    known = [key for path in sorted(folder.glob("*.key")) if path != run_path and (key := read_key(path))]
    _write_key(folder, msgspec.structs.replace(run, peers={key.name: _public(key) for key in known}))

    if not (folder / CLUSTER).exists():
        # It is self-signed, so that neither the broker's certificate nor a node's key gives access to the cluster.
        cluster = issue("cluster")
        write_secret(folder / CLUSTER, cluster.certificate + cluster.private_key)
    certificate, names = broker / "certificate.pem", [*(hosts or [platform.node()]), "localhost", "127.0.0.1"]
    if not certificate.exists() or (hosts and not names_hosts(certificate.read_text(), names)):
        identity = issue("broker", authority, names)
        write_secret(broker / "private.pem", identity.private_key)
        write_secret(certificate, identity.certificate)
    write_secret(broker / "passwords", mosquitto.passwords([run, *known, *_device_logins(folder, scenario)]))
    for name, text in (("topics", mosquitto.TOPICS), ("mosquitto.conf", mosquitto.configuration())):
        if not (broker / name).exists():
            write_secret(broker / name, text)
    if scenario is not None:
        write_secret(broker / "topics", mosquitto.with_topics_of(scenario, (broker / "topics").read_text("utf-8")))
    return made


def make_console_certificate(folder: Path, hosts: Sequence[str]) -> None:
    """Issues the web console a new certificate for these host names and addresses. Raises ValueError or OSError."""
    authority = Identity((folder / "ca.pem").read_text(), (folder / "authority.pem").read_text())
    identity = issue("console", authority, [*map(_checked_host, hosts), "localhost", "127.0.0.1"])
    write_secret(folder / CONSOLE, identity.certificate + identity.private_key)


def _checked_host(host: str) -> str:
    return parse_endpoint(f"[{host}]:1" if host.count(":") > 1 else f"{host}:1")[0].strip("[]")


def password_path(folder: Path, device: str) -> Path:
    """The file in a folder of keys that holds an MQTT device's password."""
    return folder / f"{device}.password"


def _device_logins(folder: Path, scenario: Scenario | None) -> list[Key]:
    """The logins of all devices that have a password in the folder. The scenario's MQTT devices get one first."""
    for device in mosquitto.mqtt_devices(scenario) if scenario else ():
        if not (path := password_path(folder, device.name)).exists():
            write_secret(path, secrets.token_urlsafe(24) + "\n")
    return [
        Key(
            version=1,
            name=path.stem,
            username=path.stem + mosquitto.DEVICE_SUFFIX,
            password=path.read_text("utf-8").strip(),
        )
        for path in sorted(folder.glob(password_path(folder, "*").name))
    ]


def renew_authority(folder: Path) -> None:
    """Replaces the certificate authority, which revokes the broker's certificate. `make_keys` issues a new one."""
    authority = issue("gridloop")
    (folder / "broker/certificate.pem").unlink(missing_ok=True)
    write_secret(folder / "authority.pem", authority.private_key)
    write_secret(folder / "ca.pem", authority.certificate)
    for key in filter(None, map(read_key, folder.glob("*.key"))):
        _write_key(folder, msgspec.structs.replace(key, ca=authority.certificate))


def write_secret(path: Path, text: str) -> None:
    """Writes a file atomically. Only its owner can read it, also while it is being written."""
    partial = path.with_name(f".{path.name}.new")
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
        file.write(text)
    partial.replace(path)


def _new_key(name: str, authority: Identity, peers: dict[str, str]) -> Key:
    secret, password = zmq.curve_keypair()[1].decode(), secrets.token_urlsafe(24)
    return Key(
        version=1, name=name, secret=secret, peers=peers, ca=authority.certificate, username=name, password=password
    )


def _public(key: Key) -> str:
    return zmq.curve_public(key.secret.encode()).decode()


def _write_key(folder: Path, key: Key) -> None:
    write_secret(folder / f"{key.name}.key", msgspec.json.format(msgspec.json.encode(key)).decode() + "\n")
