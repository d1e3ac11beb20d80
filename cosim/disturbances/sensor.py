"""The disturbance `sensor`: noise, bias, drift, a stuck value or a dropout in a measurement."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from agents.config.base import AnyCase, Seconds, written
from agents.config.suggestions import suggest
from agents.grid.signals import by_phase
from cosim.core.errors import Problem
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.grids.context import GridContext

QUANTITIES = {
    "bus": ("vm_pu",),
    "line": ("loading_percent", "pl_mw", "p_from_mw", "q_from_mvar"),
    "trafo": ("loading_percent", "pl_mw", "p_hv_mw", "q_hv_mvar"),
    "load": ("p_mw", "q_mvar"),
    "sgen": ("p_available_mw", "p_mw", "q_mvar"),
    "storage": ("soc_percent", "p_mw"),
    "ext_grid": ("p_mw", "q_mvar", "vm_pu"),
    "gen": ("p_mw", "q_mvar", "vm_pu", "speed_pu", "delta_degree"),
    "switch": ("closed",),
}
_NEEDS = {"noise": "sigma", "bias": "value", "drift": "value"}


class Sensor(Disturbance):
    """A measurement that controllers receive is wrong. The grid and the recorded tables are not affected."""

    targets = tuple(QUANTITIES)
    on_or_off = True

    fault: Annotated[Literal["noise", "bias", "drift", "stuck", "dropout"], AnyCase]
    """`stuck` repeats the last reading, or shows `value`. `dropout` shows NaN."""
    quantity: Annotated[str, AnyCase] | None = None
    """Default: a bus's voltage, a branch's loading, a battery's state of charge, else the (available) active power."""
    sigma: float | None = Field(None, ge=0)
    """The standard deviation of `noise`, new in each reading."""
    value: float | None = None
    """The size of the `bias`, the `drift` during the time `per`, or the reading at which it is `stuck`."""
    per: Seconds = Field(written("1h"), gt=0)
    """The time in which it drifts by `value`."""
    relative: bool = False
    """Whether noise, bias and drift are shares of the reading, in place of the quantity's own unit."""

    @model_validator(mode="after")
    def _fits_its_fault(self) -> Self:
        if self.quantity not in (None, *QUANTITIES[self.target]):
            raise ValueError(
                f"{self.target} has no sensor of {self.quantity}; {suggest(self.quantity, QUANTITIES[self.target])}"
            )
        if self.target == "switch" and (self.fault in _NEEDS or self.value not in (None, 0, 1)):
            raise ValueError("a switch's report is open or closed; use `dropout`, or `stuck` with a `value` of 0 or 1")
        needed = _NEEDS.get(self.fault)
        if needed and getattr(self, needed) is None:
            raise ValueError(f"a {self.fault} fault needs `{needed}`; add it")
        for key in {"sigma", "value"} - {needed, "value" if self.fault == "stuck" else None}:
            if getattr(self, key) is not None:
                raise ValueError(f"a {self.fault} fault has no `{key}`; remove it")
        return self

    @property
    def key(self) -> str:
        """The measured signal, such as `bus.vm_pu`."""
        return f"{self.target}.{self.quantity or QUANTITIES[self.target][0]}"

    def check(self, grid_context: GridContext) -> Iterator[Problem]:
        yield from super().check(grid_context)
        ports = grid_context.ports
        if self.key not in ports.present + ports.carried + ports.previous:
            yield Problem(
                ("quantity",), f"on {grid_context.model_title}, controllers do not see {self.key}; choose another"
            )

    def apply(self, block: Block, episode: Episode) -> None:
        self._falsify(f"sensor.{self.key}", block, episode)
        phases = [key for key in by_phase(self.key) if key in block.grid_context.ports.previous]
        for key in phases:
            # Each phase has its own noise. An error in a total power is shared among them.
            share = 1 / len(phases) if self.target == "ext_grid" and not self.relative else 1.0
            sizes = {name: size * share for name in ("sigma", "value") if (size := getattr(self, name)) is not None}
            own = replace(episode, stream=episode.stream.child(key))
            self.model_copy(update=sizes)._falsify(f"sensor.{key}", block, own)

    def _falsify(self, key: str, block: Block, episode: Episode) -> None:
        active = episode.active(block)
        hit, times = np.ix_(active, episode.rows), block.edges_ms[:-1][active, None]
        error = f"{key}.{'share' if self.relative else 'offset'}"
        match self.fault:
            case "noise":
                block.extra(error, self.target)[hit] += self.sigma * episode.stream.normal(episode.index, times)
            case "bias":
                block.extra(error, self.target)[hit] += self.value
            case "drift":
                block.extra(error, self.target)[hit] += (times - episode.start_ms) / 1000 / self.per * self.value
            case "dropout":
                block.extra(error, self.target)[hit] = np.nan
            case "stuck":
                block.extra(f"{key}.stuck", self.target)[hit] = 1.0
                block.extra(f"{key}.at", self.target, np.nan)[hit] = np.nan if self.value is None else self.value
