"""A device on the user's own MQTT topics, with plain values or fields inside JSON."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import msgspec
from pydantic import Field, field_validator, model_validator

from agents.transports.access import bracketed, is_loopback, parse_broker
from agents.transports.mqtt import Client
from hil.brokers import BrokerSettings
from hil.driver import DeviceError, Driver
from hil.locks import place_of
from hil.points import DeviceSettings, Point, turned

MAX_PAYLOAD_BYTES = 2**20
_WORDS = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}


class MqttPoint(Point):
    topic: str
    """With no wildcard."""
    field: str | None = None
    """Its place in a JSON payload, such as `ac.power` or `phases.0.p`. Default: the payload is the number."""

    @field_validator("topic")
    @classmethod
    def _one_topic(cls, topic: str) -> str:
        if not 0 < len(topic) < 1000 or set(topic) & set("+#") or not topic.isprintable():
            raise ValueError(f"{topic!r:.60} is not one topic; write it out, without + or #")
        return topic


class MqttSettings(DeviceSettings):
    """Your own topics. Retained messages are ignored, as their age is not known."""

    broker: BrokerSettings
    points: list[MqttPoint] = Field(min_length=1)

    def driver(self) -> type[Driver]:
        return Mqtt

    @property
    def holds(self) -> Sequence[str]:
        host, port, _ = parse_broker(self.broker.address, self.broker.plain)
        place = place_of(f"{bracketed(host)}:{port}")
        return [f"the topic {point.topic} on {place}" for point in self.points if point.send]

    def counterpart(self) -> "MqttSettings":
        if not is_loopback(parse_broker(self.broker.address, self.broker.plain)[0]):
            raise ValueError("an emulated device is on loopback; use a broker on 127.0.0.1")
        return self.model_copy(update={"points": list(map(turned, self.points))})

    @model_validator(mode="after")
    def _topics_fit(self) -> Self:
        sent = [point for point in self.points if point.send]
        for number, point in enumerate(sent):
            if any(other.topic == point.topic and not other.send for other in self.points):
                raise ValueError(f"{point.topic} is both sent and received, so we would hear ourselves; use two topics")
            for other in (other for other in sent[:number] if other.topic == point.topic):
                first, second = sorted(f"{each.field}." if each.field else "" for each in (point, other))
                if second.startswith(first):
                    raise ValueError(f"two points are sent to one place on {point.topic}; give each its own `field`")
        return self


def number_in(payload: bytes, field: str | None) -> float | None:
    """NaN if what is there is no number. None if this payload has no such field."""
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


class Mqtt(Driver[MqttSettings]):
    _client: Client | None = None

    def open(self) -> None:
        self._by_topic: dict[str, list[MqttPoint]] = {}
        self._last: dict[str, bytes] = {}
        for point in self.settings.points:
            if not point.send:
                self._by_topic.setdefault(point.topic, []).append(point)
        try:
            self._client = Client(self.settings.broker.open(), list(self._by_topic), self._message)
        except ValueError as error:
            raise DeviceError(str(error)) from error
        self._client.connected.wait(max(self.settings.timeout_s, 2.0))
        self.read()

    def read(self) -> dict[Point, float]:
        assert self._client is not None
        if not self._client.connected.is_set():
            raise DeviceError(self._client.trouble)
        return {}

    def write(self, values: Mapping[Point, float]) -> None:
        assert self._client is not None
        payloads: dict[str, Any] = {}
        for point in (point for point in self.settings.points if point.send):
            *path, last = [point.topic, *(point.field.split(".") if point.field else [])]
            inner = payloads
            for part in path:
                inner = inner.setdefault(part, {})
            inner[last] = int(raw) if (raw := float(f"{values[point]:.15g}")).is_integer() else raw
        messages = [(topic, msgspec.json.encode(payload)) for topic, payload in payloads.items()]
        if not self._client.deliver(messages, self.settings.timeout_s):
            raise DeviceError(self._client.trouble or "the broker did not confirm what was published")

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        assert isinstance(point, MqttPoint)
        if (payload := self._last.get(point.topic)) is None:
            return "", "" if point.send else f"nothing came on {point.topic}, and retained messages do not count"
        number, text = number_in(payload, point.field), repr(payload[:60])[2:-1]
        if number is None:
            return text, f"the payload has no field {point.field}"
        return text, "give the `field`" if math.isnan(number) and payload.lstrip().startswith(b"{") else ""

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    def _message(self, topic: str, payload: bytes) -> None:
        if len(payload) > MAX_PAYLOAD_BYTES:
            return self.warn(f"a payload on {topic} is past the limit of {MAX_PAYLOAD_BYTES} bytes")
        self._last[topic] = payload
        numbers = {point: number_in(payload, point.field) for point in self._by_topic.get(topic, ())}
        return self.heard({point: number for point, number in numbers.items() if number is not None})
