"""The columns of the tables of grid elements."""

from agents.grid.tables import FIXED_LOADS

RESULTS = {
    "bus": ("vm_pu", "va_degree"),
    "line": ("loading_percent", "pl_mw", "p_from_mw", "q_from_mvar", "i_ka"),
    "trafo": ("loading_percent", "pl_mw", "p_hv_mw", "q_hv_mvar"),
    "trafo3w": ("loading_percent", "pl_mw"),
    "impedance": ("pl_mw",),
    "load": ("p_mw", "q_mvar"),
    "sgen": ("p_mw", "q_mvar"),
    "storage": ("p_mw",),
    "gen": ("p_mw", "q_mvar"),
    "ext_grid": ("p_mw", "q_mvar"),
    **dict.fromkeys(FIXED_LOADS, ("p_mw", "q_mvar")),
    "dcline": ("p_from_mw", "pl_mw"),
}
"""What a steady-state power flow gives. The signal table declares these columns, and the other recorded ones."""

OTHER_TABLES = (
    *("events", "violations", "bill", "cost", "network", "setpoint", "signal"),
    *("diagnosis", "pace", "agents", "points", "exchanges"),
)
"""The tables of a run folder that are neither of grid elements nor of the prices."""
