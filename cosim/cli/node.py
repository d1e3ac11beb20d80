"""`gridloop node`: serves as one agent, over ZeroMQ or MQTT."""

from __future__ import annotations

import platform
import re
import secrets
import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from cosim.cli.command import FAILED, Commands, add_command, at_least
from cosim.core.errors import InputError

if TYPE_CHECKING:
    from agents.runtime.transports.credentials import Key
    from agents.runtime.transports.link import Link


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "node", "be one agent of one run after another, on any machine", main, ["agents.runtime.node"]
    )
    parser.add_argument(
        "--connect", required=True, metavar="ADDRESS", help="a run's tcp://HOST:PORT, or a broker's mqtts://HOST:PORT"
    )
    parser.add_argument("--key", metavar="FILE", help="this node's file from `gridloop keys`")
    parser.add_argument("--name", help="how scenarios name it (default: the key's name, else the machine's)")
    parser.add_argument(
        "--controller", action="append", default=[], metavar="CLASS", help="a class of your own that a run may ask for"
    )
    parser.add_argument("--patience", type=at_least(float, 0.01), metavar="S", help="end after this long without a run")
    parser.add_argument("--child", action="store_true", help="be quiet, and end when standard input closes")
    broker = parser.add_argument_group("for a broker of your own")
    broker.add_argument("--ca", metavar="FILE", help="the certificate that signed the broker's")
    broker.add_argument("--username", metavar="NAME", help="its password is in GRIDLOOP_MQTT_PASSWORD, or:")
    broker.add_argument("--password-file", metavar="FILE", help="a file that holds the password")
    broker.add_argument("--prefix", default="gridloop", metavar="TOPIC", help="the first levels of every topic")
    broker.add_argument("--plain", action="store_true", help="allow one without TLS or credentials")


def main(options: Namespace) -> int:
    from agents.interface.controller import ControllerError
    from agents.interface.registry import controller_class
    from agents.runtime.node import Node
    from agents.runtime.processes import end_with_parent, refuse_breakpoints
    from agents.runtime.transports.credentials import read_key

    if options.child:
        end_with_parent()
        refuse_breakpoints("add --transport inproc")
    boot = secrets.token_hex(8)
    try:
        for kind in options.controller if not options.child else ():
            controller_class(kind)
        key = read_key(options.key)
        name = _name(options.name, key)
        link = _link(options, key, f"{name}/{boot}")
    except (ValueError, ControllerError) as error:
        raise InputError(f"gridloop node: {error}") from error

    def say(words: str) -> None:
        if not options.child:
            printable = "".join(letter if letter.isprintable() else " " for letter in words)
            print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {name}: {printable}", file=sys.stderr, flush=True)

    say(f"waiting for a run at {options.connect}")
    Node(link, boot, options.controller, say).serve(options.patience)
    say(f"ending, as {link.trouble}" if link.fatal else f"no run for {options.patience:g} s; ending")
    return FAILED


def _name(given: str | None, key: Key | None) -> str:
    from agents.runtime.transports.credentials import RUN, check_name

    if key is None:
        return check_name(given or re.sub(r"[^\w-]", "", platform.node().split(".")[0], flags=re.ASCII) or "node")
    if key.name == RUN:
        raise ValueError("that is the key of the runs; give this node its own")
    if given not in (None, key.name):
        raise ValueError(f"the key is that of {key.name}, so the node cannot be {given}; leave --name out")
    return key.name


def _link(options: Namespace, key: Key | None, peer: str) -> Link:
    from agents.runtime.transports.credentials import broker_access, is_loopback, parse_endpoint

    # Only the transport in use is imported, which keeps a node small.
    if options.connect.lower().startswith(("mqtt", "ssl:", "tls:")):
        from agents.runtime.transports.mqtt import NodeLink

        given = {name: getattr(options, name) for name in ("ca", "username", "password_file", "plain", "prefix")}
        return NodeLink(broker_access(options.connect, key, **given), peer)
    from agents.runtime.transports.zeromq import Dealer

    host, port = parse_endpoint(options.connect)
    if not is_loopback(host) and not (key and key.secret):
        raise ValueError(f"{options.connect} is another machine, so the node needs --key; see `gridloop keys`")
    return Dealer(host, port, peer, key)
