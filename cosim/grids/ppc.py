"""pandapower's own admittances as a Circuit. This is the only file that uses its private interface."""

import copy
import warnings

import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.auxiliary import _init_runpp_options
from pandapower.pd2ppc import _pd2ppc
from pandapower.pypower.idx_brch import BR_STATUS, BR_X, F_BUS, SHIFT, T_BUS, TAP
from pandapower.pypower.idx_bus import BASE_KV, BS, GS, PD, QD
from pandapower.pypower.makeYbus import branch_vectors

from agents.grid.arrays import Floats, Ints
from agents.grid.circuit import Circuit


def circuit_of(net: pp.pandapowerNet) -> Circuit:
    """The network's `Circuit`, with every branch connected. `agents.powerflow.topology` applies the switching."""
    bus_to_bus = (net.switch.et == "b").to_numpy()
    resistive = bus_to_bus & (net.switch.z_ohm > 0).to_numpy()
    whole = copy.deepcopy(net)
    whole.switch = whole.switch[resistive].assign(closed=True)
    for table in ("bus", "line", "trafo"):
        whole[table]["in_service"] = True
    whole.storage["p_mw"] = 0.0
    for table in ("load", "sgen", "dcline"):
        whole[table] = whole[table].iloc[:0]
    for table in ("gen", "ext_grid"):
        whole[table]["in_service"] &= net.bus.in_service[whole[table].bus].to_numpy()
    _init_runpp_options(
        whole, "nr", True, "auto", "auto", 1e-8, "t", "current", False, False, False, False, {}, numba=False
    )
    with warnings.catch_warnings(action="ignore"):
        case, _ = _pd2ppc(whole)
    lookups = whole._pd2ppc_lookups

    bus_rows = lookups["bus"][net.bus.index]
    order = np.concatenate([bus_rows, np.setdiff1d(np.arange(len(case["bus"])), bus_rows)])
    buses, branches = case["bus"][order], case["branch"].real.copy()
    ends = np.argsort(order)[branches[:, [F_BUS, T_BUS]].astype(np.int64)]
    in_service = branches[:, BR_STATUS] > 0
    in_service[: len(net.line) + len(net.trafo)] = np.append(net.line.in_service, net.trafo.in_service)
    branches[:, BR_STATUS] = 1
    with np.errstate(all="ignore"):
        ytt, yff, yft, ytf = branch_vectors(branches, len(branches))
        dc_susceptance = case["baseMVA"] / (branches[:, BR_X] * np.where(branches[:, TAP], branches[:, TAP], 1))
    first = {table: span[0] for table, span in lookups["branch"].items()}

    held = np.full(len(buses), np.nan)
    if len(net.xward):
        held[ends[first["xward"] + np.arange(len(net.xward)), 1]] = net.xward.vm_pu.where(net.xward.in_service)
    fixed_mva = -(buses[:, PD] + 1j * buses[:, QD])
    for bus, p_mw, vm_pu in _dc_terminals(net):
        np.add.at(fixed_mva, net.bus.index.get_indexer(bus), p_mw)
        held[net.bus.index.get_indexer(bus)] = vm_pu
    branch, at = _switches(net, ends, resistive, first.get("switch", 0))
    return Circuit(
        live=np.append(net.bus.in_service.to_numpy(bool), np.ones(len(buses) - len(net.bus), bool)),
        shunt=buses[:, GS] + 1j * buses[:, BS],
        fixed_mva=fixed_mva,
        held_vm_pu=held,
        ends=ends,
        y=np.array([[yff, yft], [ytf, ytt]]).transpose(2, 0, 1) * case["baseMVA"],
        in_service=in_service,
        percent=_percent(net, buses[ends, BASE_KV]),
        dc_susceptance=np.where(np.isfinite(dc_susceptance), dc_susceptance, 1e9),
        shift_rad=np.radians(branches[:, SHIFT]),
        switch_branch=branch,
        switch_at=at,
    )


def _dc_terminals(net: pp.pandapowerNet) -> list[tuple[pd.Series, Floats, pd.Series]]:
    """The from ends, then the to ends, of the DC lines in service: their buses, injections and voltages."""
    link = net.dcline[net.dcline.in_service]
    sent, forward = link.p_mw.abs(), link.p_mw > 0
    received = sent * (1 - link.loss_percent / 100) - link.loss_mw
    return [
        (link.from_bus, np.where(forward, -sent, received), link.vm_from_pu),
        (link.to_bus, np.where(forward, received, -sent), link.vm_to_pu),
    ]


def _percent(net: pp.pandapowerNet, base_kv: Floats) -> Floats:
    """(branches, 2): the loading in percent for 1 pu of current at each end, by pandapower's definition."""
    line, trafo, three = net.line, net.trafo, net.trafo3w
    per_ka = np.zeros_like(base_kv)
    rated = [np.tile((line.max_i_ka * line.df * line.parallel).to_numpy(float), (2, 1)).T]
    size = (trafo.sn_mva * trafo.parallel * trafo.df).to_numpy(float)
    rated.append(size[:, None] / (np.sqrt(3) * trafo[["vn_hv_kv", "vn_lv_kv"]].to_numpy(float)))
    for side, end in (("hv", 0), ("mv", 1), ("lv", 1)):
        rated.append(np.full((len(three), 2), np.inf))
        rated[-1][:, end] = three[f"sn_{side}_mva"] / (np.sqrt(3) * three[f"vn_{side}_kv"])
    rated_ka = np.vstack(rated)
    per_ka[: len(rated_ka)] = 100 / np.where(rated_ka > 0, rated_ka, np.inf)
    return per_ka / (np.sqrt(3) * base_kv)


def _switches(net: pp.pandapowerNet, ends: Ints, resistive: np.ndarray, first_resistive: int) -> tuple[Ints, Ints]:
    """The fields `switch_branch` and `switch_at` of `Circuit`. A `resistive` bus-bus switch is a branch itself."""
    kind, element = net.switch.et.to_numpy(), net.switch.element.to_numpy(np.int64)
    node = net.bus.index.get_indexer(net.switch.bus)
    branch = np.full(len(kind), -1)
    branch[resistive] = first_resistive + np.arange(resistive.sum())
    branch[kind == "l"] = net.line.index.get_indexer(element[kind == "l"])
    branch[kind == "t"] = len(net.line) + net.trafo.index.get_indexer(element[kind == "t"])
    rows = net.trafo3w.index.get_indexer(element[kind == "t3"])
    terminals = net.trafo3w[["hv_bus", "mv_bus", "lv_bus"]].to_numpy()[rows]
    winding = (terminals == net.switch.bus.to_numpy()[kind == "t3", None]).argmax(axis=1)
    branch[kind == "t3"] = len(net.line) + len(net.trafo) + winding * len(net.trafo3w) + rows

    at = np.column_stack([node, net.bus.index.get_indexer(element)])
    opens = branch >= 0
    at[opens] = (ends[branch[opens], 1] == node[opens])[:, None]
    return branch, at
