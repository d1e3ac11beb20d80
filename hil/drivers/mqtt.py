"""A device on the user's own MQTT topics, with plain values or fields inside JSON."""

import math
import threading
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

import msgspec
from pydantic import AfterValidator, Field, model_validator

from agents.config.base import FilePath
from agents.runtime.transports.broker_settings import BrokerSettings
from agents.runtime.transports.credentials import bracketed, is_loopback, parse_broker, read_key
from agents.runtime.transports.mqtt import Client, MqttMessage
from hil.driver import DeviceError, Driver, LinkLost
from hil.points import CONSTANT, HEARTBEAT, STARTUP, TIME, TRIPPED, DeviceSettings, Point, mirrored
from hil.safety.locks import place_of

MAX_PAYLOAD_BYTES = 2**20
MIN_CONNECT_S, POLL_S = 2.0, 0.02
_OFFLINE = (b"offline", b"false", b"0")
_WORDS = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}


def _one_topic(topic: str) -> str:
    if not 0 < len(topic) < 1000 or set(topic) & set("+#") or not topic.isprintable():
        raise ValueError(f"{topic!r:.60} is not one topic; write it out, without + or #")
    return topic


Topic = Annotated[str, AfterValidator(_one_topic)]


class MqttPoint(Point):
    """A point on an MQTT topic."""

    topic: Topic
    """With no wildcard."""
    field: str | None = None
    """Its place in a JSON payload, such as `ac.power` or `phases.0.p`. Default: the payload is the number."""


class MqttSettings(DeviceSettings):
    """Your own topics. Retained readings and commands are ignored, as their age is not known."""

    broker: BrokerSettings
    key: FilePath | None = None
    """The `run.key` of `gridloop keys`, to log in to the broker that it has set up."""
    retain: bool = True
    """Whether the broker keeps the safe values for a device that connects later."""
    status_topic: Topic | None = None
    """Where the device's own last will appears. `offline`, `false` or `0` there is a lost link."""
    points: list[MqttPoint] = Field(min_length=1)

    @property
    def driver(self) -> str:
        return f"{__name__}:Mqtt"

    @property
    def holds(self) -> Sequence[str]:
        host, port, _ = parse_broker(self.broker.address, self.broker.plain)
        place = place_of(f"{bracketed(host)}:{port}")
        return [f"the topic {point.topic} on {place}" for point in self.points if point.send]

    def counterpart(self) -> "MqttSettings":
        if not is_loopback(parse_broker(self.broker.address, self.broker.plain)[0]):
            raise ValueError("an emulated device is on loopback; use a broker on 127.0.0.1")
        return self.model_copy(update={"status_topic": None, "points": list(map(mirrored, self.points))})

    @model_validator(mode="after")
    def _topics_fit(self) -> Self:
        sent = [point for point in self.points if point.send]
        if any(point.topic == self.status_topic for point in sent):
            raise ValueError(f"{self.status_topic} is the `status_topic`, so nothing can be sent on it; use two topics")
        for number, point in enumerate(sent):
            if any(other.topic == point.topic and not other.send for other in self.points):
                raise ValueError(f"{point.topic} is both sent and received, so we would hear ourselves; use two topics")
            for other in (other for other in sent[:number] if other.topic == point.topic):
                first, second = sorted(f"{each.field}." if each.field else "" for each in (point, other))
                if second.startswith(first):
                    raise ValueError(f"two points are sent to one place on {point.topic}; give each its own `field`")
        return self


def number_in(payload: bytes, field: str | None) -> float | None:
    """The number in a payload, or in its JSON `field`. NaN if it is no number, and None if the field is missing."""
    try:
        value: Any = msgspec.json.decode(payload) if field else payload.decode().strip().strip('"')
    except (ValueError, RecursionError):
        return math.nan
    if field and isinstance(value, dict) and field in value:
        value = value[field]
    elif field:
        try:
            for part in field.split("."):
                value = value[int(part) if isinstance(value, list) else part]
        except (LookupError, TypeError, ValueError):
            return None
    try:
        return _WORDS.get(str(value).lower()) if str(value).lower() in _WORDS else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def payload_of(points: Sequence[MqttPoint], values: Mapping[Point, float]) -> bytes:
    """The JSON number or object for the points of one topic."""
    root: dict[str, Any] = {}
    for point in points:
        *path, last = ["payload", *(point.field.split(".") if point.field else [])]
        inner = root
        for part in path:
            inner = inner.setdefault(part, {})
        inner[last] = int(raw) if (raw := float(f"{values[point]:.15g}")).is_integer() else raw
    return msgspec.json.encode(root["payload"])


