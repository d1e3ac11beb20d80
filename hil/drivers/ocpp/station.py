"""A charger while it is connected to our central system: our answers to it, and what it has reported."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from websockets.asyncio.server import ServerConnection

from hil.drivers.ocpp import messages
from hil.drivers.ocpp.connection import Connection
from hil.drivers.ocpp.messages import Payload
from hil.drivers.ocpp.settings import MAX_CONNECTOR

HEARTBEAT_S = 60
BOOT_WAIT_S = 1.0
"""How long to wait for a BootNotification.

A charger accepts no request before it has booted, but one that merely reconnects sends no BootNotification.
"""
_ACCEPTED = {"status": "Accepted"}
_NOTICES = ("FirmwareStatusNotification", "LogStatusNotification", "SecurityEventNotification", "StatusNotification")
_FIXED_ANSWERS: dict[str, dict[str, Payload]] = {
    "1.6": {
        **{action: {} for action in (*_NOTICES, "MeterValues", "DiagnosticsStatusNotification", "StopTransaction")},
        **{action: {"idTagInfo": _ACCEPTED} for action in ("Authorize", "StartTransaction")},
    },
    "2.0.1": {
        **{action: {} for action in (*_NOTICES, "MeterValues", "TransactionEvent", "ReservationStatusUpdate")},
        **{action: {} for action in ("NotifyEvent", "NotifyReport", "NotifyChargingLimit", "ClearedChargingLimit")},
        "Authorize": {"idTokenInfo": _ACCEPTED},
        "NotifyEVChargingNeeds": {"status": "Rejected"},
        "NotifyEVChargingSchedule": _ACCEPTED,
    },
}
_BOTH: dict[str, Payload] = {"BootNotification": {}, "Heartbeat": {}, "DataTransfer": {"status": "UnknownVendorId"}}
_transaction_ids = itertools.count(int(time.time()) % 2**30)
"""Transaction ids differ from those of an earlier run, which a charger may still hold."""


class Station:
    """One connection of a charger. It accepts every boot, every card and every transaction."""

    def __init__(
        self,
        websocket: ServerConnection,
        transactions: dict[int, object],
        report: Callable[[int | None, Payload], None],
        warn: Callable[[str], None],
    ) -> None:
        """`report` gets the connector and the payload of each message with meter values.

        `transactions` has each connector's last transaction. It is kept from one connection to the next.
        """
        self._answers = _FIXED_ANSWERS[str(websocket.subprotocol).removeprefix("ocpp")] | _BOTH
        self.connection = Connection(websocket, self._answers, self._answer, warn)
        self.version, self._report = self.connection.version, report
        self.is_ready = False
        """Whether the charger accepts requests."""
        self.restarts = 0
        """How often it has booted since it was ready."""
        self.model = ""
        """Its vendor and model, if it has booted on this connection."""
        self.idle_since_s: dict[int, float] = {}
        """For each connector that is known to deliver no power, since when, in monotonic seconds."""
        self._transactions, self._got_message = transactions, asyncio.Event()

    async def wait_until_ready(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._got_message.wait(), BOOT_WAIT_S)
        self.is_ready = True

    def _answer(self, action: str, payload: Payload) -> Payload:
        was_ready, self.is_ready = self.is_ready, True
        self._got_message.set()
        answer, now = self._answers[action], messages.timestamp(datetime.now(UTC))
        match action:
            case "BootNotification":
                self._note_boot(payload)
                self.restarts += was_ready
                return {**_ACCEPTED, "currentTime": now, "interval": HEARTBEAT_S}
            case "Heartbeat":
                return {"currentTime": now}
            case "StartTransaction":
                answer = {**answer, "transactionId": next(_transaction_ids)}
            case "TransactionEvent" if "idToken" in payload:
                answer = {"idTokenInfo": _ACCEPTED}
        connector = self._connector_of({**payload, **answer})
        if "meterValue" in payload:
            self._report(connector, payload)
        if connector is not None:
            if idle := messages.is_idle(action, payload):
                self.idle_since_s[connector] = time.monotonic()
            elif idle is not None:
                self.idle_since_s.pop(connector, None)
        return answer

    def _note_boot(self, payload: Payload) -> None:
        about = payload.get("chargingStation", payload)
        names = (about.get(key) for key in ("chargePointVendor", "chargePointModel", "vendorName", "model"))
        self.model, self.idle_since_s = " ".join(filter(None, names)), {}

    def _connector_of(self, payload: Payload) -> int | None:
        """The connector that a message is about, or None if that is unknown.

        Only the first message of a transaction must name its connector.
        """
        transaction = payload.get("transactionInfo", payload).get("transactionId")
        connector = payload.get("evse", {}).get("id", payload.get("evseId", payload.get("connectorId")))
        if connector is None:
            return next((number for number, known in self._transactions.items() if known == transaction), None)
        if not 0 <= connector <= MAX_CONNECTOR:
            return None
        if transaction is not None:
            self._transactions[connector] = transaction
        return connector
