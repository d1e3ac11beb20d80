"""What a network must satisfy before it is simulated, wherever it came from."""

import numpy as np
import pandapower as pp
import pandas as pd
from numpy.typing import ArrayLike

from cosim.grids.columns import flags, numbers
from cosim.grids.errors import GridFileError, shown, wrap_errors

# pandapower allocates arrays as long as the highest bus index.
MAX_BUS_INDEX = 99_999_999
# For each table, the columns that name a bus, those that must be above zero, and those that must be finite.
ELEMENTS = {
    "bus": ("", "vn_kv", ""),
    "line": ("from_bus to_bus", "parallel", "length_km r_ohm_per_km x_ohm_per_km c_nf_per_km g_us_per_km"),
    "trafo": (
        "hv_bus lv_bus",
        "sn_mva vn_hv_kv vn_lv_kv parallel df",
        "vk_percent vkr_percent pfe_kw i0_percent shift_degree",
    ),
    "trafo3w": (
        "hv_bus mv_bus lv_bus",
        "sn_hv_mva sn_mv_mva sn_lv_mva vn_hv_kv vn_mv_kv vn_lv_kv",
        "vk_hv_percent vk_mv_percent vk_lv_percent vkr_hv_percent vkr_mv_percent vkr_lv_percent "
        "pfe_kw i0_percent shift_mv_degree shift_lv_degree",
    ),
    "impedance": ("from_bus to_bus", "sn_mva", "rft_pu xft_pu rtf_pu xtf_pu gf_pu bf_pu gt_pu bt_pu"),
    "dcline": ("from_bus to_bus", "vm_from_pu vm_to_pu", "p_mw loss_percent loss_mw"),
    "switch": ("bus", "", "element"),
    "ext_grid": ("bus", "vm_pu", "va_degree"),
    "gen": ("bus", "vm_pu", "p_mw scaling"),
    "load": ("bus", "", "p_mw q_mvar scaling const_z_p_percent const_i_p_percent const_z_q_percent const_i_q_percent"),
    "sgen": ("bus", "", "p_mw q_mvar scaling"),
    "storage": ("bus", "", "p_mw q_mvar scaling"),
    "motor": ("bus", "cos_phi efficiency_percent", "pn_mech_mw loading_percent scaling"),
    "shunt": ("bus", "", "p_mw q_mvar step"),
    "ward": ("bus", "", "ps_mw qs_mvar pz_mw qz_mvar"),
    "xward": ("bus", "vm_pu", "ps_mw qs_mvar pz_mw qz_mvar r_ohm x_ohm"),
    "svc": ("bus", "", "x_l_ohm x_cvar_ohm"),
    "tcsc": ("from_bus to_bus", "", "x_l_ohm x_cvar_ohm"),
    "ssc": ("bus", "", "r_ohm x_ohm"),
    "vsc": ("bus", "", "r_ohm x_ohm"),
    "asymmetric_load": ("bus", "", ""),
    "asymmetric_sgen": ("bus", "", ""),
    "poly_cost": ("", "", "element cp0_eur cp1_eur_per_mw cp2_eur_per_mw2"),
    "pwl_cost": ("", "", "element"),
}
_SWITCHED = {"b": "bus", "l": "line", "t": "trafo", "t3": "trafo3w"}
_TAP_KEYWORDS = {"tap_side": ("hv", "mv", "lv"), "tap_changer_type": ("Ratio", "Symmetrical", "Ideal", "Tabular")}
PRICED = {name: name for name in ("gen", "sgen", "ext_grid", "load", "storage", "dcline")}


