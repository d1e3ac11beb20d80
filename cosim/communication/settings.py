"""The scenario's `network:`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from agents.config.base import Seconds, Settings, lowered, written
from cosim.core.errors import Problem

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}
_BANDWIDTH = re.compile(r"(\d+(?:\.\d*)?(?:e[-+]?\d+)?) *([kKmMgG]?)(?:((?i:bits?/s|bits?)|bps|b/s)|(?i:bytes?/s)|B/s)")


def _parse_bandwidth(value: Any) -> float:
    if not (match := _BANDWIDTH.fullmatch(str(value).strip()[:100])):
        raise ValueError(f"{value!r:.60} is not a bandwidth; write it like 64kbit/s or 2Mbit/s")
    return float(match[1]) * _PREFIXES[match[2].lower()] * (1 if match[3] else 8)


def _parse_share(value: Any) -> Any:
    percent = re.fullmatch(r"(\d+(?:\.\d*)?) *%", value.strip()) if isinstance(value, str) else None
    return float(percent[1]) / 100 if percent else value


def _parse_end(value: Any) -> Any:
    if isinstance(value, bool) or (not isinstance(value, int) and lowered(value) not in ("agents", "devices")):
        raise ValueError(f"{value!r:.60} is not an end of a link; write an agent's number, `agents` or `devices`")
    return lowered(value)


Bandwidth = Annotated[
    float,
    Field(ge=1),
    BeforeValidator(_parse_bandwidth),
    PlainSerializer(lambda bits_per_s: f"{bits_per_s!r}bit/s"),
    WithJsonSchema({"type": "string", "x-kind": "bandwidth", "examples": ["64kbit/s"]}),
]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_parse_share, json_schema_input_type=float | str)]
End = Annotated[int | Literal["agents", "devices"], BeforeValidator(_parse_end)]
LONGEST_DELAY_S = 7 * 86400


MAX_COPIES = 10


class LinkSettings(Settings):
    """Settings for particular links. A key means the same as in `network`, and one that is left out is unchanged."""

    between: list[End] = Field(min_length=2, max_length=2)
    """Two of: an agent's number, `agents` for all of them, and `devices` for an agent's own."""
    one_way: bool = False
    """Only from the first to the second."""
    loss: Share | None = None
    burst: Seconds | None = None
    delay: Seconds | None = Field(None, le=LONGEST_DELAY_S)
    jitter: Seconds | None = Field(None, le=LONGEST_DELAY_S)
    duplicate: Share | None = None
    reorder: Share | None = None
    bandwidth: Bandwidth | None = None


class NetworkSettings(Settings):
    """The simulated network. Each setting holds for each link, and for each direction, on its own."""

    loss: Share = 0.0
    """The share of messages that is lost."""
    burst: Seconds = written("0ms")
    """The mean length of a burst of losses. With 0, each message is lost independently."""
    delay: Seconds = Field(written("0ms"), le=LONGEST_DELAY_S)
    """How long a message takes."""
    jitter: Seconds = Field(written("0ms"), le=LONGEST_DELAY_S)
    """The delay varies uniformly by this much either way, but not below zero."""
    duplicate: Share = 0.0
    """The share of messages that arrives twice."""
    reorder: Share = 0.0
    """The share of messages that is held back until the next one on its link has arrived."""
    bandwidth: Bandwidth | None = None
    """The bit rate of a link. Messages queue for it. Default: no limit."""
    copies: int | None = Field(None, ge=1, le=MAX_COPIES)
    """How many times measurements and set-points are sent. Default: 1, unless a controller of your own asks for
    more."""
    window: Seconds = Field(written("1s"), gt=0)
    """How long each phase of a control period waits for messages. It shrinks if the phases do not fit a step."""
    links: list[LinkSettings] = Field(default_factory=list)
    """Other settings for particular links."""

    @property
    def perfect(self) -> bool:
        """Whether every message arrives at once, in order and only once."""
        return not any(
            getattr(each, name) for each in (self, *self.links) for name in LINK_PARAMETERS if name != "burst"
        )

    @property
    def lossy(self) -> bool:
        """Whether some link loses messages, holds them back, or delays them beyond the `window`."""
        settings: tuple[NetworkSettings | LinkSettings, ...] = (self, *self.links)
        return any(
            each.loss or each.reorder or (each.delay or 0) + (each.jitter or 0) > self.window for each in settings
        )

    def check(self, agents: int) -> Iterator[Problem]:
        """The problems of `links` in a run with this number of agents."""
        for number, link in enumerate(self.links):
            key, (first, second) = ("links", number, "between"), link.between
            if wrong := [end for end in link.between if isinstance(end, int) and end not in range(agents)]:
                yield Problem(key, f"there is no agent {wrong[0]} (they are 0 to {agents - 1})")
            elif first == second != "agents":
                yield Problem(key, "names one end twice; name two, such as [0, 1] or [0, devices]")


LINK_PARAMETERS = ("loss", "burst", "delay", "jitter", "duplicate", "reorder", "bandwidth")
