"""An inventory with what `up` has learnt of it, which is kept with the keys in a private folder beside the file."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from agents.runtime.transports.credentials import RUN, bracketed, is_loopback
from cosim.core.errors import InputError
from cosim.deploy.inventory import LOCAL, Host, Inventory, load_inventory
from cosim.deploy.platforms import Platform
from cosim.keys.keyring import CLUSTER, write_secret

LOOPBACK = "127.0.0.1"


class HostState(msgspec.Struct):
    settings: dict[str, object]
    """Enough of its entry to find it again."""
    address: str
    """Its own end of the SSH connection."""
    desk: str
    """The other end: the deploying machine, as this host sees it."""
    roles: list[str] = []
    """Those that have answered."""
    platform: Platform | None = None

    @property
    def host(self) -> Host:
        return Host.model_validate(self.settings)


class LabState(msgspec.Struct):
    hosts: dict[str, HostState] = {}
    ports: dict[str, int] = {}
    holders: dict[str, list[str]] = {}
    """The hosts that have been given the `cluster`'s key, and the `broker`'s."""


class Lab:
    def __init__(self, inventory: Inventory | str | Path) -> None:
        """Raises InputError."""
        self.inventory = inventory if isinstance(inventory, Inventory) else load_inventory(inventory)
        self.path = self.inventory.path
        self.folder = self.path.resolve().parent / ".gridloop" / self.path.stem
        self.keys, self._file = self.folder / "keys", self.folder / "lab.json"
        self.run_key, self.cluster_key = self.keys / f"{RUN}.key", self.keys / CLUSTER
        try:
            self.memory = msgspec.json.decode(self._file.read_bytes(), type=LabState)
        except FileNotFoundError:
            self.memory = LabState()
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"{self._file}: cannot be read ({error}); delete it, and run: {self.up}") from error

    @property
    def up(self) -> str:
        """The command that is the remedy for most things."""
        return f"gridloop deploy up {self.path}"

    def save(self) -> None:
        write_secret(self._file, msgspec.json.format(msgspec.json.encode(self.memory)).decode() + "\n")

    def lock(self, name: str) -> FileLock:
        try:
            for folder in (self.folder.parent, self.folder):
                folder.mkdir(0o700, exist_ok=True)
            if not (ignore := self.folder / ".gitignore").exists():
                write_secret(ignore, "*\n")
        except OSError as error:
            raise InputError(f"{self.folder}: {error.strerror}; keep the inventory in a folder of yours") from error
        return FileLock(self.folder / f"{name}.lock", mode=0o600)

    @contextmanager
    def alone(self, name: str, wait_s: float, otherwise: str) -> Iterator[None]:
        try:
            held = self.lock(name).acquire(wait_s)
        except Timeout:
            raise InputError(f"{self.path}: {otherwise}") from None
        with held:
            yield

    def changing(self) -> AbstractContextManager[None]:
        return self.alone("deploy", 0, "another `up` or `down` is at work on this lab; wait for its end")

    def port(self, of: str) -> int:
        """The one that the last `up` gave out."""
        return self.memory.ports.get(of) or getattr(self.inventory.ports, of)

    def deployed(self, role: str) -> list[Host]:
        known = self.memory.hosts
        return [host for host in self.inventory.having(role) if host.name in known and role in known[host.name].roles]

    def desk(self, seen_from: Host) -> str:
        """This machine's address."""
        if seen_from.ssh == LOCAL:
            return LOOPBACK
        return self.inventory.address or self.memory.hosts[seen_from.name].desk

    def address(self, role: str, seen_from: Host | None = None) -> str | None:
        """That of the broker or the scheduler, if it was ever reached. With no `seen_from`, for this machine."""
        host = next(iter(self.inventory.having(role)), None)
        if host is None or (known := self.memory.hosts.get(host.name)) is None:
            return None
        if host == seen_from or (host.ssh == LOCAL and seen_from is None):
            return LOOPBACK
        if host.address is None and seen_from is not None and is_loopback(known.address):
            return self.desk(seen_from)
        return host.address or known.address

    def url(self, role: str, seen_from: Host | None = None) -> str | None:
        scheme, address = {"broker": "mqtts", "scheduler": "tls"}[role], self.address(role, seen_from)
        return address and f"{scheme}://{bracketed(address)}:{self.port(role)}"

    @property
    def listen(self) -> str:
        """Where a run listens for the agents."""
        desks = [self.desk(host) for host in self.inventory.having("agent") if host.name in self.memory.hosts]
        if all(desk == LOOPBACK for desk in desks):
            return LOOPBACK
        return "[::]" if any(":" in desk for desk in desks) else "0.0.0.0"
