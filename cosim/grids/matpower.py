"""A MATPOWER case as a pandapower network with the same power flow, limits and costs.

pandapower's `from_ppc` is not used. It puts the ratio of a step-up transformer on the wrong side, makes its charging
inductive, loses the status of a branch between voltage levels, and turns a bus's second generator into an sgen.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd
from numpy.typing import ArrayLike

from agents.grid.arrays import Floats
from cosim.grids import matfile, matlab
from cosim.grids.checks import MAX_BUS_INDEX
from cosim.grids.dataframes import UNUSED, empty_net
from cosim.grids.errors import GridFileError, shown, wrap_errors

# Results in per unit do not depend on the base voltage.
DEFAULT_BASE_KV = 100.0
# pandapower's rating for a branch that has none, in MVA for a transformer and in kA for a line.
UNRATED = 99_999.0
CHARGING_OF = "charging_of_trafo"
"""The column of `shunt` that names the transformer whose charging it stands for."""
_COLUMNS = {
    "bus": "bus_i type Pd Qd Gs Bs area Vm Va baseKV zone Vmax Vmin",
    "gen": "bus Pg Qg Qmax Qmin Vg mBase status Pmax Pmin",
    "branch": "fbus tbus r x b rateA rateB rateC ratio angle status",
    "dcline": "fbus tbus status Pf Pt Qf Qt Vf Vt Pmin Pmax QminF QmaxF QminT QmaxT loss0 loss1",
}
_REQUIRED = ("bus", "gen", "branch")
_READ = ("version", "baseMVA", *_COLUMNS, "gencost", "bus_name")
# Labels, and what a solver writes into a case.
_WITHOUT_EFFECT: tuple[str, ...] = (
    "gentype",
    "genfuel",
    "gen_name",
    "areas",
    "order",
    "et",
    "success",
    "iterations",
    "f",
    "x",
    "om",
)
_WITHOUT_EFFECT += ("mu", "var", "lin", "nle", "nli", "qdc", "raw", "internal")
_MAY_BE_UNSET = {
    "area",
    "Vm",
    "zone",
    "Vmax",
    "Vmin",
    "Qmax",
    "Qmin",
    "mBase",
    "Pmax",
    "Pmin",
    "rateA",
    "rateB",
    "rateC",
    "QminF",
    "QmaxF",
    "QminT",
    "QmaxT",
}
# What pandapower's `to_mpc` adds to a case, and what changes the power flow.
_EXTENSIONS = (
    "branch_g",
    "branch_r_asym",
    "branch_x_asym",
    "branch_g_asym",
    "branch_b_asym",
    "svc",
    "tcsc",
    "ssc",
    "vsc",
)
_PQ, _PV, _REFERENCE, _ISOLATED = 1, 2, 3, 4


def parse_m(content: bytes) -> pp.pandapowerNet:
    """The network in a MATPOWER case that is saved as a MATLAB script. The script is parsed, and not executed."""
    with wrap_errors("not a MATPOWER case", "save it with MATPOWER's savecase"):
        # Other encodings differ only in comments and names.
        return _network(matlab.case_fields(content.decode("utf-8-sig", errors="replace")))


def parse_mat(content: bytes) -> pp.pandapowerNet:
    """The network in a MATPOWER case that is saved as a binary MAT-file."""
    with wrap_errors("not a readable MATPOWER case", matfile.SAVE_AGAIN):
        return _network(matfile.case_fields(content))


def _network(case: dict[str, Any]) -> pp.pandapowerNet:
    _refuse_other_cases(case)
    bus, gen, branch = (_table(case, name) for name in _REQUIRED)
    _check_tables(bus, gen, branch)
    bus.index = bus.bus_i.to_numpy(np.int64)
    bus["baseKV"] = bus.baseKV.where(bus.baseKV > 0, DEFAULT_BASE_KV)
    net = empty_net()
    net.sn_mva = _matrix(case, "baseMVA", 1).item()
    links = (
        _table(case, "dcline") if "dcline" in case else pd.DataFrame(columns=_COLUMNS["dcline"].split(), dtype=float)
    )
    net[UNUSED] = list(_unused(case, links))
    _add_buses(net, bus, case.get("bus_name"))
    _add_dc_lines(net, bus, gen, links)
    _add_branches(net, branch)
    units = _add_generators(net, bus, gen)
    _add_costs(net, units, _matrix(case, "gencost", 4) if "gencost" in case else np.zeros((0, 4)))
    return net


def _refuse_other_cases(case: dict[str, Any]) -> None:
    for name in ("baseMVA", *_REQUIRED):
        if name not in case:
            raise GridFileError(
                f"mpc.{name} is missing; a MATPOWER case of version 2 sets baseMVA, bus, gen and branch"
            )
    if (version := np.ravel(case.get("version", "2")).tolist()) not in (["2"], [2]):
        raise GridFileError(
            f"mpc.version is {shown(version)[1:-1]}, and only 2 is read; convert it with MATPOWER's savecase"
        )
    base = _matrix(case, "baseMVA", 1)
    if base.size != 1 or not 0 < base.item() < np.inf:
        raise GridFileError("mpc.baseMVA is not one number above zero; correct it")
    for name in _EXTENSIONS:
        if name in case and np.any(case[name]):
            raise GridFileError(f"mpc.{name} is not part of MATPOWER's format; save the grid with pandapower.to_json")


def _unused(case: dict[str, Any], links: pd.DataFrame) -> Iterator[str]:
    """What only MATPOWER's optimal power flow or its extensions would use."""
    if len(idle := np.flatnonzero((links.status > 0) & (links.Pf == 0))):
        more = f" and {len(idle) - 1} more" if len(idle) > 1 else ""
        yield f"mpc.dcline, row {idle[0] + 1}{more} (it carries 0 MW)"
    branch, gen = _matrix(case, "branch", 1), _matrix(case, "gen", 1)
    angles = np.abs(branch[:, 11:13])
    for what, given in {
        "rateB and rateC of mpc.branch": (branch[:, 6:8] != 0) & (branch[:, 6:8] != branch[:, 5:6]),
        "angmin and angmax of mpc.branch": (angles > 0) & (angles < 360),
        "the capability curves of mpc.gen": gen[:, 10:16],
        "the ramp rates and participation factors of mpc.gen": gen[:, 16:21],
        "the start-up and shut-down costs of mpc.gencost": _matrix(case, "gencost", 4)[:, 1:3]
        if "gencost" in case
        else 0,
    }.items():
        if np.any(given):
            yield what
    for name, value in case.items():
        if name not in (*_READ, *_WITHOUT_EFFECT, *_EXTENSIONS) and (not isinstance(value, np.ndarray) or value.size):
            yield f"mpc.{name[:40]}"


