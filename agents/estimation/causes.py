"""The filter's state variables. Each is a *cause* of a difference between the grid and its forecast and model.

A *zone* is a group of neighbouring loads, or of neighbouring lines; see `zones`. The causes are, in this order:

1. The deviation of each zone's load from its forecast.
2. One deviation that all loads have in common.
3. One deviation of all loads' reactive power.
4. One deviation of all generation that is not measured.
5. For each zone of lines, the logarithm of the factor on their impedances.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from agents.estimation.kalman import Group
from agents.estimation.sensitivities import Sensitivities
from agents.estimation.zones import load_and_line_zones
from agents.grid.arrays import Complexes, Floats, Signals
from agents.grid.tables import Grid
from agents.powerflow.flow import PowerFlow
from agents.powerflow.interface import Flow

if TYPE_CHECKING:
    from agents.estimation.phase_sensitivities import PhaseSensitivities

LOAD_FLOOR, SGEN_FLOOR = 0.05, 0.02
"""A deviation is a share of the forecast plus this share of the rating, so that a forecast of 0 can be wrong too."""
COMMON_IMPEDANCE_STD, OWN_IMPEDANCE_STD = 0.2, 0.15
"""The initial standard deviations of the logarithm of impedance: the part that all lines share, and each zone's own."""


@dataclass(frozen=True)
class Effects:
    """What each cause adds to the power of each load and of each inverter, in MVA: (elements, causes)."""

    load_mva: Complexes
    sgen_mw: Floats


class Causes:
    """Turns the filter's state into powers and impedances."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._load_zone, self.line_zone = load_and_line_zones(grid)
        self.load_zones, self.line_zones = (int(zone.max(initial=-1)) + 1 for zone in (self._load_zone, self.line_zone))
        self.groups = [
            Group(self.load_zones, 0.3, 3600.0),
            Group(1, 0.2, 12 * 3600.0),
            Group(1, 0.1, 12 * 3600.0),
            Group(1, 0.4, 3600.0),
        ]
        self.count = self.load_zones + 3 + self.line_zones
        self.impedance_covariance = COMMON_IMPEDANCE_STD**2 + OWN_IMPEDANCE_STD**2 * np.eye(self.line_zones)
        self.is_exact = self.load_zones == len(grid.load) and self.line_zones == len(grid.line)
        """Whether each zone has only one element."""
        carriers = np.concatenate([grid.heat_pump.load, *(table.load for table in grid.custom.values())])
        self._ordinary = grid.load.in_service & ~np.isin(grid.load.index, carriers)

    def scales(self, forecast: Signals) -> dict[str, Floats]:
        """For each forecast, the power in MW or Mvar that a deviation of 1 stands for."""
        load_floor, sgen_floor = LOAD_FLOOR * self._grid.load.sn_mva + 1e-9, SGEN_FLOOR * self._grid.sgen.sn_mva + 1e-9
        floors = {"load.p_mw": load_floor, "load.q_mvar": load_floor, "sgen.p_available_mw": sgen_floor}
        return {key: np.abs(forecast[key]) + floor for key, floor in floors.items()}

    def weights(self, forecast: Signals) -> dict[str, Floats]:
        """For each forecast, the weight of a `Persistence`."""
        loads, key = np.ones(len(self._ordinary)), "sgen.p_available_mw"
        return {"load.p_mw": loads, "load.q_mvar": loads, key: np.abs(forecast[key]) / self.scales(forecast)[key]}

    def effects(self, forecast: Signals, loads: Floats, reactive: Floats, sgens: Floats) -> Effects:
        """`loads`, `reactive` and `sgens` are 1 where the filter estimates that power, and 0 where a meter gives it."""
        scales, zones = self.scales(forecast), self.load_zones
        scale = scales["load.p_mw"] * self._ordinary
        direction = loads + 1j * reactive * np.clip(forecast["load.q_mvar"] / scales["load.p_mw"], -2, 2)
        load_mva = np.zeros((len(scale), self.count), complex)
        load_mva[:, :zones] = self.independent(scale * direction)
        load_mva[:, zones] = scale * direction
        load_mva[:, zones + 1] = 1j * scale * reactive
        sgen_mw = np.zeros((len(sgens), self.count))
        sgen_mw[:, zones + 2] = forecast["sgen.p_available_mw"] * sgens
        return Effects(load_mva, sgen_mw)

    def independent(self, std_mva: Complexes) -> Complexes:
        """(loads, zones): one cause a zone, whose sum varies as much as that of independent loads with these sizes."""
        zone, size = self._load_zone, np.abs(std_mva)
        share = np.sqrt(np.bincount(zone, size**2)) / np.bincount(zone, size).clip(min=1e-30)
        columns = np.zeros((len(zone), self.load_zones), complex)
        columns[np.arange(len(zone)), zone] = std_mva * share[zone]
        return columns

    def sensitivities(
        self, flow: Flow, s: Complexes, v: Complexes, effects: Effects
    ) -> "Sensitivities | PhaseSensitivities":
        """The power flow's sensitivities to each cause. `effects` may have more columns than the filter has states."""
        injected = np.zeros((flow.ports, effects.load_mva.shape[1]), complex)
        for table, mva in (("load", -effects.load_mva), ("sgen", effects.sgen_mw)):
            rows, columns = np.nonzero(mva)
            np.add.at(injected, (flow.port[table][rows], columns), mva[rows, columns])
        log_impedance = np.zeros((len(self.line_zone), injected.shape[1]))
        log_impedance[np.arange(len(log_impedance)), self.count - self.line_zones + self.line_zone] = 1
        if isinstance(flow, PowerFlow):
            return Sensitivities(flow, s, v, injected, log_impedance)
        from agents.estimation.phase_sensitivities import PhaseSensitivities  # It needs SciPy.

        return PhaseSensitivities(cast(Any, flow), s, v, injected, log_impedance)
