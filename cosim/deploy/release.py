"""The software that one host installs, named by content hashes so that an unchanged install is not repeated."""

import base64
import tempfile
from collections.abc import Sequence
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from cosim.deploy.inventory import Host, Inventory
from cosim.deploy.platforms import Platform
from cosim.deploy.session import HostError, Session
from cosim.deploy.wheel_builder import content_hash, own_files, pack_own
from cosim.deploy.wheelhouse import Wheelhouse, read_wheel
from cosim.scenario.paths import files_of

SEND_S, INSTALL_S = 3600, 5400
_ONLY_FOR_DEPLOYING = ("pip",)


class Release:
    """The wheels and controller files of one host. `libraries` and `name` are hashes of its two installs."""

    def __init__(self, inventory: Inventory, host: Host, platform: Platform, interpreter: str = "") -> None:
        self._wheelhouse, self._platform = Wheelhouse(), platform
        computes = host.in_cluster or "agent" in host.roles
        packages = list(dict.fromkeys([*inventory.packages * computes, *host.packages]))
        self._own = [
            self._wheelhouse.own_package(Path(each), platform) for each in packages if Path(each).is_absolute()
        ]
        given = {Requirement(read_wheel(wheel).name).name.lower() for wheel in self._own}
        wanted = [*_requirements(host), *(each for each in packages if not Path(each).is_absolute())]
        wanted += [each for wheel in self._own for each in read_wheel(wheel).requires or ()]
        self._libraries = self._wheelhouse.libraries(
            [w for w in wanted if Requirement(w).name.lower() not in given], platform
        )
        self.libraries = content_hash(interpreter, platform.machine, *(library.pin for library in self._libraries))

        classes = inventory.controllers if "agent" in host.roles else []
        self._files, self._roles = _controller_files(classes), ",".join(sorted(set(host.roles)))
        own = {wheel.name: wheel.read_bytes() for wheel in self._own}
        names = [Path(each).name for each in classes]
        self.name = content_hash(self.libraries, own_files(), own, self._files, self._roles, *names)
        self.controllers = [f"releases/{self.name}/controllers/{each}" if ".py:" in each else each for each in names]
        """The controller classes, with file paths relative to the host's folder."""

    def wheels(self) -> list[Path]:
        """The libraries' wheels, which are built or downloaded if the cache lacks them."""
        return [self._wheelhouse.wheel(library, self._platform) for library in self._libraries]

    def install_libraries(self, session: Session) -> None:
        """Uploads the libraries' wheels, and installs them on the host."""
        wheels = self.wheels()
        session.ask("install_libraries", INSTALL_S, name=self.libraries, **self._send(session, wheels))

    def install(self, session: Session) -> None:
        """Uploads gridloop and the user's code, installs them on the host, and runs the smoke test."""
        with tempfile.TemporaryDirectory() as folder:
            sent = self._send(session, [pack_own(Path(folder)), *self._own])
        texts = {name: base64.b64encode(content).decode() for name, content in self._files.items()}
        smoke_test_arguments = [self._roles, *self.controllers]
        session.ask(
            "install_release",
            INSTALL_S,
            name=self.name,
            libraries=self.libraries,
            files=texts,
            smoke_test_arguments=smoke_test_arguments,
            **sent,
        )

    def _send(self, session: Session, wheels: Sequence[Path]) -> dict[str, Any]:
        pip = self._wheelhouse.wheel(self._wheelhouse.libraries(["pip"], self._platform)[0], self._platform)
        upload = list(dict.fromkeys([pip, *wheels]))
        session.ask("receive", SEND_S, upload, sizes={path.name: path.stat().st_size for path in upload})
        return {"pip": pip.name, "wheels": [wheel.name for wheel in wheels]}


def _requirements(host: Host) -> list[str]:
    if host.in_cluster:
        listed = distribution("gridloop").requires or []
    else:
        listed = (files("cosim.kit") / "node-requirements.txt").read_text("utf-8").splitlines()
    wanted = [line for line in listed if line.strip() and not line.startswith("#")]
    return ["supervisor", *(line for line in wanted if Requirement(line).name not in _ONLY_FOR_DEPLOYING)]


def _controller_files(classes: Sequence[str]) -> dict[str, bytes]:
    """The content of each controller's file and of the local files that it imports, by path on the host."""
    found: dict[str, bytes] = {}
    for reference in classes:
        for path in map(Path, files_of(reference)):
            name, content = f"controllers/{path.relative_to(Path(reference).parent).as_posix()}", path.read_bytes()
            if found.setdefault(name, content) != content:
                raise HostError(f"two of the controllers import different files called {path.name}; rename one")
    return found
