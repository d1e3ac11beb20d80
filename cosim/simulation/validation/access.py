"""Checks how a scenario reaches its nodes and brokers, and reads the secrets that it points to."""

from collections.abc import Iterator
from typing import Any

from agents.runtime.transports.credentials import RUN, Broker, check_no_password, is_loopback, parse_endpoint, read_key
from cosim.core.errors import Key, Problem
from cosim.scenario.controller import ANY, OWN, ControllerSettings
from cosim.scenario.model import Scenario


def live_broker(scenario: Scenario) -> Broker | None:
    """The broker for the scenario's `live:` values, or None if it publishes none. Raises ValueError."""
    if scenario.live is None:
        return None
    if (settings := scenario.live.broker or scenario.controller.broker) is None:
        raise ValueError("needs a broker that your dashboard reads too; add one, as in {broker: localhost}")
    # The run's key is for the controller's broker, and is shown to no other.
    return settings.open(read_key(scenario.controller.key) if settings == scenario.controller.broker else None)


def passwords_in(data: Any, key: Key = ()) -> Iterator[Problem]:
    """Each URL with a password, at any depth. Settings are copied into run folders and reports, which users share."""
    if isinstance(data, str):
        try:
            check_no_password(data)
        except ValueError as error:
            yield Problem(key, str(error))
    elif isinstance(data, dict | list | tuple):
        for name, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from passwords_in(value, (*key, name))


def check_access(scenario: Scenario) -> Iterator[Problem]:
    """The problems with passwords, keys and brokers.

    Only those keys and brokers that this run will use are read, so that the same file runs in process anywhere.
    """
    yield from passwords_in(scenario.model_dump())
    if scenario.controller.transport != "inproc":
        for name, message in _check_nodes(scenario.controller):
            yield Problem(("controller", name), message)
    try:
        live_broker(scenario)
    except ValueError as error:
        yield Problem(("live",), str(error))


def _check_nodes(settings: ControllerSettings) -> Iterator[tuple[str, str]]:
    try:
        key = read_key(settings.key)
    except ValueError as error:
        yield "key", str(error)
        return
    if key is not None and key.name != RUN:
        yield "key", f"is the key of the node {key.name}; a run needs {RUN}.key"
    outside = [name for name in settings.placement if name != OWN]
    if settings.transport == "mqtt":
        try:
            if settings.broker is not None:
                settings.broker.open(key)
            elif outside:
                yield "broker", "is needed for nodes that the run does not start; add the address of one"
        except ValueError as error:
            yield "broker", str(error)
    elif settings.listen is None:
        if outside:
            yield "listen", "is needed for nodes that the run does not start; add one, such as 0.0.0.0:5555"
    elif key is None:
        if not is_loopback(parse_endpoint(settings.listen)[0]):
            yield "listen", "is open to other machines, so it needs a `key`; make one with `gridloop keys`"
    elif unknown := sorted(set(outside) - {ANY, *key.peers}):
        yield "areas", f"the key knows no node {unknown[0]} (it knows {', '.join(key.peers)}); see `gridloop keys`"
