"""The proxy between mosaik and another simulator: converts its time, checks its answers, and names it in errors."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from mosaik.proxies import BaseProxy, extract_version
from mosaik.starters import Starter

from cosim.core.errors import SimulatorFailed
from cosim.core.quantities import is_number
from cosim.coupling.peer import Peer, PeerError
from cosim.scenario.simulators import SimulatorSettings


@dataclass
class OutputRequirement:
    """What the wires from one attribute need of it."""

    persistent: bool
    numeric: bool = False
    may_be_absent: bool = True
    """Whether the attribute may have no value: only before its first one, and if every wire has a default."""


class SimulatorProxy(BaseProxy):
    """mosaik's proxy for one coupled simulator. `tick_ms` is the unit of time of the mosaik world."""

    def __init__(self, settings: SimulatorSettings, peer: Peer, tick_ms: int) -> None:
        self.settings, self._peer = settings, peer
        self._ticks = round(settings.time_resolution * 1000) // tick_ms
        """How many of the world's units of time make one of its own."""
        self._time = 0
        self.requirements: dict[tuple[str, str], OutputRequirement] = {}
        """By entity and attribute."""

    @property
    def meta(self) -> Any:
        return self._meta

    def failure(self, what: str) -> SimulatorFailed:
        return SimulatorFailed(f"simulator {self.settings.name} {what}")

    def open(self, mosaik: Any) -> None:
        with self._named_errors("on starting"):
            self._peer.open(mosaik)

    async def init(self, sid: str, *, time_resolution: float, **params: Any) -> list[int]:
        meta = await self.send(("init", (sid,), {"time_resolution": self.settings.time_resolution, **params}))
        if not isinstance(meta, dict) or not isinstance(meta.get("models"), dict):
            raise self.failure(f"answered `init` with {meta!r:.60}, but must return its meta with its models")
        self._meta: Any = meta
        return extract_version(self.meta)

    async def send(self, request: Any) -> Any:
        method, args, kwargs = request
        if method == "step":
            return await self._step(*args)
        if method == "get_data":
            return await self._get_data(*args)
        with self._named_errors(f"in `{method}`"):
            return await self._peer.call(method, args, kwargs)

    async def stop(self) -> None:
        """Does nothing. mosaik would not stop a simulator whose start failed, so the proxy's owner calls `close`."""

    def close(self) -> None:
        with self._named_errors("on stopping"):
            self._peer.close()

    async def _step(self, time: int, inputs: dict[str, Any], *max_advance: int) -> int | None:
        self._time, rest = divmod(time, self._ticks)
        if rest:
            raise self.failure("is sent an event between two units of its time; shorten its `time_resolution`")
        # Where there is no value, mosaik would hand on None.
        given: dict[str, Any] = {}
        for entity, attributes in inputs.items():
            for attribute, sources in attributes.items():
                if values := {source: value for source, value in sources.items() if value is not None}:
                    given.setdefault(entity, {})[attribute] = values
        limit = [ticks // self._ticks for ticks in max_advance]
        with self._named_errors(f"in `step` at its time {self._time}"):
            following = await self._peer.call("step", (self._time, given, *limit), {})
            if following is None and self.meta.get("type", "time-based") != "time-based":
                return None
            return self._in_ticks(following, self._time + 1, "its next step")

    async def _get_data(self, wanted: dict[str, list[str]]) -> dict[str, Any]:
        wanted = {entity: list(dict.fromkeys(attributes)) for entity, attributes in wanted.items()}
        with self._named_errors(f"in `get_data` at its time {self._time}"):
            answer = await self._peer.call("get_data", (wanted,), {}) or {}
            if not isinstance(answer, dict) or not all(isinstance(answer.get(entity, {}), dict) for entity in wanted):
                raise PeerError(f"gave {answer!r:.60}, but must give attributes by entity")
            data: dict[str, Any] = {}
            for (entity, attribute), requirement in self.requirements.items():
                value, port = answer.get(entity, {}).get(attribute), f"{attribute} of {entity}"
                if value is None:
                    if requirement.persistent and not requirement.may_be_absent:
                        raise PeerError(f"gave no value for {port}")
                elif (requirement.numeric or isinstance(value, Real)) and not _is_valid_number(
                    value, requirement.numeric
                ):
                    raise PeerError(f"gave {value!s:.60} for {port}, which is not a finite number")
                else:
                    data.setdefault(entity, {})[attribute], requirement.may_be_absent = value, False
            if "time" in answer:
                data["time"] = self._in_ticks(answer["time"], self._time, "the time of its outputs")
            return data

    def _in_ticks(self, time: Any, least: int, what: str) -> int:
        if not isinstance(time, Integral) or int(time) < least:
            raise PeerError(f"gave {time!r:.60} as {what}, which must be a whole number from {least} on")
        return int(time) * self._ticks

    @contextlib.contextmanager
    def _named_errors(self, when: str) -> Iterator[None]:
        try:
            yield
        except PeerError as error:
            raise SimulatorFailed(f"simulator {self.settings.name}, {when}, {error}") from error


def _is_valid_number(value: Any, numeric: bool) -> bool:
    return is_number(value) or (isinstance(value, bool) and not numeric)


class ProxyStarter(Starter):
    """Lets mosaik start a `SimulatorProxy` that exists already."""

    api_version = None

    def __init__(self, proxy: SimulatorProxy) -> None:
        self._proxy = proxy

    async def start(self, sim_id: str, mosaik_remote: Any, mosaik_config: Any) -> SimulatorProxy:
        self._proxy.open(mosaik_remote)
        return self._proxy

    @classmethod
    def from_starter_config(cls, starter_config: Any) -> None:
        return None
