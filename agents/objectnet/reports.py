"""An area's report to the coordinator: its measurements, its forecasts and the agents' memory, as one vector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.grid.signals import GRID_WIDE
from agents.interface.controller import TOTAL_FORECASTS, Observation

_HEADER = 3


class Report(NamedTuple):
    """An unpacked report. Times are seconds since 1970."""

    sent_s: float
    measured_s: float
    """The start of the period in which the area's newest measurements left its devices."""
    memory_s: float
    """The start of the period that `memory` is for."""
    memory: Floats
    ages_s: Floats
    """The age of the measurements of each of `ReportFormat.keys`."""
    forecasts: Floats
    """(2, slots): the area's total load and generation."""
    values: Floats
    """The measurements of `ReportFormat.keys`, then the present forecast of each element if that is asked for."""


def measured_s(area: Area, observation: Observation) -> float:
    """The start of the period in which these measurements left the devices. It is earlier if newer ones were lost."""
    age_s = max(observation.ages_s.get("load.p_mw", 0.0) - area.metering.delay_s, 0.0)
    return observation.time_s - (age_s + 1e-6) // area.period_s * area.period_s


class ReportFormat:
    """Writes and reads the reports of a run whose observations have the same signals as `observation`."""

    def __init__(self, observation: Observation, memory_size: int, element_forecasts: Sequence[str]) -> None:
        self.keys = sorted(observation.values.keys() - set(GRID_WIDE))
        """The measured signals."""
        self.element_forecasts, self.slots = element_forecasts, len(observation.forecast[TOTAL_FORECASTS[0]])
        self._ends = np.cumsum([_HEADER, memory_size, len(self.keys), 2 * self.slots]).tolist()

    def write(self, area: Area, observation: Observation, memory_s: float, memory: Floats) -> Floats:
        """The report of the area that has this observation."""
        values, ages_s, forecast = observation.values, observation.ages_s, observation.forecast
        return np.concatenate(
            [
                (observation.time_s, measured_s(area, observation), memory_s),
                memory,
                [ages_s.get(key, 0.0) for key in self.keys],
                *[forecast[key] for key in TOTAL_FORECASTS],
                *[values[key] for key in self.keys],
                *[forecast[key][0] for key in self.element_forecasts],
            ]
        )

    def read(self, vector: Floats) -> Report:
        """The inverse of `write`."""
        header, memory, ages, forecasts = self._ends
        parts = vector[header:memory], vector[memory:ages], vector[ages:forecasts].reshape(2, -1), vector[forecasts:]
        sent_s, taken_s, memory_s = vector[:header].tolist()
        return Report(sent_s, taken_s, memory_s, *parts)
