"""The safety step's view of areas that the coordinator cannot measure or command in this period."""

from dataclasses import replace

import numpy as np

from agents.devices.battery import SelfConsumption
from agents.devices.hold import VALID_PERIODS
from agents.estimation.causes import Causes, Effects
from agents.estimation.estimate import Uncertainty
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.tables import Grid
from agents.objectnet.feeder_record import FeederRecord

_TABLES = ("sgen", "storage", "heat_pump", "gen", "ext_grid", "trafo")
LOAD_STD, GENERATION_STD = 0.2, 0.04
"""The standard deviation of an extrapolated power, as a share of that power."""


class ExtrapolationErrors:
    """The uncertainty of extrapolated powers, from which the estimator's margins follow."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._causes = grid, Causes(grid)

    def of(self, buses: Bools, state: Signals) -> Uncertainty:
        """At these buses, all loads have one common error, and all available powers another."""
        grid, count = self._grid, self._causes.count
        load_mva, sgen_mw = np.zeros((len(grid.load), count + 3), complex), np.zeros((len(grid.sgen), count + 3))
        at_load, at_sgen = (buses[grid.bus.rows(table.bus)] for table in (grid.load, grid.sgen))
        load_mva[:, count] = LOAD_STD * (state["load.p_mw"] + 1j * state["load.q_mvar"]) * at_load
        sgen_mw[:, count + 1] = GENERATION_STD * state["sgen.p_available_mw"] * at_sgen
        return Uncertainty(self._causes, Effects(load_mva, sgen_mw), np.zeros(count), np.zeros((count, count)), 0.0)


def with_fixed_devices(
    whole: Area, unreached: Bools, held: Bools, record: FeederRecord, state: Signals, plan: Signals
) -> tuple[Area, dict[str, Floats]]:
    """The area of the whole grid and the plan, in which the devices at the `unreached` buses cannot be moved.

    Their batteries and reactive power keep the last set-points at the `held` buses, and elsewhere follow the local rule
    for batteries and the grid's own value. No inverter there is expected to curtail.
    """
    grid = whole.grid

    def at(buses: Bools, table: str) -> Bools:
        return buses[grid.bus.rows(grid[table].bus)]

    local_mw = SelfConsumption(grid).p_mw(state["sgen.p_available_mw"], state["load.p_mw"])
    storage_mw = np.where(at(held, "storage"), record.storage_mw, local_mw)
    sgen_mvar = np.where(at(held, "sgen"), record.sgen_mvar, grid.sgen.q_mvar)
    tables = {
        name: replace(grid[name], controllable=grid[name].controllable & ~at(unreached, name)) for name in _TABLES
    }  # type: ignore[attr-defined, call-arg]
    tables["storage"] = replace(
        tables["storage"], p_mw=np.where(grid.storage.controllable, storage_mw, grid.storage.p_mw)
    )  # type: ignore[call-arg]
    tables["sgen"] = replace(tables["sgen"], q_mvar=np.where(grid.sgen.controllable, sgen_mvar, grid.sgen.q_mvar))  # type: ignore[call-arg]
    left_alone = {"charger.min_p_mw": "charger.max_p_mw", "gen.p_mw": "gen.p_mw", "trafo.tap_pos": "trafo.tap_pos"}
    fixed = {
        key: np.where(at(unreached, key.partition(".")[0]), state[source], plan[key])
        for key, source in left_alone.items()
    }
    return replace(whole, grid=replace(grid, **tables)), {**plan, **fixed}  # type: ignore[arg-type]


def still_held(area: Area, record: FeederRecord) -> Bools:
    """For each area, whether the set-points that it was last given are still in force."""
    return record.time_s - record.commanded_s < (VALID_PERIODS - 0.5) * area.period_s
