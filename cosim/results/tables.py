"""The tables that a run may have beside those of the grid's elements."""

from functools import partial

from cosim.diagnosis import diagnosis_log
from cosim.hardware.recording import hardware_tables
from cosim.results import setpoints
from cosim.results.journal import Header
from cosim.results.recorder import Recorder, TableMaker, rows_table
from cosim.simulation.build import ResolvedScenario


def recorder_for(world: ResolvedScenario, header: Header, only_events: bool = False) -> Recorder:
    makers: dict[str, TableMaker] = {
        setpoints.TABLE: partial(setpoints.setpoint_table, world),
        diagnosis_log.TABLE: partial(rows_table, diagnosis_log.SCHEMA),
        **hardware_tables(header.points),
    }
    return Recorder(world, header.columns, {name: makers[name] for name in header.more_tables}, only_events)
