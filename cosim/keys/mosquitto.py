"""The files with which mosquitto admits a set of keys, and lets each node and device use only its own topics."""

import base64
import hashlib
from collections.abc import Iterable

from agents.runtime.transports.credentials import RUN, Key
from cosim.scenario.model import Scenario
from hil.drivers.mqtt import MqttSettings

ITERATIONS = 1000
"""The passwords are random and long, so more would only slow a login."""
DEVICE_SUFFIX = "@device"
"""Ends a device's user name. No node can have such a name, so a device's login cannot act as a node."""


def _node_rules(prefix: str) -> list[str]:
    """The ACL rules for nodes. They hold for every user, with %u as its name."""
    rules = ("read {}/node/%u/+", "write {}/idle/%u/+", "write {}/run/+/%u/+", "read {}/live/#")
    return [f"pattern {rule.format(prefix)}" for rule in rules]


TOPICS = "\n".join([*_node_rules("gridloop"), "", f"user {RUN}", "topic readwrite #", ""])
"""The run may use any topic, as scenarios choose those of their devices."""


def mqtt_devices(scenario: Scenario) -> list[MqttSettings]:
    """The entries of the scenario's `hardware` that use MQTT."""
    return [device for device in scenario.hardware if isinstance(device, MqttSettings)]


def with_topics_of(scenario: Scenario, acl: str) -> str:
    """An ACL file's text, followed by each group of rules that the scenario needs and that it lacks."""
    brokers = (scenario.controller.broker, scenario.live.broker if scenario.live else None)
    groups = []
    for prefix in sorted({broker.prefix for broker in brokers if broker is not None}):
        groups += [_node_rules(prefix), [f"user {RUN}", f"topic readwrite {prefix}/#"]]
    for device in mqtt_devices(scenario):
        access = {point.topic: "read" if point.send else "write" for point in device.points}
        access |= {device.status_topic: "write"} if device.status_topic else {}
        groups.append([f"user {RUN}", *(f"topic readwrite {topic}" for topic in access)])
        groups.append([f"user {device.name}{DEVICE_SUFFIX}", *(f"topic {how} {name}" for name, how in access.items())])
    for rules in ("\n".join(group) + "\n" for group in groups):
        if rules not in acl:
            acl += f"\n{rules}"
    return acl


def configuration(port: int = 8883) -> str:
    """The text of `mosquitto.conf`. Its paths are relative, so that the folder can be copied to the broker."""
    return f"""\
# Start it from this folder: mosquitto -c mosquitto.conf
listener {port}
certfile certificate.pem
keyfile private.pem
allow_anonymous false
password_file passwords
acl_file topics
# Without this, each round trip takes some 90 ms.
set_tcp_nodelay true
"""


def passwords(keys: Iterable[Key]) -> str:
    """The text of mosquitto's password file (PBKDF2 with SHA-512). The same keys give the same text."""
    lines = []
    for key in keys:
        salt = hashlib.sha256((key.secret or key.username).encode()).digest()[:12]
        hashed = hashlib.pbkdf2_hmac("sha512", key.password.encode(), salt, ITERATIONS)
        lines.append(
            f"{key.username}:$7${ITERATIONS}${base64.b64encode(salt).decode()}${base64.b64encode(hashed).decode()}\n"
        )
    return "".join(lines)
