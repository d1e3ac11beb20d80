"""A dynamic case as pandapower tables: its elements, and its steady state as a network."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandapower as pp

from agents.grid.arrays import Bools, Floats, Ints
from agents.grid.tables import Machines
from cosim.models.dynamic.plant import DynamicPlant


def numbered(names: Sequence[Any]) -> Ints:
    """An index for each name: the number that it ends in, as in `Line_8`, if all differ; else its position."""
    endings = [re.search(r"\d{1,12}$", str(name)) for name in names]
    numbers = [int(found[0]) for found in endings if found]
    return np.array(numbers if len(set(numbers)) == len(names) else range(len(names)), np.int64)


def is_transformer(plant: DynamicPlant) -> Bools:
    """For each row of ANDES's table `Line`, which holds both kinds of branch, whether it is a transformer."""
    line, (start, end) = plant.system.Line, plant.system.Bus.Vn.v[plant.ends]
    return (line.trans.v != 0) | (start != end) | (line.tap.v != 1) | (line.phi.v != 0)


def ratings_mva(plant: DynamicPlant) -> Floats:
    """The rating of each branch; NaN where it has none."""
    return np.where((rating := np.array(plant.system.Line.rate_a.v, float)) > 0, rating, np.nan)


def machines_of(plant: DynamicPlant, bus_index: Ints) -> Machines:
    """The table of the plant's machines, with their steady-state values."""
    initial = plant.measure()
    return Machines(
        index=numbered(plant.machines),
        bus=bus_index[plant.machine_bus],
        in_service=plant.own_status["gen"],
        sn_mva=plant.sn_mva,
        inertia_s=plant.of_machines("M") * plant.base_mva / plant.sn_mva / 2,
        f_hz=plant.of_machines("fn"),
        has_exciter=plant.exciters.present,
        has_governor=plant.governors.present,
        **{name: np.nan_to_num(initial[f"gen.{name}"]) for name in ("p_mw", "q_mvar", "vm_pu", "delta_degree")},
    )


def net_of(plant: DynamicPlant) -> pp.pandapowerNet:
    """The case's steady state as a pandapower network, without the dynamic devices.

    A branch's own shunts, except for a line's charging, become shunts at its buses.
    """
    system, mva = plant.system, plant.base_mva
    net, bus = pp.create_empty_network(sn_mva=mva, f_hz=plant.f_hz), numbered(system.Bus.idx.v)
    limits = {"min_vm_pu": system.Bus.vmin.v, "max_vm_pu": system.Bus.vmax.v}
    pp.create_buses(net, len(bus), system.Bus.Vn.v, bus, list(map(str, system.Bus.name.v)), **limits)
    _add_branches(net, plant, bus)
    for (start, end), closed in zip(bus[plant.jumpers].T, system.Jumper.u.v, strict=True):
        pp.create_switch(net, start, end, "b", closed=bool(closed))
    if system.PQ.n:
        p_mw, q_mvar = (mva * power * (np.array(system.PQ.u.vin) > 0) for power in plant.initial_loads)
        pp.create_loads(net, bus[plant.load_bus], p_mw, q_mvar, index=numbered(system.PQ.idx.v))
    if (shunt := system.Shunt).n:
        at, on = bus[plant.bus_rows(shunt.bus.v)], shunt.u.v > 0
        pp.create_shunts(net, at, -mva * shunt.b.v, mva * shunt.g.v, vn_kv=net.bus.vn_kv[at].to_numpy(), in_service=on)
    _add_branch_shunts(net, plant, bus)

    machines, static = machines_of(plant, bus), system.StaticGen
    slack = [idx in system.Slack.uid for idx in system.SynGen.get("gen", plant.machines)]
    columns = {"sn_mva": machines.sn_mva, "index": machines.index, "in_service": machines.in_service, "slack": slack}
    pp.create_gens(net, machines.bus, machines.p_mw, machines.vm_pu, **columns)
    rows, rest_mva = plant.bus_rows([static.get("bus", idx) for idx in plant.others]), plant.other_injection_mva()
    for idx, row in zip(plant.others, rows, strict=True):
        own_mva = rest_mva[row] / (rows == row).sum()
        if idx in system.Slack.uid:
            pp.create_ext_grid(net, bus[row], system.Bus.v.v[row], np.degrees(system.Bus.a.v[row]))
        else:
            pp.create_sgen(net, bus[row], own_mva.real, own_mva.imag)
    return net


def _add_branches(net: pp.pandapowerNet, plant: DynamicPlant, bus: Ints) -> None:
    line, mva, vn_kv = plant.system.Line, plant.base_mva, plant.system.Bus.Vn.v
    index, transformer, rating = numbered(line.idx.v), is_transformer(plant), np.nan_to_num(ratings_mva(plant), nan=mva)
    common = {"index": index, "in_service": line.u.v > 0}
    if (rows := ~transformer).any():
        kv = vn_kv[plant.ends[0, rows]]
        ohm = kv**2 / mva
        pp.create_lines_from_parameters(
            net,
            *bus[plant.ends[:, rows]],
            length_km=1.0,
            r_ohm_per_km=line.r.v[rows] * ohm,
            x_ohm_per_km=line.x.v[rows] * ohm,
            c_nf_per_km=line.b.v[rows] / ohm / (2 * np.pi * plant.f_hz) * 1e9,
            max_i_ka=rating[rows] / kv / np.sqrt(3),
            **{name: values[rows] for name, values in common.items()},
        )
    if (rows := transformer).any():
        ends = plant.ends[:, rows]
        rated_kv, up = vn_kv[ends] * [line.tap.v[rows], np.ones(rows.sum())], vn_kv[ends[0]] < vn_kv[ends[1]]
        (hv_bus, lv_bus), (hv_kv, lv_kv) = (np.where(up, pair[::-1], pair) for pair in (bus[ends], rated_kv))
        percent = 100 * rating[rows] / mva
        pp.create_transformers_from_parameters(
            net,
            hv_bus,
            lv_bus,
            rating[rows],
            hv_kv,
            lv_kv,
            vkr_percent=line.r.v[rows] * percent,
            vk_percent=np.hypot(line.r.v, line.x.v)[rows] * percent,
            pfe_kw=0.0,
            i0_percent=0.0,
            shift_degree=np.degrees(line.phi.v[rows]) * np.where(up, -1, 1),
            **{name: values[rows] for name, values in common.items()},
        )


def _add_branch_shunts(net: pp.pandapowerNet, plant: DynamicPlant, bus: Ints) -> None:
    line = plant.system.Line
    shared_pu = (line.g.v + 1j * line.b.v * is_transformer(plant)) / 2
    first_pu, second_pu = line.g1.v + 1j * line.b1.v + shared_pu, line.g2.v + 1j * line.b2.v + shared_pu
    ends_mva = np.array([first_pu / line.tap.v**2, second_pu]).conj() * plant.base_mva * (line.u.v > 0)
    if (given := ends_mva != 0).any():
        rows, mva = plant.ends[given], ends_mva[given]
        pp.create_shunts(net, bus[rows], mva.imag, mva.real, vn_kv=plant.system.Bus.Vn.v[rows])
