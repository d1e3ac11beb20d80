"""The note on grid data that neither a run nor a plain power flow in pandapower or MATPOWER uses."""

from collections.abc import Iterator

import numpy as np
import pandapower as pp
import pandas as pd
from numpy.typing import ArrayLike

from cosim.core.elements import spans
from cosim.grids.columns import flags, numbers
from cosim.grids.dataframes import UNUSED, standard_columns
from cosim.grids.errors import shown
from cosim.grids.heat_pumps import heat_pump_frame

_DRAWING_AND_USED = ("_geodata", "_characteristic_table")
_Q_LIMITS = [f"{end}_q_{side}_mvar" for end in ("min", "max") for side in ("from", "to")]
# For each table, the columns that only other calculations use, such as an optimal power flow.
_COLUMNS = {
    "storage": ["efficiency_percent", "self-discharge_percent_per_day"],
    "switch": ["in_ka"],
    "impedance": ["max_loading_percent"],
    "dcline": ["max_p_mw", *_Q_LIMITS],
}


def unused_note(net: pp.pandapowerNet) -> Iterator[str]:
    """Yields one note that lists the unused data, if there are any. Removes the key `UNUSED` from `net`."""
    if found := [*net.pop(UNUSED, ()), *_tables(net), *_columns(net)]:
        yield f"As in a plain power flow, this content of the grid is not used: {'; '.join(found)}."


def _tables(net: pp.pandapowerNet) -> Iterator[str]:
    pumps = heat_pump_frame(net)
    for name, table in net.items():
        if isinstance(table, pd.DataFrame) and len(table) and not name.startswith(("_", "res_")):
            foreign = not standard_columns(name) and not name.endswith(_DRAWING_AND_USED) and table is not pumps
            if foreign or name in ("measurement", "group"):
                yield f"the table {shown(name)}"


def _columns(net: pp.pandapowerNet) -> Iterator[str]:
    def listed(name: str, rows: ArrayLike, what: str) -> Iterator[str]:
        if len(index := net[name].index[rows & flags(net[name], "in_service", True)]):
            yield f"{what} of {name} {spans(index)}"

    for name, columns in _COLUMNS.items():
        given = {column: np.nan_to_num(numbers(net[name], column), posinf=0, neginf=0) != 0 for column in columns}
        what = ", ".join(column for column in columns if given[column].any())
        yield from listed(name, np.any(list(given.values()), axis=0), what)
    yield from listed("load", flags(net.load, "controllable", False), "controllable and the power limits")
    for name in ("gen", "sgen"):
        yield from listed(name, flags(net[name], "reactive_capability_curve", False), "the reactive capability curve")
    for name in ("trafo", "trafo3w"):
        moved = np.abs(numbers(net[name], "tap_pos") - numbers(net[name], "tap_neutral")) > 0
        untyped = net[name].reindex(columns=["tap_changer_type"]).tap_changer_type.isna().to_numpy()
        untyped = untyped & ~flags(net[name], "tap_dependency_table", False)
        yield from listed(name, moved & untyped, "tap_pos, which has no effect without a tap_changer_type,")
    if not net.user_pf_options.get("consider_line_temperature"):
        heated = numbers(net.line, "temperature_degree_celsius", 20.0) != 20
        yield from listed("line", heated, "temperature_degree_celsius")
