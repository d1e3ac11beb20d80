"""The protocols. A new one has a settings model, a driver, and an entry in `PROTOCOLS` and `driver_class`."""

from typing import Annotated, Any

from pydantic import PlainValidator, SerializeAsAny, ValidationError, ValidationInfo

from agents.config.suggestions import suggest
from agents.interface.registry import load_class
from hil.driver import Driver
from hil.drivers.custom import OwnSettings
from hil.drivers.modbus.settings import ModbusSettings
from hil.drivers.mqtt import Mqtt, MqttSettings
from hil.drivers.sunspec.settings import SunSpecSettings
from hil.drivers.udp import EmulatedUdp, EmulatedUdpSettings, Udp, UdpSettings
from hil.points import DeviceSettings

PROTOCOLS: dict[str, type[DeviceSettings]] = {
    "modbus": ModbusSettings,
    "sunspec": SunSpecSettings,
    "mqtt": MqttSettings,
    "udp": UdpSettings,
}


def driver_class(settings: DeviceSettings) -> type[Driver]:
    """The driver for a device. The Modbus and SunSpec libraries are slow to import, so that waits until now."""
    match settings:
        case ModbusSettings():
            from hil.drivers.modbus.client import ModbusClient
            from hil.drivers.modbus.server import ModbusServer

            return ModbusServer if settings.serves else ModbusClient
        case SunSpecSettings():
            from hil.drivers.sunspec.client import SunSpecClient
            from hil.drivers.sunspec.server import ServedSunSpec

            return ServedSunSpec if settings.serves else SunSpecClient
        case MqttSettings():
            return Mqtt
        case EmulatedUdpSettings():
            return EmulatedUdp
        case UdpSettings():
            return Udp
    return load_class(settings.protocol, Driver)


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