def _refuse(name: str, bad: ArrayLike, message: str, values: pd.Series | None = None) -> None:
    if len(rows := np.flatnonzero(bad)):
        value = "" if values is None else f"{values.name} is {shown(values.iloc[rows[0]])}"
        raise GridFileError(f"mpc.{name}, row {rows[0] + 1}: {value}{message}")


def _matrix(case: dict[str, Any], name: str, width: int) -> Floats:
    matrix = np.atleast_2d(case[name])
    if matrix.dtype.kind not in "biufc" or matrix.ndim != 2 or np.iscomplex(matrix).any():
        raise GridFileError(f"mpc.{name} is not a matrix of real numbers; correct it")
    if matrix.size and matrix.shape[1] < width:
        raise GridFileError(
            f"mpc.{name} has {matrix.shape[1]} columns; give it at least the {width} of a version 2 case"
        )
    return matrix.real.astype(float) if matrix.size else np.zeros((0, width))


def _table(case: dict[str, Any], name: str) -> pd.DataFrame:
    """A matrix of the case with named columns. An infinite limit becomes NaN, which in pandapower means none."""
    columns = _COLUMNS[name].split()
    table = pd.DataFrame(_matrix(case, name, len(columns))[:, : len(columns)], columns=columns)
    for column in columns:
        if column not in _MAY_BE_UNSET:
            _refuse(name, ~np.isfinite(table[column]), "; give it a finite number", table[column])
    return table.where(np.isfinite(table))


