"""The services of a host's roles: each one's command, and the only secrets that it gets."""

import json
import os
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from agents.runtime.processes import ONE_THREAD
from agents.runtime.transports.credentials import bracketed
from cosim.deploy.inventory import Host
from cosim.deploy.lab import Lab
from cosim.deploy.release import Release
from cosim.deploy.wheel_builder import content_hash
from cosim.keys import mosquitto
from cosim.keys.keyring import CLUSTER

ZMQ, MQTT, BROKER, SCHEDULER, WORKER = "agent-zmq", "agent-mqtt", "broker", "scheduler", "worker"
HUBS = {MQTT: BROKER, WORKER: SCHEDULER}
"""By service, the service that it connects to."""
KERNELS = "OPENBLAS_CORETYPE"
"""The environment variable that chooses OpenBLAS's kernels, which differ in their rounding.

Hosts of this machine's architecture get its value."""


@dataclass(frozen=True)
class Service:
    """One program that a host keeps running, with the text of its files by name."""

    name: str
    folder: str
    """Its name has a hash of its content, so it changes whenever the service must restart."""
    files: dict[str, str]


def templates() -> dict[str, str]:
    """The text of the templates for a systemd unit and for supervisor, by file name."""
    return {name: _template(name) for name in ("gridloop.service", "supervisord.conf")}


def _template(name: str) -> str:
    return (files("cosim.kit") / name).read_text("utf-8")


def service_names(lab: Lab, host: Host) -> list[str]:
    """The names of the services that the host's roles need."""
    agents = [ZMQ, *[MQTT] * bool(lab.inventory.having(BROKER))] * ("agent" in host.roles)
    return [role for role in (BROKER, SCHEDULER, WORKER) if role in host.roles] + agents


def environment(here: Mapping[str, str], machine: str) -> dict[str, str]:
    """The environment variables of a service on a host of the architecture `machine`, given this machine's."""
    return ONE_THREAD | ({KERNELS: here[KERNELS]} if KERNELS in here and machine == platform.machine() else {})


def plan_services(
    lab: Lab, host: Host, keys: Path, release: Release, mosquitto_path: str, machine: str
) -> list[Service]:
    """A host's services, without those whose broker or scheduler was never reached."""
    python, services = [f"{{root}}/releases/{release.name}/bin/python", "-P", "-m"], []
    for name in service_names(lab, host):
        hub = lab.url(HUBS[name], host) if name in HUBS else None
        if name in HUBS and hub is None:
            continue
        if name == BROKER:
            command = [mosquitto_path, "-c", "mosquitto.conf"]
            own = {each: (keys / BROKER / each).read_text() for each in ("certificate.pem", "private.pem", "passwords")}
            own |= {"topics": mosquitto.TOPICS, "mosquitto.conf": mosquitto.configuration(lab.port(BROKER))}
        elif name in (SCHEDULER, WORKER):
            everywhere = "[::]" if ":" in (lab.address(SCHEDULER) or "") else "0.0.0.0"
            address = hub or f"tls://{everywhere}:{lab.port(SCHEDULER)}"
            command = [*python, "cosim.deploy.cluster", name, address, "--tls", CLUSTER, "--name", host.name]
            command += ["--folder", "{root}/work", "--threads", str(host.threads or 0)] * (name == WORKER)
            own = {CLUSTER: (keys / CLUSTER).read_text()}
        else:
            address = hub or f"tcp://{bracketed(lab.deployer_address(host))}:{lab.port('run')}"
            command = [*python, "cosim", "node", "--connect", address, "--key", "node.key"]
            for kind in release.controllers:
                command += ["--controller", f"{{root}}/{kind}" if ".py:" in kind else kind]
            own = {"node.key": (keys / f"{host.name}.key").read_text()}
        described = {"name": name, "command": command, "environment": environment(os.environ, machine)}
        own |= {"service.json": json.dumps(described), "launch.py": _template("launch.py")}
        services.append(Service(name, f"{name}-{content_hash(release.name, own, templates())}", own))
    return services
