"""The safety step's view of areas that the coordinator cannot measure or command in this period."""

from dataclasses import replace

import numpy as np

from agents.devices.battery import SelfConsumption
from agents.devices.hold import VALID_PERIODS
from agents.estimation.causes import Causes, Effects
from agents.estimation.estimate import Uncertainty
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Complexes, Floats, Signals
from agents.grid.tables import Grid
from agents.objectnet.feeder_record import FeederRecord

_TABLES = ("sgen", "storage", "heat_pump", "gen", "ext_grid", "trafo")
LOST_PERIODS = 2
"""On a lossy network, the margins allow for the change of the loads over this many periods."""
LOAD_STD, GENERATION_STD = 0.2, 0.04
"""The standard deviation of an area's powers while it is out of contact, as a share of those powers."""


class ExtrapolationErrors:
    """The uncertainty of extrapolated powers, from which the estimator's margins follow."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._causes = grid, Causes(grid)

    def out_of_contact(self, buses: Bools, state: Signals) -> Uncertainty:
        """At these buses, all loads have one common error, and all available powers another."""
        at_load, at_sgen = (buses[self._grid.bus.rows(table.bus)] for table in (self._grid.load, self._grid.sgen))
        load_mva = LOAD_STD * _load_mva(state) * at_load
        return self._of(load_mva[:, None], GENERATION_STD * state["sgen.p_available_mw"] * at_sgen)

    def of_lost_packets(self, record: FeederRecord, state: Signals) -> Uncertainty:
        """Any set-point may be one that was made for the loads of a few periods ago. Each load has its own error."""
        load_mva = self._causes.independent(np.sqrt(LOST_PERIODS * record.load_variance) * _load_mva(state))
        return self._of(load_mva, np.zeros(len(self._grid.sgen)))

    def _of(self, load_mva: Complexes, sgen_mw: Floats) -> Uncertainty:
        """The causes are the columns of `load_mva`, and one for all inverters. None is a state of the filter."""
        count = self._causes.count
        of_loads = np.pad(load_mva, ((0, 0), (count, 2)))
        of_sgens = np.pad(sgen_mw[:, None], ((0, 0), (of_loads.shape[1] - 2, 1)))
        return Uncertainty(self._causes, Effects(of_loads, of_sgens), np.zeros(count), np.zeros((count, count)), 0.0)


def _load_mva(state: Signals) -> Complexes:
    return state["load.p_mw"] + 1j * state["load.q_mvar"]


def with_fixed_devices(
    whole: Area, unreached: Bools, held: Bools, record: FeederRecord, state: Signals, plan: Signals
) -> tuple[Area, dict[str, Floats]]:
    """The area of the whole grid and the plan, in which the devices at the `unreached` buses cannot be moved.

    At the `held` buses, batteries and inverters keep their last set-points. At the others, batteries follow their local
    rule, and inverters have the reactive power of the grid file. No unreached inverter is expected to curtail.
    """
    grid = whole.grid

    def at(buses: Bools, table: str) -> Bools:
        return buses[grid.bus.rows(grid[table].bus)]

    local_mw = SelfConsumption(grid).p_mw(state["sgen.p_available_mw"], state["load.p_mw"])
    storage_mw = np.where(at(held, "storage"), record.storage_mw, local_mw)
    sgen_mvar = np.where(at(held, "sgen"), record.sgen_mvar, grid.sgen.q_mvar)
    tables = {name: getattr(grid, name) for name in _TABLES}
    tables = {
        name: replace(each, controllable=each.controllable & ~at(unreached, name)) for name, each in tables.items()
    }
    tables["storage"] = replace(
        tables["storage"], p_mw=np.where(grid.storage.controllable, storage_mw, grid.storage.p_mw)
    )
    tables["sgen"] = replace(tables["sgen"], q_mvar=np.where(grid.sgen.controllable, sgen_mvar, grid.sgen.q_mvar))
    left_alone = {"charger.min_p_mw": "charger.max_p_mw", "gen.p_mw": "gen.p_mw", "trafo.tap_pos": "trafo.tap_pos"}
    fixed = {
        key: np.where(at(unreached, key.partition(".")[0]), state[source], plan[key])
        for key, source in left_alone.items()
    }
    return replace(whole, grid=replace(grid, **tables)), {**plan, **fixed}


def still_held(area: Area, record: FeederRecord) -> Bools:
    """For each area, whether the set-points that it was last given are still in force."""
    return record.time_s - record.commanded_s < (VALID_PERIODS - 0.5) * area.period_s
