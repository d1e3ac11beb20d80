"""The child process that is gridloop's federate in a HELICS federation, as a mosaik simulator."""

import json
import re
import sys
from typing import Any

import helics
import mosaik_api_v3

from agents.runtime.processes import end_with_parent
from cosim.coupling.adapter import Adapter

OFFSET_S = 1e-6
"""HELICS delivers a value only after its publication time. So each step requests a time this much after its start."""
_PART = re.compile(r"(.+)\[(real|imag|\d{1,9})\]")
_NUMBERS = ("double", "complex", "int", "int64", "integer", "bool", "boolean")


class FederationError(Exception):
    """A value of another federate cannot be used."""


class HelicsAdapter(Adapter):
    """A value federate. The scenario's `inputs` are its publications, and its `outputs` are its subscriptions."""

    _federate: Any = None

    def __init__(self) -> None:
        super().__init__("finish")
        self._is_finished = False

    def start(self) -> None:
        own = self.plan.own
        configuration = {
            "name": own["federate"],
            "core_type": own["core"],
            "broker_address": own["host"],
            "broker_port": own["port"],
            # By itself, HELICS would wait only some seconds for its broker.
            "core_init_string": f"--networktimeout={own['timeout_ms']}ms",
            "uninterruptible": True,
            "log_level": "warning",
        }
        self._federate = federate = helics.helicsCreateValueFederateFromConfig(json.dumps(configuration))
        self._publications = {
            key: helics.helicsFederateRegisterGlobalTypePublication(federate, key, "double", "")
            for key in self.plan.inputs
        }
        self._parts = {
            name: match.groups() if (match := _PART.fullmatch(name)) else (name, "") for name in self.plan.outputs
        }
        keys = dict.fromkeys(key for key, _ in self._parts.values())
        self._subscriptions = {key: helics.helicsFederateRegisterSubscription(federate, key, "") for key in keys}
        self._heard: set[str] = set()
        helics.helicsFederateEnterInitializingMode(federate)
        for key, subscription in self._subscriptions.items():
            if not helics.helicsInputGetOption(subscription, helics.HELICS_HANDLE_OPTION_CONNECTIONS):
                raise FederationError(f"no federate publishes {key}; write a key that is not global as FEDERATE/KEY")

    def exchange(self, time_ms: int, inputs: dict[str, Any]) -> dict[str, Any]:
        # The grid's values belong to the previous step, so they are published before the federate's time advances.
        earlier = {key: value for key, value in inputs.items() if key in self.plan.own["from_grid"]}
        self._publish(earlier)
        if time_ms == 0:
            helics.helicsFederateEnterExecutingMode(self._federate)
        granted_s = helics.helicsFederateRequestTime(self._federate, time_ms / 1000 + OFFSET_S)
        if granted_s >= helics.HELICS_TIME_MAXTIME:
            raise FederationError("the federation has ended")
        self._publish({key: value for key, value in inputs.items() if key not in earlier})
        # A subscription that has had no value yet reads as -1e49.
        self._heard.update(key for key, each in self._subscriptions.items() if helics.helicsInputIsUpdated(each))
        known = ((name, key, part) for name, (key, part) in self._parts.items() if key in self._heard)
        return {name: _read(self._subscriptions[key], key, part) for name, key, part in known}

    def finish(self, inputs: dict[str, Any]) -> None:
        """Publishes the results of the last step."""
        self._publish(inputs)
        self._is_finished = True

    def finalize(self) -> None:
        if self._federate is None:
            return
        if self._is_finished or self.plan.duration_ms is None:
            helics.helicsFederateDisconnect(self._federate)
        else:
            self.abort()

    def abort(self) -> None:
        """Ends the federation, which would otherwise wait for this federate, or go on with its last values."""
        if self._federate is not None:
            helics.helicsAbort(helics.HELICS_ERROR_USER_ABORT, f"{self.plan.own['federate']} stopped before its end")

    def _publish(self, values: dict[str, Any]) -> None:
        for key, value in values.items():
            helics.helicsPublicationPublishDouble(self._publications[key], float(value))


def _read(subscription: Any, key: str, part: str) -> float:
    """One number of a value.

    HELICS's own conversion is avoided, as it turns a vector into its magnitude, and any text into a number.
    """
    kind = helics.helicsInputGetPublicationType(subscription)
    if kind in ("double_vector", "vector"):
        vector = helics.helicsInputGetVector(subscription)
        if not part.isdecimal() or int(part) >= len(vector):
            raise FederationError(f'{key} is a vector of {len(vector)} elements; name one of them, from "{key}[0]" on')
        return vector[int(part)]
    if kind in _NUMBERS:
        value = helics.helicsInputGetComplex(subscription)
    else:
        try:
            value = complex(text := helics.helicsInputGetString(subscription))
        except ValueError:
            raise FederationError(f"{key} is {text!r:.60}, and not a number") from None
    if part.isdecimal():
        raise FederationError(f"{key} is no vector; remove [{part}]")
    if not part and (kind == "complex" or value.imag):
        raise FederationError(f'{key} is complex; name one part of it, such as "{key}[real]"')
    return getattr(value, part or "real")


if __name__ == "__main__":
    adapter = HelicsAdapter()
    end_with_parent(adapter.abort)
    sys.exit(mosaik_api_v3.start_simulation(adapter, configure_logging=False))