def check_net(net: pp.pandapowerNet, phases: int = 1) -> None:
    """Raises ValueError for the first error in the data, with its table and element. The network is left as it is."""
    with wrap_errors("not a usable pandapower network", "check it with pandapower.runpp"):
        _check_network_settings(net)
        used = [name for name in ELEMENTS if len(net[name])]
        for name in used:
            twice = net[name].index.duplicated()
            _refuse(net[name], name, twice, "the index is used twice; give each row its own")
        outside = (net.bus.index < 0) | (net.bus.index > MAX_BUS_INDEX)
        _refuse(net.bus, "bus", outside, f"the index is out of range; number the buses from 0 to {MAX_BUS_INDEX:,}")
        for name in used:
            _check_parameters(net, name)
        for name, kinds in (("switch", _SWITCHED), ("poly_cost", PRICED), ("pwl_cost", PRICED)):
            _check_references(net, name, kinds)
        _check_switch_ends(net)
        _check_limits(net)
        _check_impedances(net)
        _check_tap_keywords(net)
        _check_characteristics(net)
        if phases == 1:
            _check_balanced(net)
        _check_slack(net)


def _refuse(table: pd.DataFrame, name: str, bad: ArrayLike, message: str, column: str = "") -> None:
    """Raises GridFileError if any row is `bad`. In `message`, `{}` stands for that row's value of `column`."""
    rows = np.flatnonzero(bad)
    if len(rows):
        value = table[column].iloc[rows[0]] if column else None
        more = f" (and {len(rows) - 1} more)" if len(rows) > 1 else ""
        text = message.format("missing" if pd.isna(value) else shown(value))
        raise GridFileError(f"{name} {table.index[rows[0]]}{more}: {text}")


def _check_network_settings(net: pp.pandapowerNet) -> None:
    if not len(net.bus):
        raise GridFileError("the grid has no buses; save it with its bus table")
    for key in ("sn_mva", "f_hz"):
        if not (pd.api.types.is_number(net[key]) and 0 < net[key] < np.inf):
            raise GridFileError(f"the grid's {key} is {shown(net[key])}; give it a number above zero")


def _check_parameters(net: pp.pandapowerNet, name: str) -> None:
    table = net[name]
    buses, positive, finite = (columns.split() for columns in ELEMENTS[name])
    for column in buses + positive + finite:
        if column not in table:
            raise GridFileError(f"table {name}: there is no column {column}; add it")
        values = pd.to_numeric(table[column], errors="coerce").to_numpy(float, na_value=np.nan)
        _refuse(table, name, ~np.isfinite(values), f"{column} is {{}}; give it a finite number", column)
        if column in positive:
            _refuse(table, name, values <= 0, f"{column} is {{}}; give it a number above zero", column)
        if column in buses:
            unknown = ~np.isin(values, net.bus.index)
            _refuse(table, name, unknown, f"{column} is {{}}, but there is no such bus; correct it or add one", column)


def _check_references(net: pp.pandapowerNet, name: str, kinds: dict[str, str]) -> None:
    table = net[name]
    _refuse(table, name, ~table.et.isin(kinds), f"et is {{}}; use one of {', '.join(kinds)}", "et")
    for kind, target in kinds.items():
        unknown = (table.et == kind) & ~table.element.isin(net[target].index)
        _refuse(table, name, unknown, f"there is no {target} {{}}; correct the element or remove the row", "element")


def _check_switch_ends(net: pp.pandapowerNet) -> None:
    for kind in ("l", "t", "t3"):
        switch, name = net.switch[net.switch.et == kind], _SWITCHED[kind]
        ends = net[name].loc[switch.element, ELEMENTS[name][0].split()].to_numpy()
        apart = (ends != switch.bus.to_numpy()[:, None]).all(axis=1)
        _refuse(switch, "switch", apart, f"its bus is not an end of {name} {{}}; correct bus or element", "element")


