"""The base of the mosaik simulators that stand for an FMU or a HELICS federation, each in a child process."""

from typing import Any

import mosaik_api_v3
import msgspec


class Plan(msgspec.Struct):
    """What the run tells an adapter at its start."""

    name: str
    inputs: list[str]
    outputs: list[str]
    """The attributes that the grid or another simulator reads."""
    period_ms: int
    """The time between two exchanges of values."""
    duration_ms: int | None
    """None for a run without an end."""
    own: dict[str, Any]
    """The settings of this kind of adapter."""


class Adapter(mosaik_api_v3.Simulator):
    """One entity, with the attributes that the scenario wires. A subclass has `start`, `exchange` and `finalize`."""

    def __init__(self, *extra_methods: str) -> None:
        super().__init__({"type": "time-based", "models": {}, "extra_methods": list(extra_methods)})

    def start(self) -> None:
        raise NotImplementedError

    def exchange(self, time_ms: int, inputs: dict[str, Any]) -> dict[str, Any]:
        """Advances to a time since the run's start, and returns the outputs. Attributes without a value are absent."""
        raise NotImplementedError

    def init(self, sid: str, time_resolution: float = 1.0, **params: Any) -> Any:
        self.plan, self._unit_ms = msgspec.convert(params, Plan), round(time_resolution * 1000)
        attributes = list(dict.fromkeys(self.plan.inputs + self.plan.outputs))
        self.meta["models"] = {"Adapter": {"public": True, "params": [], "attrs": attributes}}
        return self.meta

    def create(self, num: int, model: str, **params: Any) -> list[Any]:
        # mosaik reports an exception from here, but none from `init`.
        self.start()
        return [{"eid": self.plan.name, "type": model}]

    def step(self, time: int, inputs: Any, max_advance: int) -> int:
        given = inputs.get(self.plan.name, {})
        values = {attribute: value for attribute, sources in given.items() for value in sources.values()}
        self._outputs = self.exchange(time * self._unit_ms, values)
        return time + self.plan.period_ms // self._unit_ms

    def get_data(self, outputs: Any) -> Any:
        return {self.plan.name: self._outputs}
