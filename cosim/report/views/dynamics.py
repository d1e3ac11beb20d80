"""A dynamic run: the machines' frequencies, angles, voltages, powers and signals."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from agents.grid.arrays import Floats
from cosim.models.dynamic.metrics import frequency_deviation_hz
from cosim.report.panels import COLOURS, Curve, Panel, Term, View


def dynamics(layout: Mapping[str, Any]) -> View:
    """The view Dynamics, from the run's `layout.json`.

    With more machines than colours, their mean and their range are shown.
    """
    machines, f_hz = layout["machines"], layout["f_hz"]

    def panel(title: str, unit: str, column: str, of: Callable[[Floats], Floats] = np.asarray) -> Panel:
        keys, optional = (f"gen.{column}",), column in ("exciter_pu", "governor_pu")
        if len(machines) > len(COLOURS):
            return Panel(title, unit, [Curve(f"all {len(machines)} machines", [Term(keys, of)], optional=optional)])
        curves = [
            Curve(f"gen {index}", [Term(keys, lambda x, row=row: of(x)[:, [row]])], COLOURS[row], optional=optional)
            for row, index in enumerate(machines)
        ]
        return Panel(title, unit, curves)

    def from_mean_mhz(speed_pu: Floats) -> Floats:
        return np.where(np.isnan(speed_pu), np.nan, 1000 * frequency_deviation_hz(speed_pu, f_hz))

    panels = [
        panel("Frequency minus the machines' mean", "mHz", "speed_pu", from_mean_mhz),
        panel("Frequency", "Hz", "speed_pu", lambda speed_pu: speed_pu * f_hz),
        panel("Rotor angle from the mean", "degree", "delta_degree"),
        panel("Terminal voltage", "pu", "vm_pu"),
        panel("Active power", "MW", "p_mw"),
        panel("Signal to the exciter", "pu", "exciter_pu"),
        panel("Signal to the governor", "pu", "governor_pu"),
    ]
    return View("Dynamics", panels)
