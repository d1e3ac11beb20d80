"""The protocols. A new one has a driver, a settings model that names the driver, and an entry in `PROTOCOLS`."""

from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import PlainValidator, SerializeAsAny, ValidationError, ValidationInfo

from agents.config.extras import how_to_install
from agents.config.suggestions import suggest
from agents.interface.registry import load_class
from hil.driver import DeviceError, Driver
from hil.drivers.c37118.settings import C37118Settings
from hil.drivers.custom import OwnSettings
from hil.drivers.dnp3.settings import Dnp3Settings
from hil.drivers.iec104.settings import Iec104Settings
from hil.drivers.modbus.settings import ModbusSettings
from hil.drivers.mqtt import MqttSettings
from hil.drivers.ocpp.settings import OcppSettings
from hil.drivers.opcua.settings import OpcUaSettings
from hil.drivers.sunspec.settings import SunSpecSettings
from hil.drivers.udp import UdpSettings
from hil.points import DeviceSettings

PROTOCOLS: dict[str, type[DeviceSettings]] = {
    "modbus": ModbusSettings,
    "sunspec": SunSpecSettings,
    "mqtt": MqttSettings,
    "udp": UdpSettings,
    "iec104": Iec104Settings,
    "dnp3": Dnp3Settings,
    "c37118": C37118Settings,
    "opcua": OpcUaSettings,
    "ocpp": OcppSettings,
}


def missing_extra(protocol: str, settings: type[DeviceSettings]) -> str:
    """What must be installed for a protocol, with the command. Empty if nothing is missing."""
    if all(find_spec(library) for library in settings.libraries):
        return ""
    return f"{protocol} needs an optional extra; {how_to_install(protocol)}"


def driver_class(settings: DeviceSettings) -> type[Driver]:
    """The driver for a device. Only now are its libraries imported. Raises DeviceError if they are not installed."""
    if isinstance(settings, OwnSettings):
        return load_class(settings.protocol, Driver)
    if missing := missing_extra(settings.protocol, type(settings)):
        raise DeviceError(missing)
    return resolve_name(settings.driver)


def _of_its_protocol(value: Any, info: ValidationInfo) -> DeviceSettings:
    if isinstance(value, DeviceSettings):
        return value
    if not isinstance(value, dict):
        raise ValueError("expected keys with values, such as {name: plc, protocol: modbus, listen: '127.0.0.1:5020'}")
    protocol = str(value.get("protocol") or "").strip()
    if ":" in protocol:
        return OwnSettings.model_validate(value, context=info.context)
    if protocol.lower() not in PROTOCOLS:
        cause = f"there is no protocol {protocol!r:.60}" if protocol else "is required"
        error = ValueError(f"{cause}; {suggest(protocol, PROTOCOLS)}")
        raise ValidationError.from_exception_data(
            "device", [{"type": "value_error", "loc": ("protocol",), "input": protocol, "ctx": {"error": error}}]
        )
    return PROTOCOLS[protocol.lower()].model_validate({**value, "protocol": protocol.lower()}, context=info.context)


AnyDevice = Annotated[DeviceSettings, PlainValidator(_of_its_protocol), SerializeAsAny()]
