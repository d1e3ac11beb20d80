"""A lab: its inventory, and the state and the keys that `up` stores in a private folder beside that file."""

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
    """What the last `up` has found out about one host."""

    settings: dict[str, object]
    """Enough of the host's entry in the inventory to reach it again."""
    address: str
    """The host's end of the SSH connection."""
    deployer_address: str = msgspec.field(name="desk")
    """The other end: the deploying machine, as this host sees it."""
    roles: list[str] = []
    """The roles whose services answered after the last `up`."""
    platform: Platform | None = None

    @property
    def host(self) -> Host:
        return Host.model_validate(self.settings)


class LabState(msgspec.Struct):
    """The content of `lab.json`: the hosts that were reached, and the ports in use by role."""

    hosts: dict[str, HostState] = {}
    ports: dict[str, int] = {}
    holders: dict[str, list[str]] = {}
    """The hosts that have been given the `cluster`'s key, and the `broker`'s."""


class Lab:
    """An inventory, with the stored state and the keys of its deployment."""

    def __init__(self, inventory: Inventory | str | Path) -> None:
        """Reads the inventory and the stored state. Raises InputError if either is invalid."""
        self.inventory = inventory if isinstance(inventory, Inventory) else load_inventory(inventory)
        self.path = self.inventory.path
        self.folder = self.path.resolve().parent / ".gridloop" / self.path.stem
        self.keys, self._file = self.folder / "keys", self.folder / "lab.json"
        self.run_key, self.cluster_key = self.keys / f"{RUN}.key", self.keys / CLUSTER
        try:
            self.state = msgspec.json.decode(self._file.read_bytes(), type=LabState)
        except FileNotFoundError:
            self.state = LabState()
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"{self._file}: cannot be read ({error}); delete it, and run: {self.up}") from error

    @property
    def up(self) -> str:
        """The `gridloop deploy up` command for this lab, for use in messages."""
        return f"gridloop deploy up {self.path}"

    def save(self) -> None:
        """Writes `state` to `lab.json`."""
        write_secret(self._file, msgspec.json.format(msgspec.json.encode(self.state)).decode() + "\n")

    def lock(self, name: str) -> FileLock:
        """The file lock of that name in the lab's private folder, which is made if need be. It is not yet held."""
        try:
            for folder in (self.folder.parent, self.folder):
                folder.mkdir(0o700, exist_ok=True)
            if not (ignore := self.folder / ".gitignore").exists():
                write_secret(ignore, "*\n")
        except OSError as error:
            raise InputError(f"{self.folder}: {error.strerror}; keep the inventory in a folder of yours") from error
        return FileLock(self.folder / f"{name}.lock", mode=0o600)

    @contextmanager
    def exclusively(self, name: str, wait_s: float, otherwise: str) -> Iterator[None]:
        """Holds the lock of that name. Raises InputError with the text `otherwise` if it is not free in `wait_s`."""
        try:
            held = self.lock(name).acquire(wait_s)
        except Timeout:
            raise InputError(f"{self.path}: {otherwise}") from None
        with held:
            yield

    def changing(self) -> AbstractContextManager[None]:
        """Holds the lock that allows only one `up` or `down` at a time on this lab."""
        return self.exclusively("deploy", 0, "another `up` or `down` is running on this lab; wait until it ends")

    def port(self, of: str) -> int:
        """The TCP port of "run", "broker" or "scheduler": the one that the last `up` used, else the inventory's."""
        return self.state.ports.get(of) or getattr(self.inventory.ports, of)

    def deployed(self, role: str) -> list[Host]:
        """The hosts on which this role has come up."""
        known = self.state.hosts
        return [host for host in self.inventory.having(role) if host.name in known and role in known[host.name].roles]

    def deployer_address(self, seen_from: Host) -> str:
        """The address at which that host reaches this machine."""
        if seen_from.ssh == LOCAL:
            return LOOPBACK
        return self.inventory.address or self.state.hosts[seen_from.name].deployer_address

    def address(self, role: str, seen_from: Host | None = None) -> str | None:
        """The address of the broker's or the scheduler's host, as `seen_from` or else this machine reaches it.

        None if that host was never reached.
        """
        host = next(iter(self.inventory.having(role)), None)
        if host is None or (known := self.state.hosts.get(host.name)) is None:
            return None
        if host == seen_from or (host.ssh == LOCAL and seen_from is None):
            return LOOPBACK
        if host.address is None and seen_from is not None and is_loopback(known.address):
            return self.deployer_address(seen_from)
        return host.address or known.address

    def url(self, role: str, seen_from: Host | None = None) -> str | None:
        """The URL of the broker or the scheduler; see `address`."""
        scheme, address = {"broker": "mqtts", "scheduler": "tls"}[role], self.address(role, seen_from)
        return address and f"{scheme}://{bracketed(address)}:{self.port(role)}"

    @property
    def listen(self) -> str:
        """The address on which a run listens for the agents."""
        addresses = [
            self.deployer_address(host) for host in self.inventory.having("agent") if host.name in self.state.hosts
        ]
        if all(deployer_address == LOOPBACK for deployer_address in addresses):
            return LOOPBACK
        return "[::]" if any(":" in deployer_address for deployer_address in addresses) else "0.0.0.0"
