import platform
import re
import secrets
import sys
import time
from argparse import Namespace

from agents.interface.controller import ControllerError
from agents.interface.registry import controller_class
from agents.runtime.node import Node
from agents.runtime.processes import end_with_parent
from agents.runtime.transports.credentials import (
    RUN,
    Key,
    broker_access,
    check_name,
    is_loopback,
    parse_endpoint,
    read_key,
)
from agents.runtime.transports.link import Link
from cosim.cli import FAILED
from cosim.core.errors import InputError


def main(options: Namespace) -> int:
    if options.child:
        end_with_parent()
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
    if key is None:
        return check_name(given or re.sub(r"[^\w-]", "", platform.node().split(".")[0], flags=re.ASCII) or "node")
    if key.name == RUN:
        raise ValueError("that is the key of the runs; give this node its own")
    if given not in (None, key.name):
        raise ValueError(f"the key is that of {key.name}, so the node cannot be {given}; leave --name out")
    return key.name


def _link(options: Namespace, key: Key | None, peer: str) -> Link:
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
