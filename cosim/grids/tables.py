"""A pandapower network as the plain arrays that agents and the simulation work on."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd

from agents.grid.arrays import Bools, Floats
from agents.grid.circuit import Circuit
from agents.grid.tables import (
    Batteries,
    Branches,
    Buses,
    Grid,
    Inverters,
    Loads,
    Sources,
    Switches,
    Table,
    ThreeWindingTransformers,
    Transformers,
)
from agents.powerflow.voltage_dependence import SHARES
from cosim.grids.columns import PlainTable, common, flags, numbers, texts
from cosim.grids.controllers import TAP_BAND, movable_taps
from cosim.grids.costs import cost_curves, has_placeholder_slack
from cosim.grids.defaults import (
    DEFAULT_BAND_PU,
    DEFAULT_LOADING_PERCENT,
    EFFICIENCY,
    START_SOC_PERCENT,
    TAP_DEADBAND,
    VOLT_VAR,
    VOLT_WATT,
    q_range_mvar,
)
from cosim.grids.fixed import fixed_loads
from cosim.grids.heat_pumps import heat_pump_frame, heat_pumps_of
from cosim.grids.matpower import UNRATED
from cosim.grids.names import element_names
from cosim.grids.ppc import circuit_of
from cosim.grids.three_phase.feeder import with_feeder_settings


def fold_scaling(net: pp.pandapowerNet) -> None:
    """Multiplies `p_mw` and `q_mvar` by `scaling` and sets that to 1, so that they are the actual powers."""
    for name in ("load", "sgen", "storage", "gen"):
        table = net[name]
        for column in table.columns.intersection(["p_mw", "q_mvar"]):
            table[column] = numbers(table, column, 0.0) * numbers(table, "scaling", 1.0)
        table["scaling"] = 1.0


def treat_as_simbench(net: pp.pandapowerNet) -> None:
    """Clears the limits and battery states that SimBench gives for its own studies, so that our defaults apply."""
    limits = ["min_p_mw", "max_p_mw", "min_q_mvar", "max_q_mvar"]
    of_storage = [*limits, "soc_percent", "efficiency_percent", "self-discharge_percent_per_day"]
    blanked = {"storage": of_storage, "sgen": limits, "ext_grid": limits, "trafo": ["max_loading_percent"]}
    for name, columns in blanked.items():
        net[name] = net[name].assign(**dict.fromkeys(net[name].columns.intersection(columns), np.nan))
    net.storage[["p_mw", "q_mvar"]] = 0.0
    for name in net.keys() & {"measurement", "loadcases", "substation"}:
        net[name] = net[name].iloc[:0]


def without_reactive_limits(grid: Grid) -> Grid:
    """The grid with no reactive limits on generators. SimBench's voltage set-points need Q far beyond them."""
    unlimited = np.full(len(grid.gen), np.inf)
    return replace(grid, gen=replace(grid.gen, min_q_mvar=-unlimited, max_q_mvar=unlimited))


def grid_of(net: pp.pandapowerNet, band: Any, loading: Any = "grid") -> Grid:
    """The network as a `Grid`. `band` and `loading` are the objective's `vm_pu` and `max_loading_percent`."""
    circuit = circuit_of(net)
    lines = len(net.line)
    line = _branches(net.line, "from_bus", "to_bus", circuit, slice(0, lines))
    trafo = _branches(net.trafo, "hv_bus", "lv_bus", circuit, slice(lines, lines + len(net.trafo)))
    load_mva = np.hypot(net.load.p_mw, net.load.q_mvar).to_numpy(float)
    shares = {name: numbers(net.load, f"{name}_percent", 0.0) / 100 for name in SHARES}
    loads = Loads(**common(net.load), **shares, sn_mva=np.maximum(numbers(net.load, "sn_mva", 0.0), load_mva))
    grid = Grid(
        bus=_buses(net, band),
        line=Branches(**line, max_loading_percent=_loading_limit(net.line, loading)),
        trafo=Transformers(**trafo, **_taps(net), max_loading_percent=_loading_limit(net.trafo, loading)),
        trafo3w=ThreeWindingTransformers(
            **common(net.trafo3w, "hv_bus"), max_loading_percent=_loading_limit(net.trafo3w, loading)
        ),
        impedance=Table(**common(net.impedance, "from_bus")),
        switch=Switches(**common(net.switch), closed=flags(net.switch, "closed", True)),
        load=loads,
        charger=loads.take(np.zeros(0, int)),
        heat_pump=heat_pumps_of(net),
        sgen=_inverters(net),
        storage=_batteries(net.storage),
        gen=_sources(net, "gen"),
        ext_grid=_sources(net, "ext_grid"),
        circuit=circuit,
        supply_mva=_supply_mva(net, circuit),
        **fixed_loads(net),
        dcline=Table(**common(net.dcline, "from_bus")),
    )
    return with_feeder_settings(grid, net)


