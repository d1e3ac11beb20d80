"""What an area's policy knows of the rest of the feeder. These are sums and means, which name no element."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.objective import exchange_range_mw, pays_tariff
from agents.grid.tables import Grid, Sources
from agents.objectnet import flexibility


@dataclass(frozen=True)
class FeederConstants:
    """The constants of a whole feeder."""

    supply_limit_mva: float
    import_limit_mw: float
    export_limit_mw: float
    """The supply's limit, or the external grid's where that is lower. Both are >= 0."""
    pays_tariff: float
    """1 if the import and export prices apply, else 0."""
    fixed_mw: float
    """The active power that motors and wards draw."""
    efficiency: float
    """The batteries' one-way efficiency, as a mean weighted by their capacities."""
    rated_mva: float
    """The sum of the ratings of all loads, inverters, batteries and chargers, and of the generators' ranges."""
    inverters_mva: float
    controllable_mvar: float
    """The reactive range of all controllable inverters."""
    buses: float
    chargers: float
    ext_grids: float
    supply_taps: float
    """The number of `supply_taps`."""
    buildings: Floats
    """The sums `flexibility.BUILDINGS`."""

    @classmethod
    def of(cls, area: Area) -> Self:
        """The constants of an area that has the whole grid's model."""
        grid, storage, sgen, limit = area.grid, area.grid.storage, area.grid.sgen, area.supply_limit_mva
        least_mw, most_mw = exchange_range_mw(grid)
        ratings = grid.load.sn_mva, sgen.sn_mva, storage.sn_mva, grid.charger.sn_mva, span_mw(grid.gen)
        return cls(
            supply_limit_mva=limit,
            import_limit_mw=float(np.clip(most_mw, 0, limit)),
            export_limit_mw=float(np.clip(-least_mw, 0, limit)),
            pays_tariff=float(pays_tariff(grid)),
            fixed_mw=float(grid.fixed_demand_mw.sum()),
            efficiency=float(storage.efficiency @ storage.max_e_mwh / storage.max_e_mwh.sum()) if len(storage) else 1.0,
            rated_mva=float(sum(rating.sum() for rating in ratings)),
            inverters_mva=float(sgen.sn_mva.sum()),
            controllable_mvar=float(np.maximum(sgen.max_q_mvar, -sgen.min_q_mvar) @ sgen.controllable),
            buses=len(grid.bus),
            chargers=len(grid.charger),
            ext_grids=len(grid.ext_grid),
            supply_taps=float(supply_taps(grid).sum()),
            buildings=flexibility.buildings(grid),
        )

    def as_arrays(self) -> dict[str, Floats]:
        """The constants as they are sent to an agent that has only its own area's model."""
        return {name: np.atleast_1d(np.asarray(value, float)) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Signals) -> Self:
        """The reverse of `as_arrays`. Other keys are ignored."""
        numbers = {name: float(arrays[name][0]) for name in cls.__annotations__ if name != "buildings"}
        return cls(**numbers, buildings=arrays["buildings"])


def supply_taps(grid: Grid) -> np.ndarray:
    """The mask of the controllable transformers that an external grid feeds. The actor moves their taps together."""
    side = grid.circuit.busbars(grid.switch.closed)
    return grid.commanded_taps & np.isin(side[grid.bus.rows(grid.trafo.bus)], side[grid.bus.rows(grid.ext_grid.bus)])


def span_mw(gen: Sources) -> np.ndarray:
    """The width of each generator's dispatch range.

    It is 0 for one without cost or limits, which keeps its schedule.
    """
    span = np.nan_to_num(gen.max_p_mw - gen.min_p_mw, posinf=0)
    return span * (gen.controllable & ~gen.slack & ~np.isnan(gen.cost[:, 0]))