def _check_tables(bus: pd.DataFrame, gen: pd.DataFrame, branch: pd.DataFrame) -> None:
    odd = (bus.bus_i % 1 != 0) | ~bus.bus_i.between(0, MAX_BUS_INDEX)
    _refuse("bus", odd, f"; use a whole number up to {MAX_BUS_INDEX:,}", bus.bus_i)
    _refuse("bus", bus.bus_i.duplicated(), ", as in an earlier row; give each bus its own number", bus.bus_i)
    _refuse("bus", ~bus.type.isin([_PQ, _PV, _REFERENCE, _ISOLATED]), "; use 1, 2, 3 or 4", bus.type)
    _refuse("bus", bus.baseKV < 0, "; give the base voltage, or 0 if it is unknown", bus.baseKV)
    for name, ends in (("gen", gen.bus), ("branch", branch.fbus), ("branch", branch.tbus)):
        _refuse(name, ~ends.isin(bus.bus_i), ", but there is no such bus; correct it or add one", ends)
    _refuse(
        "branch", (branch.status > 0) & (branch.r == 0) & (branch.x == 0), "r and x are both 0; give it a reactance"
    )
    _refuse("branch", branch.ratio < 0, "; use a positive ratio, or 0 for a line", branch.ratio)
    if not (bus.bus_i.isin(gen.bus[gen.status > 0]) & (bus.type == _REFERENCE)).any():
        raise GridFileError("mpc.bus: no slack is in service; give type 3 to a bus that has a generator in service")


def _add_buses(net: pp.pandapowerNet, bus: pd.DataFrame, names: Any) -> None:
    named = isinstance(names, list | np.ndarray) and len(names) == len(bus) and all(isinstance(n, str) for n in names)
    pp.create_buses(
        net,
        len(bus),
        vn_kv=bus.baseKV.to_numpy(),
        index=bus.index,
        name=[str(name).strip() for name in names] if named else None,
        zone=bus.zone.to_numpy(),
        in_service=(bus.type != _ISOLATED).to_numpy(),
        min_vm_pu=bus.Vmin.to_numpy(),
        max_vm_pu=bus.Vmax.to_numpy(),
    )
    # A negative load stays a load: an sgen would be an inverter that controllers may curtail.
    load, shunt = bus[(bus.Pd != 0) | (bus.Qd != 0)], bus[(bus.Gs != 0) | (bus.Bs != 0)]
    pp.create_loads(net, load.index, load.Pd.to_numpy(), load.Qd.to_numpy(), controllable=False)
    pp.create_shunts(net, shunt.index, -shunt.Bs.to_numpy(), shunt.Gs.to_numpy(), vn_kv=shunt.baseKV.to_numpy())


def _add_dc_lines(net: pp.pandapowerNet, bus: pd.DataFrame, gen: pd.DataFrame, links: pd.DataFrame) -> None:
    """Adds the DC lines that carry power, as after MATPOWER's `toggle_dcline`.

    Each end holds its voltage, so it makes its bus in `bus` a PV bus, and sets the `Vg` of the `gen` there.
    """
    used = (links.status > 0) & (links.Pf != 0)
    for ends, vm_pu in ((links.fbus, links.Vf), (links.tbus, links.Vt)):
        _refuse("dcline", used & ~ends.isin(bus.bus_i), ", but there is no such bus; correct it or add one", ends)
        _refuse("dcline", used & (vm_pu <= 0), "; give it a voltage above zero", vm_pu)
        used &= ends.map(bus.type) != _ISOLATED
    held = pd.concat([links[used].groupby(end)[vm].last() for end, vm in (("fbus", "Vf"), ("tbus", "Vt"))]).to_dict()
    bus.loc[bus.bus_i.isin(held) & (bus.type == _PQ), "type"] = _PV
    gen["Vg"] = gen.bus.map(held).fillna(gen.Vg)
    for row, link in links[used].iterrows():
        # MATPOWER takes the losses at the to end, and pandapower at the end that receives power.
        loss_mw = link.loss0 + link.loss1 * link.Pf
        pp.create_dcline(
            net,
            int(link.fbus),
            int(link.tbus),
            p_mw=link.Pf if link.Pf > 0 else link.Pf - loss_mw,
            loss_percent=0.0,
            loss_mw=loss_mw,
            vm_from_pu=held[link.fbus],
            vm_to_pu=held[link.tbus],
            name=f"dcline {row + 1}",
            max_p_mw=link.Pmax,
            min_q_from_mvar=link.QminF,
            max_q_from_mvar=link.QmaxF,
            min_q_to_mvar=link.QminT,
            max_q_to_mvar=link.QmaxT,
        )