def plain_net(net: pp.pandapowerNet) -> dict[str, PlainTable]:
    """What a run reads of the network beside its `Grid`: all names, the devices' columns and the buses' coordinates."""
    frames, plain = {**net, "heat_pump": heat_pump_frame(net)}, {}
    for name, frame in frames.items():
        if isinstance(frame, pd.DataFrame) and frame.index.dtype.kind in "iu" and not name.startswith(("res_", "_")):
            is_device = name in ("load", "sgen", "storage", "gen", "ext_grid", "heat_pump")
            columns = {column: numbers(frame, column) for column in frame if is_device and isinstance(column, str)}
            worded = ("name", "type", "profile") if is_device else ("geo",) if name == "bus" else ()
            plain[name] = PlainTable(
                frame.index.to_numpy(np.int64),
                element_names(frames, name),
                {column: values for column, values in columns.items() if not np.isnan(values).all()}
                if is_device
                else None,
                {column: texts(frame, column) for column in worded},
            )
    return plain


def _buses(net: pp.pandapowerNet, band: Any) -> Buses:
    bus, gen = net.bus, net.gen[net.gen.in_service]
    if band == "grid":
        # pandapower writes 0 and 2 where a bus has no limits of its own.
        low, high = numbers(bus, "min_vm_pu", 0.0), numbers(bus, "max_vm_pu", 2.0)
        np.maximum.at(low, bus.index.get_indexer(gen.bus), numbers(gen, "min_vm_pu", 0.0))
        np.minimum.at(high, bus.index.get_indexer(gen.bus), numbers(gen, "max_vm_pu", 2.0))
        low, high = np.where(low > 0, low, DEFAULT_BAND_PU[0]), np.where(high < 2, high, DEFAULT_BAND_PU[1])
    else:
        low, high = np.full(len(bus), band[0]), np.full(len(bus), band[1])
    return Buses(**common(bus, ""), vn_kv=numbers(bus, "vn_kv"), min_vm_pu=low, max_vm_pu=high)


def _loading_limit(frame: pd.DataFrame, loading: Any) -> Floats:
    if loading != "grid":
        return np.full(len(frame), float(loading))
    # pandapower writes 0 where a branch has no limit of its own.
    own = numbers(frame, "max_loading_percent")
    return np.where(np.isfinite(own) & (own > 0), own, DEFAULT_LOADING_PERCENT)


def _branches(frame: pd.DataFrame, start: str, end: str, circuit: Circuit, rows: slice) -> dict[str, Any]:
    z = -1 / np.sqrt(circuit.y[rows, 0, 1] * circuit.y[rows, 1, 0])
    return common(frame, start) | {
        "to_bus": frame[end].to_numpy(np.int64),
        "sn_mva": 100 / circuit.percent[rows].max(axis=1).clip(min=1e-6),
        "r_pu": np.abs(z.real),
        "x_pu": np.abs(z.imag),
    }


def _taps(net: pp.pandapowerNet) -> dict[str, Any]:
    trafo = net.trafo
    neutral = numbers(trafo, "tap_neutral", 0.0)
    position = numbers(trafo, "tap_pos", neutral)
    step_percent = numbers(trafo, "tap_step_percent", 0.0)
    low, high = (numbers(trafo, column) for column in TAP_BAND)
    regulated = (low <= high) & movable_taps(net)
    return {
        "tap_pos": position,
        "tap_min": numbers(trafo, "tap_min", position),
        "tap_max": numbers(trafo, "tap_max", position),
        "tap_neutral": neutral,
        "tap_step_percent": step_percent,
        "tap_on_hv": trafo.tap_side.astype(str).to_numpy() != "lv",
        "controllable": regulated,
        "vm_pu": np.where(regulated, (low + high) / 2, 1.0),
        "deadband_pu": np.where(low < high, (high - low) / 2, TAP_DEADBAND * np.abs(step_percent) / 100),
    }


def _inverters(net: pp.pandapowerNet) -> Inverters:
    """The table `sgen`. Its limits include the grid's own set-point, so that a run without control equals `runpp`."""
    sgen = net.sgen
    p_mw, q_mvar, costs = numbers(sgen, "p_mw"), numbers(sgen, "q_mvar"), cost_curves(net, "sgen")
    max_p_mw = np.maximum(numbers(sgen, "max_p_mw", np.inf), p_mw)
    firm = flags(sgen, "controllable", False) & ~np.isnan(costs["cost"][:, 0]) & np.isfinite(max_p_mw)
    min_p_mw = np.nan_to_num(numbers(sgen, "min_p_mw", p_mw.clip(max=0)), neginf=0)
    # An inverter with no `sn_mva` gets the apparent power that its limits need.
    largest_mvar = np.max([_magnitude(sgen, column) for column in ("q_mvar", "min_q_mvar", "max_q_mvar")], axis=0)
    needed_mva = np.hypot(np.where(firm, np.maximum(max_p_mw, -min_p_mw), p_mw), largest_mvar)
    rated = numbers(sgen, "sn_mva", 0.0)
    sn_mva = np.where(rated > 0, np.maximum(rated, np.hypot(p_mw, q_mvar)), needed_mva)
    min_q_mvar, max_q_mvar = q_range_mvar(sgen, sn_mva)
    return Inverters(
        **common(sgen),
        sn_mva=sn_mva,
        min_p_mw=min_p_mw,
        max_p_mw=max_p_mw,
        firm=firm,
        min_q_mvar=min_q_mvar,
        max_q_mvar=max_q_mvar,
        q_mvar=q_mvar,
        controllable=np.ones(len(sgen), bool),
        volt_var=np.tile(VOLT_VAR, (len(sgen), 1, 1)),
        volt_watt=np.tile(VOLT_WATT, (len(sgen), 1, 1)),
        **costs,
    )


