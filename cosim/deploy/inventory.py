"""The inventory file, as typed models."""

import ipaddress
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationError, ValidationInfo

from agents.config.base import AnyCase, Settings, resolve_class, resolve_path
from agents.runtime.transports.credentials import check_bare, check_no_password
from cosim.core.errors import InputError, Problem
from cosim.core.values import as_list
from cosim.keys.keyring import check_node_name
from cosim.scenario.document import read_document

VERSION = 1
MAX_HOSTS = 256
LOCAL = "local"
SSH = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[\da-fA-F:.]+)\])(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)


def _version(version: int) -> int:
    if version != VERSION:
        raise ValueError(f"this release reads version {VERSION}; write that, or upgrade gridloop")
    return version


def _ssh(target: str) -> str:
    check_no_password(target if "://" in target else f"ssh://{target}")
    match = SSH.fullmatch(target := target.strip())
    if match is None or not 0 < int(match["port"] or 22) < 65536:
        raise ValueError(
            f"{target!r:.60} is not an SSH destination; write it like pi@pi-1.lab, pi@pi-1.lab:2222 or {LOCAL},"
            " and put options in your SSH configuration"
        )
    return LOCAL if target.lower() == LOCAL else target


def _address(address: str) -> str:
    check_bare(address)
    try:
        if "%" not in address:
            return str(ipaddress.ip_address(address.strip("[] ")))
    except ValueError:
        if re.fullmatch(r"\w[\w.-]{0,252}", address.strip(), re.ASCII):
            return address.strip().lower()
    raise ValueError(f"{address!r:.60} is not a host's name or address; write it like hub.lab, with no port")


def _folder(path: str) -> str:
    # Python makes no environment under a colon, and a unit file has no way to write the others.
    if not path.isprintable() or ":" in path or "\\" in path:
        raise ValueError(f"{path!r:.60} has a colon, a backslash or a control character; choose a folder without")
    if re.match(r"~[^/]", path := path.strip().rstrip("/ ")) or path in ("", "~", ".") or ".." in path.split("/"):
        raise ValueError("must be a folder of its own, with no `..`; write it like ~/gridloop or /opt/gridloop")
    return path


def _program(path: str) -> str:
    if not path.isprintable() or "\\" in path or not re.fullmatch(r"/.+|\w[\w.-]*", path):
        raise ValueError(f"{path!r:.60} is not a program; write a name such as python3.12, or a whole path")
    return path


def _user(name: str) -> str:
    if name == "root" or not re.fullmatch(r"[a-z_][a-z0-9_-]{0,31}", name):
        raise ValueError(f"{name!r:.60} is not the name of an unprivileged user; write one such as gridloop")
    return name


def _file(path: str, info: ValidationInfo) -> str:
    if not path.isprintable() or not Path(resolved := resolve_path(path, info)).is_file():
        raise ValueError(f"there is no file {path!r:.200}; paths are relative to the inventory")
    return resolved


def _package(package: str, info: ValidationInfo) -> str:
    """A checked entry of `packages`: a requirement unchanged, or the absolute path of a project or a wheel."""
    if check_no_password(package).isprintable() and "://" not in package:
        path = Path(resolve_path(package, info))
        if (path.suffix == ".whl" and path.is_file()) or any(map(Path.is_file, _projects(path))):
            return str(path)
    try:
        if not package.endswith((".whl", ".py")) and Requirement(package).url is None:
            return package
    except InvalidRequirement:
        pass
    raise ValueError(
        f"{package!r:.60} is no wheel, no folder with a pyproject.toml, and no requirement such as scipy;"
        " paths are relative to the inventory"
    )


def _projects(folder: Path) -> list[Path]:
    return [folder / "pyproject.toml", folder / "setup.py"]


def _controller(reference: str, info: ValidationInfo) -> str:
    where, _, name = reference.rpartition(":")
    if name.isidentifier() and where.endswith(".py"):
        _file(where, info)
    elif not all(part.isidentifier() for part in (*where.split("."), name)):
        raise ValueError(f"{reference!r:.60} is not a class; write file.py:Class or module:Class")
    return resolve_class(reference, info)


def _roles(value: Any) -> Any:
    return re.split(r"[,\s]+", value.strip()) if isinstance(value, str) else value


Address = Annotated[str, AfterValidator(_address)]
Port = Annotated[int, Field(ge=1024, le=65535)]
Packages = Annotated[list[Annotated[str, AfterValidator(_package)]], BeforeValidator(as_list)]
Role = Annotated[Literal["agent", "broker", "scheduler", "worker"], AnyCase]