def _add_branches(net: pp.pandapowerNet, branch: pd.DataFrame) -> None:
    branch = branch.astype({"fbus": np.int64, "tbus": np.int64})
    start, end = net.bus.loc[branch.fbus], net.bus.loc[branch.tbus]
    branch = branch.assign(
        from_kv=start.vn_kv.to_numpy(),
        to_kv=end.vn_kv.to_numpy(),
        live=(branch.status > 0) & start.in_service.to_numpy() & end.in_service.to_numpy(),
        ratio=branch.ratio.replace(0.0, 1.0),
        rateA=branch.rateA.where(branch.rateA > 0),
        label=[f"branch {row + 1}" for row in branch.index],
    )
    is_line = (branch.from_kv == branch.to_kv) & (branch.ratio == 1) & (branch.angle == 0)
    for add, rows in ((_add_lines, branch[is_line]), (_add_transformers, branch[~is_line])):
        if len(rows):
            add(net, {column: values.to_numpy() for column, values in rows.items()})


def _add_lines(net: pp.pandapowerNet, line: dict[str, np.ndarray]) -> None:
    base_ohm = line["to_kv"] ** 2 / net.sn_mva
    pp.create_lines_from_parameters(
        net,
        line["fbus"],
        line["tbus"],
        length_km=1.0,
        r_ohm_per_km=line["r"] * base_ohm,
        x_ohm_per_km=line["x"] * base_ohm,
        c_nf_per_km=line["b"] / base_ohm / (2 * np.pi * net.f_hz) * 1e9,
        max_i_ka=np.nan_to_num(line["rateA"] / (np.sqrt(3) * line["to_kv"]), nan=UNRATED),
        max_loading_percent=100.0,
        name=line["label"],
        in_service=line["live"],
    )


def _add_transformers(net: pp.pandapowerNet, trafo: dict[str, np.ndarray]) -> None:
    """Adds the transformers. MATPOWER's ratio and shift are at the from end, HV or LV. The ratio is one fixed tap."""
    down = trafo["from_kv"] >= trafo["to_kv"]
    sn_mva, tap = np.nan_to_num(trafo["rateA"], nan=UNRATED), np.sign(trafo["ratio"] - 1)
    percent = 100 * sn_mva / net.sn_mva
    index = pp.create_transformers_from_parameters(
        net,
        np.where(down, trafo["fbus"], trafo["tbus"]),
        np.where(down, trafo["tbus"], trafo["fbus"]),
        sn_mva=sn_mva,
        vn_hv_kv=np.maximum(trafo["from_kv"], trafo["to_kv"]),
        vn_lv_kv=np.minimum(trafo["from_kv"], trafo["to_kv"]),
        vkr_percent=trafo["r"] * percent,
        vk_percent=np.copysign(np.hypot(trafo["r"], trafo["x"]), trafo["x"]) * percent,
        pfe_kw=0.0,
        i0_percent=0.0,
        shift_degree=np.where(down, trafo["angle"], -trafo["angle"]),
        tap_side=np.where(down, "hv", "lv").astype(object),
        tap_changer_type="Ratio",
        tap_step_percent=100 * np.abs(trafo["ratio"] - 1),
        tap_neutral=0,
        tap_pos=tap,
        tap_min=tap,
        tap_max=tap,
        max_loading_percent=100.0,
        name=trafo["label"],
        in_service=trafo["live"],
    )
    # A pandapower transformer can only draw reactive power, so its charging goes into a shunt at each end.
    charged = trafo["b"] != 0
    for end, kv, ratio in (("fbus", "from_kv", trafo["ratio"]), ("tbus", "to_kv", 1.0)) if charged.any() else ():
        q_mvar = -trafo["b"] / 2 / ratio**2 * net.sn_mva
        pp.create_shunts(
            net,
            trafo[end][charged],
            q_mvar[charged],
            vn_kv=trafo[kv][charged],
            name=trafo["label"][charged],
            in_service=trafo["live"][charged],
            **{CHARGING_OF: np.array(index, float)[charged]},
        )