def _check_limits(net: pp.pandapowerNet) -> None:
    for name in ("gen", "ext_grid", "sgen", "storage"):
        table = net[name]
        for column in ("p_mw", "q_mvar"):
            crossed = flags(table, "in_service", True) & (
                numbers(table, f"min_{column}") > numbers(table, f"max_{column}")
            )
            _refuse(
                table, name, crossed, f"min_{column} is {{}}, above its max_{column}; correct them", f"min_{column}"
            )
    outside = np.abs(numbers(net.storage, "soc_percent") - 50) > 50
    _refuse(net.storage, "storage", outside, "soc_percent is {}; give it 0 to 100, or leave it blank", "soc_percent")
    _refuse(net.motor, "motor", numbers(net.motor, "cos_phi") > 1, "cos_phi is {}; give it at most 1", "cos_phi")


def _check_impedances(net: pp.pandapowerNet) -> None:
    line = net.line
    short = line.in_service & ((line.length_km == 0) | ((line.r_ohm_per_km == 0) & (line.x_ohm_per_km == 0)))
    _refuse(line, "line", short, "it has no impedance; give it one, or replace it with a closed switch")
    for name, side in (("trafo", ""), ("trafo3w", "_hv"), ("trafo3w", "_mv"), ("trafo3w", "_lv")):
        table, vk, vkr = net[name], f"vk{side}_percent", f"vkr{side}_percent"
        bad = table.in_service & ((table[vk] == 0) | (table[vkr].abs() > table[vk].abs()))
        _refuse(table, name, bad, f"{vk} is {{}}; make it non-zero and at least {vkr}", vk)


def _check_tap_keywords(net: pp.pandapowerNet) -> None:
    """Checks the keywords of tap changers. pandapower silently ignores one that is in another letter case."""
    for name in ("trafo", "trafo3w"):
        for column in net[name].columns.intersection(list(_TAP_KEYWORDS)):
            words, given = _TAP_KEYWORDS[column], net[name][column].astype(str)
            near = given.str.strip().str.lower().isin([word.lower() for word in words]) & ~given.isin(words)
            _refuse(net[name], name, near, f"{column} is {{}}; write one of {', '.join(words)}", column)


def _check_characteristics(net: pp.pandapowerNet) -> None:
    """Where a step has no row, pandapower silently takes a short-circuit voltage of 1 % or leaves the shunt out."""
    for name, flag, step, source in (
        ("trafo", "tap_dependency_table", "tap_pos", "trafo_characteristic_table"),
        ("trafo3w", "tap_dependency_table", "tap_pos", "trafo_characteristic_table"),
        ("shunt", "step_dependency_table", "step", "shunt_characteristic_table"),
    ):
        if flag in net[name] and len(table := net[name][net[name][flag].isin([True])]):
            rows = net.get(source, pd.DataFrame()).reindex(columns=["id_characteristic", "step"]).dropna()
            known = set(rows.itertuples(index=False, name=None))
            wanted = table.reindex(columns=["id_characteristic_table", step]).itertuples(index=False, name=None)
            message = f"{source} has no row for its id_characteristic_table at {step} {{}}; add one or unset {flag}"
            _refuse(table, name, [pair not in known for pair in wanted], message, step)


def _check_balanced(net: pp.pandapowerNet) -> None:
    found = []
    for name in ("asymmetric_load", "asymmetric_sgen"):
        if len(index := net[name].index[net[name].in_service.to_numpy(bool)]):
            more = f" and {len(index) - 10} more" if len(index) > 10 else ""
            found.append(f"{name} {', '.join(map(str, index[:10]))}{more}")
    if found:
        raise GridFileError(
            f"{' and '.join(found)}: in service, but the model is balanced; set `phases: 3`, "
            "or replace each with a load or sgen of its three phases' sum"
        )


def _check_slack(net: pp.pandapowerNet) -> None:
    live = net.bus.index[net.bus.in_service.to_numpy(bool)]
    sources = (net.ext_grid, net.gen[net.gen.slack.isin([True])])
    if not any((table.in_service & table.bus.isin(live)).any() for table in sources):
        raise GridFileError(
            "no slack is in service; put an ext_grid, or a gen with slack=True, on a bus that is in service"
        )
