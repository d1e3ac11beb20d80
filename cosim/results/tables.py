"""The tables that a run may have beside those of the grid's elements."""

from functools import partial

from cosim.grids.context import GridContext
from cosim.results import diagnosis_table, setpoints, signal_table
from cosim.results.hardware_tables import hardware_tables
from cosim.results.journal import Header
from cosim.results.metrics import Metrics
from cosim.results.recorder import Recorder, TableMaker, rows_table


def recorder_for(grid_context: GridContext, metrics: Metrics, header: Header, only_events: bool = False) -> Recorder:
    """A recorder that makes the tables that `header` names."""
    makers: dict[str, TableMaker] = {
        setpoints.TABLE: partial(setpoints.setpoint_table, grid_context),
        signal_table.TABLE: partial(signal_table.signal_table, grid_context.clock),
        diagnosis_table.TABLE: partial(rows_table, diagnosis_table.SCHEMA),
        **hardware_tables(header.points),
    }
    return Recorder(
        grid_context, metrics, header.columns, {name: makers[name] for name in header.more_tables}, only_events
    )
