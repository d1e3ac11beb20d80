"""Builds and reads the messages of OCPP 1.6 and 2.0.1.

It does no I/O. Payloads have OCPP's own keys, and powers are in W.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

Payload = dict[str, Any]
POWER = "Power.Active.Import"
FIRST_PROFILE_ID = 7700
"""The id of gridloop's profile is this plus the connector's number.

A new profile with the same id replaces the old one.
"""
BACKDATED = timedelta(days=1)
"""A schedule starts this long ago, so that it is in force also on a charger whose clock is behind."""
_WATTS_PER_UNIT = {"W": 1.0, "kW": 1000.0}
_IDLE = {"Available", "Preparing", "Finishing", "Reserved", "Unavailable", "Faulted", "SuspendedEV", "SuspendedEVSE"}


class Variable(NamedTuple):
    """A setting of a charger: its key in OCPP 1.6, and its component and name in 2.0.1."""

    key: str
    component: str
    name: str

    @property
    def address(self) -> Payload:
        """How OCPP 2.0.1 names it in a request."""
        return {"component": {"name": self.component}, "variable": {"name": self.name}}


RATE_UNITS = Variable("ChargingScheduleAllowedChargingRateUnit", "SmartChargingCtrlr", "RateUnit")
HIGHEST_STACK_LEVEL = Variable("ChargeProfileMaxStackLevel", "SmartChargingCtrlr", "ProfileStackLevel")
MEASURANDS = Variable("MeterValuesSampledData", "SampledDataCtrlr", "TxUpdatedMeasurands")
SAMPLE_INTERVAL = Variable("MeterValueSampleInterval", "SampledDataCtrlr", "TxUpdatedInterval")


def timestamp(time: datetime) -> str:
    """A time as OCPP writes it, in whole seconds of UTC."""
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def get_variable(version: str, variable: Variable) -> tuple[str, Payload]:
    """The action and the payload that ask for a setting."""
    if version == "1.6":
        return "GetConfiguration", {"key": [variable.key]}
    return "GetVariables", {"getVariableData": [variable.address]}


def value_in(answer: Payload, variable: Variable) -> str | None:
    """The setting's value in the answer to `get_variable`. None if the charger does not have it."""
    values = [each.get("value") for each in answer.get("configurationKey", ()) if each["key"] == variable.key]
    values += [each.get("attributeValue") for each in answer.get("getVariableResult", ())]
    return values[0] if values else None


def set_variable(version: str, variable: Variable, value: str) -> tuple[str, Payload]:
    """The action and the payload that change a setting."""
    if version == "1.6":
        return "ChangeConfiguration", {"key": variable.key, "value": value}
    return "SetVariables", {"setVariableData": [{**variable.address, "attributeValue": value}]}


def trigger(version: str, connector: int, message: str) -> tuple[str, Payload]:
    """The action and the payload that ask the charger to send `message` now."""
    place: Payload = {"connectorId": connector}
    if version != "1.6":
        place = {"evse": {"id": connector} | ({"connectorId": 1} if message == "StatusNotification" else {})}
    return "TriggerMessage", {"requestedMessage": message, **place}


@dataclass(frozen=True)
class ProfileFormat:
    """The format in which one connector accepts its charging profile."""

    version: str
    connector: int
    stack_level: int
    watts_per_ampere: float | None
    """None if it takes a limit as power."""
    phases: int

    def limit(self, watts: float) -> float:
        """The limit in the charger's unit, rounded down: whole watts, or the steps of 0.1 A that OCPP allows."""
        if self.watts_per_ampere is None:
            return math.floor(max(watts, 0) + 1e-6)
        return math.floor(10 * max(watts, 0) / self.watts_per_ampere + 1e-6) / 10

    def set_profile(self, watts: float, safe_watts: float, revert_s: float, now: datetime) -> tuple[str, Payload]:
        """The action and the payload for a limit of `watts` from now, and of `safe_watts` from `revert_s` on."""
        limits = {0: self.limit(watts)}
        if self.limit(safe_watts) != limits[0]:
            limits[math.ceil(BACKDATED.total_seconds() + revert_s)] = self.limit(safe_watts)
        phases = {} if self.watts_per_ampere is None else {"numberPhases": self.phases}
        schedule = {
            "startSchedule": timestamp(now - BACKDATED),
            "chargingRateUnit": "W" if self.watts_per_ampere is None else "A",
            "chargingSchedulePeriod": [{"startPeriod": at_s, "limit": each, **phases} for at_s, each in limits.items()],
        }
        number = FIRST_PROFILE_ID + self.connector
        profile: Payload = {"chargingProfilePurpose": "TxDefaultProfile", "chargingProfileKind": "Absolute"}
        profile["stackLevel"] = self.stack_level
        if self.version == "1.6":
            profile |= {"chargingProfileId": number, "chargingSchedule": schedule}
            return "SetChargingProfile", {"connectorId": self.connector, "csChargingProfiles": profile}
        profile |= {"id": number, "chargingSchedule": [{"id": number, **schedule}]}
        return "SetChargingProfile", {"evseId": self.connector, "chargingProfile": profile}


def clear_profile(version: str, connector: int) -> tuple[str, Payload]:
    """The action and the payload that remove our profile, and no other."""
    return "ClearChargingProfile", {"id" if version == "1.6" else "chargingProfileId": FIRST_PROFILE_ID + connector}


def is_idle(action: str, payload: Payload) -> bool | None:
    """Whether the message says that its connector delivers no power. None if it says nothing about that."""
    if action == "StatusNotification":
        status = payload.get("status") or payload["connectorStatus"]
        return None if status == "Occupied" else status in _IDLE
    if action == "TransactionEvent":
        state = "Idle" if payload["eventType"] == "Ended" else payload["transactionInfo"].get("chargingState")
        return None if state is None else state != "Charging"
    return {"StartTransaction": False, "StopTransaction": True}.get(action)


def powers_in(payload: Payload) -> Iterator[tuple[datetime | None, float]]:
    """The time and the active power of each meter value that has one. What cannot be read is None, or NaN."""
    for meter_value in payload.get("meterValue", ()):
        by_phase = {
            sample.get("phase", "").removesuffix("-N"): _watts(sample)
            for sample in meter_value["sampledValue"]
            if sample.get("measurand") == POWER
            and sample.get("location", "Outlet") not in ("EV", "Body")
            and sample.get("format") != "SignedData"
        }
        if "" in by_phase:
            yield _time(meter_value["timestamp"]), by_phase[""]
        elif phases := [by_phase[phase] for phase in ("L1", "L2", "L3") if phase in by_phase]:
            yield _time(meter_value["timestamp"]), sum(phases)


def measurands_in(payload: Payload) -> list[str]:
    """The quantities in a message's meter values."""
    samples = (sample for meter_value in payload.get("meterValue", ()) for sample in meter_value["sampledValue"])
    return sorted({sample.get("measurand", "Energy.Active.Import.Register") for sample in samples})


def _watts(sample: Mapping[str, Any]) -> float:
    unit = sample.get("unitOfMeasure", sample)
    try:
        return float(sample["value"]) * _WATTS_PER_UNIT[unit.get("unit", "W")] * 10.0 ** unit.get("multiplier", 0)
    except (KeyError, ValueError, OverflowError):
        return math.nan


def _time(text: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
