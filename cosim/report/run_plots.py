"""The figures of a run, drawn from its folder."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from matplotlib.figure import Figure
from pydantic import ValidationError

from agents.config.base import parse_seconds
from cosim.core.clock import to_ms
from cosim.core.errors import InputError
from cosim.report.downsample import Reducer
from cosim.report.dynamics_plots import draw_dynamics
from cosim.report.gaps import Gaps
from cosim.report.gridmap import draw_grid, worst_voltages
from cosim.report.series_plots import draw_series
from cosim.report.timeline import BRANCHES, Timeline
from cosim.results.folder import RunFolder
from cosim.scenario.document import parse_document
from cosim.scenario.model import Time


class RunPlots:
    """Draws the figures of a run that has at least one step. Raises InputError if its folder lacks what they need."""

    def __init__(self, result: RunFolder) -> None:
        # The scenario is read as plain data: loading it would import the classes that it names.
        path = result.folder / "scenario.yaml"
        if result.folder.resolve().parent.name == "runs" and result.tables == ["events"]:
            raise InputError(f"{result.folder}: its study kept no tables; for a page, do: gridloop run {path}")
        try:
            self.scenario = parse_document(path.read_bytes(), str(path)).data
            self.time = Time.model_validate(self.scenario["time"])
        except (OSError, KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{path}: is missing, or not as the run wrote it; run the scenario again") from error
        assert self.time.start is not None
        self.zone = ZoneInfo(self.time.zone)
        self.reducer = Reducer(result, to_ms(self.time.start, self.zone), round(self.time.step * 1000))
        self.events, self._layout = result.table("events"), result.read_json("layout.json")
        self._result, self._is_dynamic = result, "machines" in self._layout

    def grid(self) -> Figure:
        """The map of the grid, with each bus's worst voltage."""
        worst = worst_voltages(self.reducer, np.array(self._layout["band_pu"]))
        return draw_grid(self._layout, worst, np.zeros(len(worst), bool) if self._is_dynamic else self._gaps.dead_buses)

    def timeline(self) -> Figure:
        """The main quantities over time."""
        layout = self._layout
        if self._is_dynamic:
            return draw_dynamics(self.reducer, layout["machines"], layout["f_hz"], self.events)
        return Timeline(self.reducer, layout, self._gaps, _loading_limits(layout, self.scenario)).draw(
            self.events, self.zone
        )

    def series(self, names: Sequence[str]) -> Figure:
        """A panel for each logged signal or `table.column`."""
        period_s = parse_seconds(self.scenario["controller"].get("period", self.scenario["time"]["step"]))
        return draw_series(
            self._result, self.reducer, names, None if self._is_dynamic else self.zone, round(period_s / self.time.step)
        )

    @cached_property
    def _gaps(self) -> Gaps:
        return Gaps.of(self.reducer)


def _loading_limits(layout: dict[str, Any], scenario: dict[str, Any]) -> dict[str, Any]:
    """The loading limits in percent by branch table. If the layout has none, the scenario's one limit applies."""
    return layout.get("max_loading_percent") or dict.fromkeys(BRANCHES, scenario["objective"]["max_loading_percent"])
