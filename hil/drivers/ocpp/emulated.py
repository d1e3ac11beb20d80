"""The charger's end of an OCPP link, for the emulator. It has one connector, and a car that is always plugged in."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException
from websockets.headers import build_authorization_basic
from websockets.protocol import State
from websockets.typing import Subprotocol

from hil.driver import DeviceError, Driver, LinkLost, Readings
from hil.drivers.event_loop import EventLoop
from hil.drivers.ocpp.connection import SILENT_LOGGER, Connection
from hil.drivers.ocpp.messages import POWER, Payload, timestamp
from hil.drivers.ocpp.settings import EmulatedChargerSettings
from hil.drivers.passwords import read_password
from hil.points import Point

CONNECT_S = 5.0
_ACTIONS = ("SetChargingProfile", "ClearChargingProfile", "TriggerMessage", "GetConfiguration", "GetVariables")


class EmulatedCharger(Driver[EmulatedChargerSettings]):
    """An emulated charger. It reads the first limit of each charging profile, and sends its power as meter values."""

    _loop: EventLoop | None = None
    _connection: Connection | None = None

    def open(self) -> None:
        self._loop = EventLoop(self.settings.name)
        self._limit: Readings = {}
        self._connection = self._loop.run(self._connect(), CONNECT_S, "the central system")
        self._loop.spawn(self._connection.serve())
        boot: Payload = {"chargePointVendor": "gridloop", "chargePointModel": "emulated"}
        if self._connection.version != "1.6":
            boot = {"reason": "PowerUp", "chargingStation": {"vendorName": "gridloop", "model": "emulated"}}
        self._loop.run(self._connection.call("BootNotification", boot), CONNECT_S, "the central system")

    def read(self) -> Readings:
        assert self._loop is not None and self._connection is not None
        self._loop.check()
        if self._connection.websocket.state is not State.OPEN:
            raise LinkLost("the connection is closed")
        return self._limit

    def write(self, values: Mapping[Point, float]) -> None:
        assert self._loop is not None and self._connection is not None
        for watts in values.values():
            place, value = ("connectorId", f"{watts:.1f}") if self._connection.version == "1.6" else ("evseId", watts)
            sample = {"timestamp": timestamp(datetime.now(UTC)), "sampledValue": [{"measurand": POWER, "value": value}]}
            self._loop.run(self._connection.call("MeterValues", {place: 1, "meterValue": [sample]}), CONNECT_S)

    def close(self) -> None:
        loop, connection, self._loop, self._connection = self._loop, self._connection, None, None
        if loop is not None:
            if connection is not None:
                with suppress(DeviceError):
                    loop.run(connection.websocket.close(), 1.0)
            loop.close()

    async def _connect(self) -> Connection:
        settings, password = self.settings, read_password(self.settings.password_file)
        login = {"Authorization": build_authorization_basic(settings.station, password)} if password else {}
        versions = [Subprotocol(f"ocpp{version}") for version in settings.versions]
        try:
            websocket = await connect(
                settings.url, subprotocols=versions, additional_headers=login, proxy=None, logger=SILENT_LOGGER
            )
        except (OSError, WebSocketException) as error:
            raise LinkLost(f"cannot connect to {settings.url}: {error}") from error
        return Connection(websocket, _ACTIONS, self._answer, self.warn)

    def _answer(self, action: str, payload: Payload) -> Payload:
        if action == "TriggerMessage":
            return {"status": "NotImplemented"}
        if action == "GetConfiguration":
            return {"unknownKey": payload.get("key", [])}
        if action == "GetVariables":
            unknown = {"attributeStatus": "UnknownVariable"}
            return {"getVariableResult": [each | unknown for each in payload["getVariableData"]]}
        if action == "SetChargingProfile":
            old = payload.get("csChargingProfiles")
            schedule = old["chargingSchedule"] if old else payload["chargingProfile"]["chargingSchedule"][0]
            per_unit = 1.0 if schedule["chargingRateUnit"] == "W" else self.settings.phases * self.settings.voltage_v
            self._limit = dict.fromkeys(self.incoming, per_unit * schedule["chargingSchedulePeriod"][0]["limit"])
            self.heard(self._limit)
        return {"status": "Accepted"}
