"""Opens the transport that a scenario asks for, and starts the nodes that are the run's own."""

import secrets
import socket

import msgspec
import zmq

from agents.interface.registry import BUILT_IN
from agents.runtime.processes import ChildProcess
from agents.runtime.protocol.node_pool import OWN_PREFIX, NodePool
from agents.runtime.transports import Transport
from agents.runtime.transports.credentials import (
    KEY_VARIABLE,
    PASSWORD_VARIABLE,
    RUN,
    Broker,
    Key,
    parse_endpoint,
    read_key,
)
from agents.runtime.transports.inproc import InProcessTransport
from agents.runtime.transports.mqtt import RunLink
from agents.runtime.transports.remote import RemoteTransport
from agents.runtime.transports.zeromq import Router
from cosim.scenario.controller import ANY, OWN, ControllerSettings
from cosim.simulation.build import ResolvedScenario


def open_transport(resolved: ResolvedScenario) -> Transport:
    """The transport to the scenario's agents: in process, over ZeroMQ or over MQTT."""
    settings = resolved.scenario.controller
    if settings.transport == "inproc":
        return InProcessTransport(settings.agents or 1, settings.kind)
    # Nobody else can guess these names, which only the nodes' environment holds.
    own_nodes = {k: OWN_PREFIX + secrets.token_hex(16) for k, place in enumerate(settings.placement) if place == OWN}
    wanted = [own_nodes.get(number, None if place == ANY else place) for number, place in enumerate(settings.placement)]
    pool = NodePool(secrets.token_hex(6), wanted, settings.timeout, settings.wait)
    return (_over_zeromq if settings.transport == "zmq" else _over_mqtt)(settings, pool, own_nodes)


def _over_zeromq(settings: ControllerSettings, pool: NodePool, own_nodes: dict[int, str]) -> RemoteTransport:
    host, port = parse_endpoint(settings.listen) if settings.listen else ("127.0.0.1", None)
    key = read_key(settings.key)
    if key is None and all(place == OWN for place in settings.placement):
        # No outside node has to connect, so the key is made for this run and is stored nowhere.
        key = Key(version=1, name=RUN, secret=zmq.curve_keypair()[1].decode())
    if key is None:
        keys, link = {number: Key(version=1, name=name) for number, name in own_nodes.items()}, Router(host, port)
    else:
        run, pairs = {RUN: zmq.curve_public(key.secret.encode()).decode()}, {k: zmq.curve_keypair() for k in own_nodes}
        keys = {
            k: Key(version=1, name=own_nodes[k], secret=secret.decode(), peers=run) for k, (_, secret) in pairs.items()
        }
        link = Router(host, port, key.secret, key.peers | {own_nodes[k]: pair[0].decode() for k, pair in pairs.items()})
    return RemoteTransport(pool, link, {k: _start_node(settings, each, link.address) for k, each in keys.items()})


def _over_mqtt(settings: ControllerSettings, pool: NodePool, own_nodes: dict[int, str]) -> RemoteTransport:
    if settings.broker is None:
        broker = Broker("127.0.0.1", free_port(), username=RUN, password=secrets.token_urlsafe(24))
        embedded = ChildProcess.python(
            "agents.runtime.transports.broker", str(broker.port), environment={PASSWORD_VARIABLE: broker.password}
        )
    else:
        broker, embedded = settings.broker.open(read_key(settings.key)), None
    options = ["--prefix", broker.prefix, *(["--plain"] if settings.broker and settings.broker.plain else [])]
    login = {"ca": broker.ca, "username": broker.username, "password": broker.password}
    keys = {number: Key(version=1, name=name, **login) for number, name in own_nodes.items()}  # type: ignore[arg-type]
    nodes = {number: _start_node(settings, key, str(broker), *options) for number, key in keys.items()}
    return RemoteTransport(pool, RunLink(broker, pool.run), nodes, embedded)


def _start_node(settings: ControllerSettings, key: Key, address: str, *options: str) -> ChildProcess:
    served = [] if settings.kind in BUILT_IN else ["--controller", settings.kind]
    arguments = ["node", *served, *options, "--child", "--connect", address]
    return ChildProcess.python("cosim", *arguments, environment={KEY_VARIABLE: msgspec.json.encode(key).decode()})


def free_port() -> int:
    """A TCP port on loopback that is free at this moment."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
