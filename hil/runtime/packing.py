"""Passes a device's wiring to another process, as plain data that is validated when it is read."""

from base64 import b64decode, b64encode
from dataclasses import asdict

import msgspec
from pydantic import TypeAdapter

from hil.driver import Nameplate
from hil.drivers import AnyDevice
from hil.runtime.device_state import DeviceWiring


def pack_wiring(wiring: DeviceWiring) -> str:
    """The wiring as Base64 text."""
    # Not JSON, which would change a driver's `params` that hold NaN, or numbers as keys.
    data = wiring.settings.model_dump(exclude_none=True), wiring.simulated and asdict(wiring.simulated), wiring.ranges
    return b64encode(msgspec.msgpack.encode(data, enc_hook=str)).decode()


def unpack_wiring(word: str) -> DeviceWiring:
    """The inverse of `pack_wiring`. Raises pydantic's ValidationError, as for a driver that cannot be loaded."""
    settings, simulated, ranges = msgspec.msgpack.decode(b64decode(word))
    return DeviceWiring(TypeAdapter(AnyDevice).validate_python(settings), simulated and Nameplate(**simulated), ranges)
