"""The columns of the tables of grid elements."""

from agents.grid.tables import FIXED_LOADS

RESULTS = {
    "bus": ("vm_pu", "va_degree"),
    "line": ("loading_percent", "pl_mw"),
    "trafo": ("loading_percent", "pl_mw"),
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

_MORE = {
    "line": ("in_service",),
    "trafo": ("in_service", "tap_pos"),
    "load": ("p_demand_mw",),
    "sgen": ("p_available_mw", "in_service"),
    "storage": ("soc_percent", "value_eur_per_kwh"),
    "gen": ("vm_pu", "in_service"),
    "ext_grid": ("vm_pu",),
}
COLUMNS = {table: columns + _MORE.get(table, ()) for table, columns in RESULTS.items()}
COLUMNS["charger"] = ("p_mw", "deferred_mwh")
