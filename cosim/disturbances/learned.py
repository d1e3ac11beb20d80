"""The disturbance `learned`: loads, generation or the temperature vary as they did in the user's own data."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from agents.config.base import AnyCase, FilePath, resolve_path
from agents.grid.arrays import Floats, Ints
from agents.grid.signals import TEMPERATURE
from cosim.core.errors import Problem
from cosim.core.random_streams import Stream
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.disturbances.distributions import Distribution
from cosim.disturbances.learned_model import LearnedModel, open_learned, ratio
from cosim.grids.columns import numbers
from cosim.grids.context import GridContext
from cosim.timeseries.profiles import Binding, Profiles

_KEYS = {"load": ("load.p_mw", "load.q_mvar"), "sgen": ("sgen.p_available_mw",), "weather": (TEMPERATURE,)}
_ANY_SEED = Stream(0, "learned")
"""Picks the series that an element behaves like. It is the same for every seed, as the profiles are."""


class Learned(Disturbance):
    """Each element varies like a customer or a site of the data that `model` was trained on. Its mean is kept."""

    targets = ("load", "sgen", "weather")
    on_or_off = True

    model: FilePath
    """An .onnx file from `gridloop train DATA --method disturbances`. It also gives the `target`."""
    customers: float | None = Field(None, ge=1)
    """How many of the data's customers one load stands for. Default: so many that their peak is its `p_mw`."""
    profile: Annotated[Literal["keep", "replace"], AnyCase] = "keep"
    """`keep` varies each element around its own profile. `replace` also gives it the data's mean day and season."""

    @model_validator(mode="before")
    @classmethod
    def _target_of_model(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict) or data.get("target"):
            return data
        with suppress(ValueError):  # `check` reports it.
            return data | {"target": open_learned(resolve_path(str(data.get("model")), info)).about.target}
        return data | {"target": cls.targets[0]}

    def rows(self, grid_context: GridContext) -> Ints:
        if self.target == "sgen" and self.index is None:
            return np.flatnonzero(grid_context.solar)
        return super().rows(grid_context)

    def check(self, grid_context: GridContext) -> Iterator[Problem]:
        yield from super().check(grid_context)
        try:
            if (target := open_learned(self.model).about.target) != self.target:
                yield Problem(("target",), f"the model was trained for {target}; remove the key, or use another model")
        except ValueError as error:
            yield Problem(("model",), str(error))
        if self.target == "sgen" and len(grid_context.solar) and not len(self.rows(grid_context)):
            yield Problem(("target",), "no sgen of the grid has the type PV; name those to vary with `index`")
        if self.customers is not None and self.target != "load":
            yield Problem(("customers",), "is only for a model of loads; remove it")
        if self.profile == "replace" and isinstance(self.customers, Distribution):
            yield Problem(("customers",), "cannot be a distribution with `profile: replace`; give a number")
        if self.profile == "replace" and (self.at, self.rate, self.duration) != (None, None, None):
            yield Problem(("profile",), "`replace` holds for the whole run; remove `at`, `rate` and `duration`")

    def notes(self, grid_context: GridContext) -> Iterator[str]:
        yield from open_learned(self.model).notes(grid_context.clock)

    def bind(self, profiles: Profiles, grid_context: GridContext) -> None:
        if self.profile == "keep" or not len(rows := self.rows(grid_context)):
            return
        model, live = open_learned(self.model), grid_context.table(self.target).in_service[rows]
        days = self._days(model, grid_context, rows, _ANY_SEED)
        expected = _Expected(model, grid_context.clock.zone, lambda day: days(day)[1] * model.about.unit)
        if self.target == "load":
            p_mw, q_mvar = (numbers(grid_context.net["load"], column, 0.0)[rows] for column in ("p_mw", "q_mvar"))
            size = self._customers(model, grid_context, rows)
            scales = [size, size * q_mvar / np.where(p_mw == 0, np.inf, p_mw)]
        else:
            scales = [grid_context.grid.sgen.sn_mva[rows] if self.target == "sgen" else np.ones(1)]
        for key, scale in zip(_KEYS[self.target], scales, strict=True):
            profiles.bind(key, Binding(expected, rows, np.arange(len(rows)), scale * live))

    def apply(self, block: Block, episode: Episode) -> None:
        if not len(episode.rows) or not (active := episode.active(block)).any():
            return
        if not episode.memory:
            model = open_learned(self.model)
            episode.memory["days"] = self._days(model, block.grid_context, episode.rows, episode.stream)
            episode.memory["over"], episode.memory["unit"] = model.over, model.about.unit
        days, over = episode.memory["days"], episode.memory["over"]
        both = over(block.edges_ms, block.grid_context.clock.zone, lambda day: np.hstack(days(day)))
        drawn, expected = np.hsplit(both[active], 2)
        hit = np.ix_(active, episode.rows)
        if self.target == "weather":
            block[TEMPERATURE][hit] += (drawn - expected) * episode.memory["unit"]
            return
        # A profile of the element's own may be above 0 where the data's is not.
        factor = ratio(drawn, expected) if self.profile == "keep" else drawn / expected.clip(min=1e-12)
        for key in _KEYS[self.target]:
            block[key][hit] *= factor
        if self.target == "sgen":
            available = block[_KEYS["sgen"][0]]
            available[hit] = np.minimum(available[hit], block.grid_context.grid.sgen.sn_mva[episode.rows])

    def _customers(self, model: LearnedModel, grid_context: GridContext, rows: Ints) -> Floats:
        if self.customers is not None or self.target != "load":
            return np.full(len(rows), self.customers or 1.0)
        return model.customers(numbers(grid_context.net["load"], "p_mw", 0.0)[rows])

    def _days(
        self, model: LearnedModel, grid_context: GridContext, rows: Ints, stream: Stream
    ) -> Callable[[int], Floats]:
        """The function that gives a day's drawn and expected values, as (2, slots, rows)."""
        index = grid_context.table(self.target).index[rows]
        series = (_ANY_SEED.uniform(index) * model.about.series).astype(np.int64)
        # The mean of n customers differs from that of a large group by 1/√n of what one customer does.
        own_share = np.abs(self._customers(model, grid_context, rows)).clip(min=1) ** -0.5

        @lru_cache(3)
        def of_day(day: int) -> Floats:
            values = model.day(stream, day, series, index)
            if (own_share < 1).any():
                values = own_share * values + (1 - own_share) * model.group_day(stream, day)
            return values + model.about.zero / model.about.unit

        return of_day


@dataclass(frozen=True)
class _Expected:
    """The expected values of a model, as the source of a profile."""

    model: LearnedModel
    zone: ZoneInfo
    of_day: Callable[[int], Floats]

    @property
    def extremes(self) -> Floats:
        values = np.vstack([self.of_day(day) for day in self.model.about.days[::14]])
        return np.array([values.min(axis=0), values.max(axis=0)])

    def means(self, edges_ms: Ints) -> Floats:
        return self.model.over(edges_ms, self.zone, self.of_day)