def _by_topic(points: Iterable[MqttPoint]) -> dict[str, list[MqttPoint]]:
    found: dict[str, list[MqttPoint]] = {}
    for point in points:
        found.setdefault(point.topic, []).append(point)
    return found


class Mqtt(Driver[MqttSettings]):
    """The MQTT driver. A message counts as published only when the broker has sent it back.

    A broker may acknowledge a message that it discards. Set-points go at QoS 0 and are not retained, so that the
    broker keeps none for a device that is offline.
    """

    _clients: Sequence[Client] = ()
    _live = False
    """Whether the last message was a set-point and not a safe value."""

    def open(self) -> None:
        settings = self.settings
        self._received = _by_topic(point for point in settings.points if not point.send)
        self._last: dict[str, bytes] = {}
        self._wills: dict[str, tuple[Client, MqttMessage]] = {}
        self._publisher: Client | None = None
        self._safe_values: Mapping[Point, float] = {}
        self._safe_startups: Mapping[Point, float] = {
            point: point.raw_of(point.safe)
            for point in self.outgoing
            if point.name == STARTUP and point.safe is not None
        }
        self._unconfirmed: dict[str, bytes] = {}
        self._confirmed = threading.Event()
        self._offline = self._was_offline = False
        try:
            self._broker = settings.broker.open(read_key(settings.key) if settings.key else None)
        except ValueError as error:
            raise DeviceError(str(error)) from error
        self._connect([*self._received, *filter(None, [settings.status_topic])], self._message, retained=self._status)
        self._wait_for_connections()

    def read(self) -> dict[Point, float]:
        self._check_connections()
        if self._offline or self._was_offline:
            raise LinkLost(f"the device has gone offline, says {self.settings.status_topic}")
        return {}

    def arm(self, safe: Mapping[Point, float]) -> None:
        """Registers the safe values as last wills. A connection has one will, so each topic gets its own connection.

        The topic's set-points use that connection too, so none can arrive after the will.
        """
        tripped = {point: point.raw_of(1.0) for point in self.outgoing if point.name == TRIPPED}
        for will in self._safe_messages({**safe, **self._safe_startups, **tripped}):
            if will.qos and will.topic not in self._wills:
                self._wills[will.topic] = self._connect([], will=will), will
        self._publish(self._safe_messages(safe))

    def check_arming(self, safe: Mapping[Point, float]) -> None:
        self.arm(safe)

    def write(self, values: Mapping[Point, float]) -> None:
        self._live = True
        self._publish([MqttMessage(topic, payload_of(points, values)) for topic, points in self._topics_of(values)])

    def write_one(self, point: Point, raw: float) -> None:
        self._publish(
            [MqttMessage(topic, payload_of(points, {point: raw})) for topic, points in self._topics_of([point])]
        )

    def rest(self, safe: Mapping[Point, float]) -> None:
        self._safe_values = safe
        self._publish(self._safe_messages(safe))
        self._live = False
        self._check_online()

    def rest_one(self, point: Point, raw: float) -> None:
        assert isinstance(point, MqttPoint)
        messages = self._safe_messages({**self._safe_values, point: raw})
        self._publish([message for message in messages if message.topic == point.topic])
        self._check_online()

    def release(self) -> None:
        """Deletes the retained safe values, which MQTT does by an empty message."""
        regular = {point: 0.0 for point in self.outgoing if point.name != STARTUP}
        held = self._safe_messages({**regular, **self._safe_startups})
        self._publish([message._replace(payload=b"") for message in held if message.retain])

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        assert isinstance(point, MqttPoint)
        if (payload := self._last.get(point.topic)) is None:
            advice = f"nothing came on {point.topic}; retained messages do not count, and an ACL may hide a topic"
            return "", "" if point.send else advice
        number, text = number_in(payload, point.field), repr(payload[:60])[2:-1]
        if number is None:
            return text, f"the payload has no field {point.field}"
        return text, "give the `field`" if math.isnan(number) and payload.lstrip().startswith(b"{") else ""

    def close(self) -> None:
        clients, live, self._clients, self._live = self._clients, self._live, (), False
        if live:
            # The broker drops the last will of a connection that is closed normally.
            for client, will in self._wills.values():
                client.publish(will)
        for client in clients:
            client.close()

    def _topics_of(self, points: Container[Point]) -> Iterable[tuple[str, list[MqttPoint]]]:
        return _by_topic(point for point in self.settings.points if point in points).items()

    def _safe_messages(self, safe: Mapping[Point, float]) -> list[MqttMessage]:
        """A topic with no safe value, such as that of a heartbeat, stays at QoS 0 and is not retained.

        The broker retains one message a topic, so each also has the safe `startup` values of its topic.
        """
        messages, topics, safe = [], dict(self._topics_of(safe)), {**self._safe_startups, **safe}
        for topic, points in (each for each in self._topics_of(safe) if each[0] in topics):
            kept = any(point.safe is not None or point.name not in (HEARTBEAT, TIME, CONSTANT) for point in points)
            messages.append(MqttMessage(topic, payload_of(points, safe), int(kept), kept and self.settings.retain))
        return messages

    def _connect(self, topics: list[str], heard: Callable[[str, bytes], None] | None = None, **more: Any) -> Client:
        client = Client(self._broker, topics, heard, reconnects=False, **more)
        self._clients = [*self._clients, client]
        return client

    def _wait_for_connections(self) -> None:
        deadline_s = time.monotonic() + max(self.settings.timeout_s, MIN_CONNECT_S)
        for client in self._clients:
            client.tried.wait(deadline_s - time.monotonic())
        self._check_connections()

    def _check_online(self) -> None:
        if self._offline:
            raise LinkLost(f"the device is offline, says {self.settings.status_topic}; only the broker has the values")

    def _check_connections(self) -> None:
        for client in self._clients:
            if not client.connected.is_set():
                raise LinkLost(client.trouble)

    def _publish(self, messages: Sequence[MqttMessage]) -> None:
        """Returns when the broker has sent all of them back."""
        if self._publisher is None:
            self._publisher = self._connect([topic for topic, _ in self._topics_of(self.outgoing)], self._echo)
        self._wait_for_connections()
        self._unconfirmed = {message.topic: message.payload for message in messages}
        for message in messages:
            (self._wills[message.topic][0] if message.topic in self._wills else self._publisher).publish(message)
        deadline_s = time.monotonic() + self.settings.timeout_s
        while missing := list(self._unconfirmed.copy()):
            self._check_connections()
            if time.monotonic() > deadline_s:
                raise LinkLost(
                    f"the broker {self._broker} did not pass on what was published to {missing[0]}; "
                    "check that its ACL lets this login write and read that topic"
                )
            self._confirmed.wait(POLL_S)
            self._confirmed.clear()

    def _echo(self, topic: str, payload: bytes) -> None:
        if (unconfirmed := self._unconfirmed).get(topic) == payload:
            del unconfirmed[topic]
            self._confirmed.set()

    def _status(self, topic: str, payload: bytes) -> None:
        if topic == self.settings.status_topic:
            self._offline = payload.strip(b' \r\n"').lower() in _OFFLINE
            self._was_offline |= self._offline

    def _message(self, topic: str, payload: bytes) -> None:
        if len(payload) > MAX_PAYLOAD_BYTES:
            return self.warn(f"a payload on {topic} is past the limit of {MAX_PAYLOAD_BYTES} bytes")
        self._status(topic, payload)
        self._last[topic] = payload
        numbers = {point: number_in(payload, point.field) for point in self._received.get(topic, ())}
        return self.heard({point: number for point, number in numbers.items() if number is not None})