def _add_generators(net: pp.pandapowerNet, bus: pd.DataFrame, gen: pd.DataFrame) -> pd.DataFrame:
    """Adds the rows of `mpc.gen`. Returns the pandapower table (`et`) and index (`element`) of each."""
    gen = gen.astype({"bus": np.int64})
    kind = gen.bus.map(bus.type)
    live = (gen.status > 0) & (kind != _ISOLATED)
    # As in MATPOWER, the last generator in service at a bus sets its voltage.
    vm_pu = gen.bus.map(gen[live].groupby("bus").Vg.last()).fillna(gen.Vg.where(gen.Vg > 0, 1.0))
    slack = live & (kind == _REFERENCE) & ~gen.bus.where(live).duplicated()
    units = pd.DataFrame({"et": np.select([slack, kind == _PQ], ["ext_grid", "sgen"], "gen")}, dtype=object)
    units["element"] = units.groupby("et").cumcount()
    shared = pd.DataFrame(
        {
            "name": [f"gen {row + 1}" for row in gen.index],
            "in_service": live,
            "controllable": True,
            "min_p_mw": gen.Pmin,
            "max_p_mw": gen.Pmax,
            "min_q_mvar": gen.Qmin,
            "max_q_mvar": gen.Qmax,
        }
    )

    def of(et: str, **own: pd.Series) -> dict[str, np.ndarray]:
        return {column: values.to_numpy() for column, values in shared.assign(**own)[units.et == et].items()}

    for row in gen.index[slack]:
        pp.create_ext_grid(net, gen.bus[row], vm_pu[row], bus.Va[gen.bus[row]], **shared.loc[row].to_dict())
    pp.create_gens(net, **of("gen", buses=gen.bus, p_mw=gen.Pg, vm_pu=vm_pu))
    pp.create_sgens(net, **of("sgen", buses=gen.bus, p_mw=gen.Pg, q_mvar=gen.Qg))
    return units


def _add_costs(net: pp.pandapowerNet, units: pd.DataFrame, costs: Floats) -> None:
    """Adds the rows of `mpc.gencost`. A second block of rows, if there is one, prices reactive power."""
    if len(costs) not in (0, len(units), 2 * len(units)):
        raise GridFileError(f"mpc.gencost has {len(costs)} rows for {len(units)} generators; give each one row, or two")
    model, count = costs[:, 0], costs[:, 3]
    _refuse("gencost", ~np.isin(model, [1, 2]), "the model is neither 1 (piecewise linear) nor 2 (polynomial); set it")
    width = np.where(model == 1, 2 * count, count)
    fits = (count % 1 == 0) & (count >= np.where(model == 1, 2, 0)) & (width <= costs.shape[1] - 4)
    _refuse("gencost", ~fits, "n does not fit the numbers after it; correct it")
    terms, priced, pieces = np.zeros((len(units), 2, 3)), np.zeros(len(units), bool), []
    for row, cost in enumerate(costs):
        power, unit = divmod(row, len(units))
        values = cost[4 : 4 + int(width[row])]
        if not np.isfinite(values).all():
            raise GridFileError(f"mpc.gencost, row {row + 1}: a cost is not finite; give it a number")
        if model[row] == 2:
            if values[:-3].any():
                raise GridFileError(f"mpc.gencost, row {row + 1}: the cost is above second order; fit a quadratic")
            terms[unit, power, : len(values[-3:])], priced[unit] = values[::-1][:3], True
            continue
        x, y = values[::2], values[1::2]
        if (np.diff(x) <= 0).any():
            raise GridFileError(f"mpc.gencost, row {row + 1}: the points do not rise in power; sort them")
        slopes = np.diff(y) / np.diff(x)
        points = np.column_stack([x[:-1], x[1:], slopes]).tolist()
        # pandapower's first segment passes through the origin, so the cost at 0 MW becomes a constant term.
        terms[unit, power, 0] = y[0] - slopes[0] * x[0]
        priced[unit] |= terms[unit, power, 0] != 0
        pieces.append(("pq"[power], units.element[unit], units.et[unit], points))
    if priced.any():
        columns = "cp0_eur cp1_eur_per_mw cp2_eur_per_mw2 cq0_eur cq1_eur_per_mvar cq2_eur_per_mvar2".split()  # noqa: SIM905
        table = units.join(pd.DataFrame(terms.reshape(-1, 6), columns=columns))[priced].reset_index(drop=True)
        net.poly_cost = table.reindex(columns=net.poly_cost.columns).astype(net.poly_cost.dtypes)
    if pieces:
        table = pd.DataFrame(pieces, columns=["power_type", "element", "et", "points"])
        net.pwl_cost = table.astype(net.pwl_cost.dtypes)