class Host(Settings):
    """One entry of `hosts`: a machine, how to reach it, and its roles."""

    name: Annotated[str, AfterValidator(check_node_name)]
    ssh: Annotated[str, AfterValidator(_ssh)]
    roles: Annotated[list[Role], BeforeValidator(_roles), Field(min_length=1)]
    dir: Annotated[str, AfterValidator(_folder)] | None = None
    address: Address | None = None
    python: Annotated[str, AfterValidator(_program)] | None = None
    user: Annotated[str, AfterValidator(_user)] | None = None
    services: Annotated[Literal["auto", "supervisor"], AnyCase] = "auto"
    threads: int | None = Field(None, ge=1, le=1024)
    packages: Packages = Field(default_factory=list)

    @property
    def folder(self) -> str:
        """The folder on the host that holds its installs, services and logs."""
        return self.dir or f"~/.gridloop/{self.name}"

    @property
    def in_cluster(self) -> bool:
        """Whether the host is part of the Dask cluster, and so needs the full install."""
        return "scheduler" in self.roles or "worker" in self.roles


class PortSettings(Settings):
    """The TCP ports. `run` is on the deploying machine, where a run listens for its agents over ZeroMQ."""

    run: Port = 5555
    broker: Port = 8883
    scheduler: Port = 8786


class Inventory(Settings):
    """A lab's YAML file: its hosts, its ports, and the user's code to install."""

    version: Annotated[int, AfterValidator(_version)] = VERSION
    hosts: list[Host] = Field(min_length=1, max_length=MAX_HOSTS)
    address: Address | None = None
    """This machine, as the hosts reach it."""
    ports: PortSettings = PortSettings()
    ssh_config: Annotated[str, AfterValidator(_file)] | None = None
    packages: Packages = Field(default_factory=list)
    controllers: Annotated[list[Annotated[str, AfterValidator(_controller)]], BeforeValidator(as_list)] = Field(
        default_factory=list
    )

    _path: Path = PrivateAttr(default_factory=Path)

    @property
    def path(self) -> Path:
        return self._path

    def having(self, role: str) -> list[Host]:
        """The hosts that have this role."""
        return [host for host in self.hosts if role in host.roles]


def load_inventory(path: str | Path) -> Inventory:
    """Reads and checks an inventory file. Raises InputError with every problem."""
    document = read_document(path := Path(path), str(path))
    if not isinstance(data := document.data, dict) or ("hosts" not in data and {"grid", "scenario"} & set(data)):
        raise InputError(f"{path}:1  an inventory lists `hosts`; to see one, run: gridloop deploy example")
    try:
        inventory = Inventory.model_validate(data, context={"folder": path.parent})
        hosts = dict(enumerate(inventory.hosts))
        document.problems += _check_lab(inventory)
    except ValidationError as error:
        # This brings in pandapower, which would double the time of a command that needs no grid.
        from cosim.scenario.loading import explain

        document.problems += [Problem(each["loc"], explain(each)) for each in error.errors()]
        faulty = {problem.key[:2] for problem in document.problems}
        hosts = {
            number: Host.model_validate(host, context={"folder": path.parent})
            for number, host in enumerate([] if ("hosts",) in faulty else data["hosts"])
            if ("hosts", number) not in faulty
        }
    if problems := [document.locate(problem) for problem in (*document.problems, *_check_hosts(hosts))]:
        raise InputError(sorted(problems, key=lambda problem: (len(problem.place), problem.place)))
    inventory._path = path
    return inventory


def _check_hosts(hosts: dict[int, Host]) -> Iterator[Problem]:
    seen: dict[Any, Host] = {}
    for number, host in hosts.items():
        if seen.setdefault(("name", host.name.lower()), host) is not host:
            yield Problem(("hosts", number, "name"), f"an earlier host is called {host.name}; give each its own name")
        elif (first := seen.setdefault(("place", host.ssh, host.folder), host)) is not host:
            yield Problem(("hosts", number, "dir"), f"{first.name} has this folder on that machine; choose another")
        for role in ("broker", "scheduler"):
            if role in host.roles and (first := seen.setdefault(role, host)) is not host:
                yield Problem(("hosts", number, "roles"), f"{first.name} is the {role} already; a lab has one")


def _check_lab(inventory: Inventory) -> Iterator[Problem]:
    if inventory.having("worker") and not inventory.having("scheduler"):
        yield Problem(("hosts",), "workers need a scheduler; add that role to one host")
    if len(set(inventory.ports.model_dump().values())) < len(PortSettings.model_fields):
        yield Problem(("ports",), "two are the same; give each its own")
    files = {reference.rpartition(":")[0] for reference in inventory.controllers}
    if len({Path(file).name for file in files}) < len(files):
        yield Problem(("controllers",), "two files have one name, by which a run asks for them; rename one")
