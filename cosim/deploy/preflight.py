"""Checks from the remote helper's `survey` whether a host can take its roles."""

from collections.abc import Iterator, Mapping
from typing import Any

from cosim.deploy.inventory import Host

MACHINES = ("x86_64", "aarch64")
LIGHT_BYTES, FULL_BYTES, RELEASE_BYTES = 400e6, 3500e6, 50e6
"""The disk space that each kind of install needs, including its wheels while they are installed."""
CLOCK_NOTE_S, CLOCK_LIMIT_S = 2.0, 5 * 365 * 86400.0


def faults(host: Host, facts: Mapping[str, Any], ports: Mapping[int, str], offset_s: float) -> Iterator[str]:
    """Why the host cannot take its roles, if so. `ports` are those that it must have free, with their roles."""
    if facts["machine"] not in MACHINES or facts["bits"] != 64:
        has = f"{facts['bits']}-bit Python on {facts['machine']}"
        yield f"it has {has}, for which there is no ONNX Runtime; install a 64-bit system"
    elif not facts["glibc"]:
        yield "it has no glibc, which the wheels need; use a system such as Debian or Raspberry Pi OS"
    if "broker" in host.roles and not facts["mosquitto"]:
        yield "it has no mosquitto; install it there, as with `sudo apt install mosquitto`"
    for port in facts["busy"]:
        yield f"its port {port} is in use; stop what has it, or change `ports.{ports[port]}`"
    if abs(offset_s) > CLOCK_LIMIT_S:
        yield f"its clock is {abs(offset_s) / 86400 / 365:.0f} years off, which certificates do not allow; set it"


def lack_of_space(host: Host, facts: Mapping[str, Any], has_libraries: bool) -> str | None:
    """A message if the host has too little free disk space for the install, else None."""
    needed = RELEASE_BYTES if has_libraries else FULL_BYTES if host.in_cluster else LIGHT_BYTES
    if (free := facts["free_bytes"]) >= needed:
        return None
    return f"it has {free / 1e6:.0f} MB free, and needs {needed / 1e6:.0f}; free some, or choose another `dir`"


def notes(host: Host, facts: Mapping[str, Any], offset_s: float) -> Iterator[str]:
    """Warnings that do not stop the deployment. `offset_s` is positive if the host's clock is ahead."""
    if abs(offset_s) > CLOCK_NOTE_S:
        yield f"its clock is {offset_s:+,.0f} s off, which shifts the times in its logs but changes no result"
    if facts["has_systemd"] and facts["keeper"] == "supervisor" and host.services == "auto":
        yield "without sudo or systemd's lingering, the services do not start at boot; see `loginctl enable-linger`"