def _magnitude(frame: pd.DataFrame, column: str) -> Floats:
    """A column without its signs, and 0 where it is blank or infinite."""
    return np.nan_to_num(np.abs(numbers(frame, column)), posinf=0.0)


def _batteries(storage: pd.DataFrame) -> Batteries:
    """The table `storage`. Its limits always include 0 and the grid's own set-point."""
    p_mw, q_mvar, rated = (numbers(storage, column, 0.0) for column in ("p_mw", "q_mvar", "sn_mva"))
    largest = np.max([_magnitude(storage, column) for column in ("max_p_mw", "min_p_mw", "p_mw")], axis=0)
    limit_mw = np.where(rated > 0, np.sqrt((rated**2 - q_mvar**2).clip(min=0)), largest)
    min_p_mw = np.minimum(numbers(storage, "min_p_mw", -limit_mw).clip(-limit_mw, 0), p_mw)
    max_p_mw = np.maximum(numbers(storage, "max_p_mw", limit_mw).clip(0, limit_mw), p_mw)
    # Without a rating of its own, it is large enough for its limits.
    most_mvar = np.maximum(_magnitude(storage, "min_q_mvar"), _magnitude(storage, "max_q_mvar")) * (rated <= 0)
    rating_mva = np.maximum(rated, np.hypot(np.maximum(max_p_mw, -min_p_mw), np.maximum(np.abs(q_mvar), most_mvar)))
    min_q_mvar, max_q_mvar = q_range_mvar(storage, rating_mva)
    return Batteries(
        **common(storage),
        p_mw=p_mw,
        q_mvar=q_mvar,
        rating_mva=rating_mva,
        min_q_mvar=min_q_mvar,
        max_q_mvar=max_q_mvar,
        min_p_mw=min_p_mw,
        max_p_mw=max_p_mw,
        min_e_mwh=numbers(storage, "min_e_mwh", 0.0),
        max_e_mwh=_magnitude(storage, "max_e_mwh").clip(min=1e-12),
        efficiency=np.full(len(storage), EFFICIENCY),
        soc_percent=numbers(storage, "soc_percent", START_SOC_PERCENT),
        controllable=np.ones(len(storage), bool),
    )


def _sources(net: pp.pandapowerNet, name: str) -> Sources:
    frame, costs = net[name], cost_curves(net, name)
    may_export = name == "ext_grid" and has_placeholder_slack(net)
    min_q_mvar, max_q_mvar = numbers(frame, "min_q_mvar", -np.inf), numbers(frame, "max_q_mvar", np.inf)
    return Sources(
        **common(frame),
        vm_pu=numbers(frame, "vm_pu", 1.0),
        va_degree=numbers(frame, "va_degree", 0.0) * (name == "ext_grid"),
        p_mw=numbers(frame, "p_mw", 0.0),
        min_p_mw=np.where(may_export, -np.inf, numbers(frame, "min_p_mw", -np.inf)),
        max_p_mw=numbers(frame, "max_p_mw", np.inf),
        min_q_mvar=min_q_mvar,
        max_q_mvar=max_q_mvar,
        q_split_mvar=np.column_stack([min_q_mvar, max_q_mvar]),
        slack=flags(frame, "slack", name == "ext_grid"),
        slack_weight=numbers(frame, "slack_weight", 1.0),
        **costs,
        # An external grid with a cost stands for a power station, whose voltage is the operator's to set.
        controllable=flags(frame, "controllable", True) if name == "gen" else ~np.isnan(costs["cost"][:, 0]),
    )


def _supply_mva(net: pp.pandapowerNet, circuit: Circuit) -> float:
    """The rating of the transformers that the external grid feeds directly, else the total load."""
    side = circuit.busbars(net.switch.closed.to_numpy(bool))
    upstream = side[net.bus.index.get_indexer(net.ext_grid.bus[net.ext_grid.in_service])]

    def fed(frame: pd.DataFrame) -> Bools:
        return np.isin(side[net.bus.index.get_indexer(frame.hv_bus)], upstream)

    trafo, three = net.trafo[net.trafo.in_service & (net.trafo.sn_mva < UNRATED)], net.trafo3w[net.trafo3w.in_service]
    rating = (trafo.sn_mva * trafo.parallel)[fed(trafo)].sum() + three.sn_hv_mva[fed(three)].sum()
    return float(rating or net.load.p_mw[net.load.in_service].abs().sum() or 1.0)
