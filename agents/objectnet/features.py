"""What the networks read, and how their outputs become set-points that a device can follow.

Everything is per rating, so that it means the same on every grid. `xp` is NumPy in a run and torch in
training; values are (..., elements), with the batch in front.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from agents.areas import Area
from agents.arrays import Array
from agents.grid import Elements
from agents.objectnet import outlook

SIZES = {"bus": 3, "wire": 6, "load": 2, "generator": 6, "feeder": 13 + outlook.SIZE + outlook.LEVELS}
OUTPUTS = 5
SUMS = (
    "load_mw",
    "load_mvar",
    "sgen_mw",
    "losses_mw",
    "charge_mw",
    "discharge_mw",
    "stored_mwh",
    "capacity_mwh",
    "power_mw",
)
YEAR_S = 365.25 * 86400
TINY = 1e-9


@dataclass(frozen=True)
class Wiring:
    """How an area's objects touch. Each wire is listed once for each of its ends in the area.

    Generators are the inverters, then the batteries. `*_at` are rows of the area's own bus table.
    """

    load_at: Array
    generator_at: Array
    wire_at: Array
    load_weight: Array
    generator_weight: Array
    wire_weight: Array
    bus_weight: Array
    """Each bus's share of the whole feeder's rating."""
    wire_row: Array
    """Its row among the area's lines and transformers."""
    wire_far: Array
    """The row of its other end in the whole grid's bus table."""
    wire_constants: Array
    counts_losses: Array
    """False for a line or transformer whose losses the area at its other end reports."""


def wiring(area: Area) -> Wiring:
    grid, own = area.grid, area.own
    total_mva = grid.load.sn_mva.sum() + grid.sgen.sn_mva.sum() + grid.storage.max_p_mw.sum() + TINY
    per_bus_mva = total_mva / len(grid.bus)
    load_at = own.bus.rows(own.load.bus)
    generator_at = own.bus.rows(np.concatenate([own.sgen.bus, own.storage.bus]))
    generator_mva = np.concatenate([own.sgen.sn_mva, own.storage.max_p_mw])
    bus_mva = np.bincount(np.append(load_at, generator_at), np.append(own.load.sn_mva, generator_mva), len(own.bus))

    def both(name: str) -> np.ndarray:
        return np.concatenate([getattr(own.line, name), getattr(own.trafo, name)])

    near, far = np.append(both("bus"), both("to_bus")), np.append(both("to_bus"), both("bus"))
    mine = area.owner_of(near) == area.number
    row = np.tile(np.arange(len(near) // 2), 2)[mine]
    wire_at = own.bus.rows(near[mine])
    impedances = [np.arcsinh(100 * grid.supply_mva * both(name)) / 3 for name in ("r_pu", "x_pu")]
    constants = [
        *impedances,
        np.tanh(both("sn_mva") / grid.supply_mva),
        np.arange(len(near) // 2) >= len(own.line),
    ]
    return Wiring(
        load_at=load_at,
        generator_at=generator_at,
        wire_at=wire_at,
        load_weight=np.tanh(own.load.sn_mva / per_bus_mva),
        generator_weight=np.tanh(generator_mva / per_bus_mva),
        wire_weight=1 / np.bincount(wire_at)[wire_at],
        bus_weight=bus_mva / total_mva,
        wire_row=row,
        wire_far=grid.bus.rows(far[mine]),
        wire_constants=np.stack(constants, -1)[row],
        counts_losses=mine[: len(near) // 2],
    )


def batteries(own: Elements, seen: Mapping[str, Array], hours: float) -> dict[str, Array]:
    """The state of the batteries that the agents can use; all zero for the others."""
    storage = own.storage
    usable = storage.controllable * seen["storage.in_service"]
    e_mwh = seen["storage.soc_percent"] / 100 * storage.max_e_mwh
    charge, discharge = storage.room_mw(e_mwh, hours)
    return {
        "charge_mw": charge * usable,
        "discharge_mw": discharge * usable,
        "stored_mwh": (e_mwh - storage.min_e_mwh) * usable,
        "capacity_mwh": (storage.max_e_mwh - storage.min_e_mwh) * usable,
        "power_mw": storage.max_p_mw * usable,
    }


def partial_sums(xp: ModuleType, wires: Wiring, seen: Mapping[str, Array], fleet: Mapping[str, Array]) -> Array:
    """(..., SUMS): this area's part of the feeder-wide sums."""
    parts = {
        "load_mw": seen["load.p_mw"],
        "load_mvar": seen["load.q_mvar"],
        "sgen_mw": seen["sgen.p_available_mw"],
        "losses_mw": seen["wire.pl_mw"] * wires.counts_losses,
        **fleet,
    }
    return xp.stack([parts[name].sum(-1) for name in SUMS], -1)


def totals(sums: Array, supply_mva: float) -> dict[str, Array]:
    """The feeder-wide sums by name, each (..., 1). A feeder with no battery counts as having a tiny one."""
    total = {name: sums[..., k : k + 1] for k, name in enumerate(SUMS)}
    for name in ("capacity_mwh", "power_mw"):
        total[name] = total[name].clip(min=1e-4 * supply_mva)
    total["surplus_mw"] = total["sgen_mw"] - total["load_mw"] - total["losses_mw"]
    total["soc"] = total["stored_mwh"] / total["capacity_mwh"]
    return total


def feeder(xp: ModuleType, area: Area, seen: Mapping[str, Array], total: Mapping[str, Array]) -> Array:
    """What every object is told of the whole feeder."""
    supply, stored = area.grid.supply_mva, area.objective.stored_eur_per_kwh
    step = total["power_mw"] * (area.period_s / 3600) / total["capacity_mwh"]
    ahead, season = seen["outlook"], seen["year"] * (2 * np.pi)
    wanted = ahead[..., : outlook.LEVELS] - total["soc"]
    columns = [
        xp.tanh(total["surplus_mw"] / total["power_mw"]),
        xp.tanh(total["surplus_mw"] / total["power_mw"] * 20),
        xp.tanh(total["surplus_mw"] / supply),
        xp.tanh(total["load_mvar"] / (0.1 * area.grid.sgen.sn_mva.sum() + TINY)),
        xp.tanh(total["load_mw"] / total["power_mw"]),
        2 * total["soc"] - 1,
        total["charge_mw"] / total["power_mw"],
        total["discharge_mw"] / total["power_mw"],
        xp.tanh(4 * step),
        xp.tanh((seen["price.import_eur_per_kwh"] - stored) * 4),
        xp.tanh((seen["price.export_eur_per_kwh"] - stored) * 4),
        xp.sin(season),
        xp.cos(season),
        2 * wanted,
        xp.tanh(wanted / step),
        ahead[..., outlook.LEVELS :],
    ]
    return xp.concatenate(columns, -1)


def objects(
    xp: ModuleType,
    own: Elements,
    wires: Wiring,
    seen: Mapping[str, Array],
    fleet: Mapping[str, Array],
    soc: Array,
) -> dict[str, Array]:
    """(..., objects, SIZES) for each type. `soc` is the whole feeder's."""
    vm, low, high = seen["bus.vm_pu"], own.bus.min_vm_pu, own.bus.max_vm_pu
    bus = [
        xp.tanh((vm - 1) * 10),
        xp.exp((vm - high).clip(max=0.02) * 50),
        xp.exp((low - vm).clip(max=0.02) * 50),
    ]
    on = seen["wire.in_service"][..., wires.wire_row]
    wire = xp.stack([xp.tanh(seen["wire.loading_percent"][..., wires.wire_row] / 100), on], -1)
    load = [xp.tanh(seen[key] / (own.load.sn_mva + TINY) * 2) for key in ("load.p_mw", "load.q_mvar")]

    sun = (seen["sgen.p_available_mw"] / (own.sgen.sn_mva + TINY)).clip(-1, 1)
    own_soc, power = fleet["stored_mwh"] / (fleet["capacity_mwh"] + TINY), fleet["power_mw"] + TINY
    nothing = xp.zeros_like(sun)
    inverter = xp.stack([nothing - 1, sun, nothing, nothing, nothing, nothing], -1)
    rooms = fleet["charge_mw"] / power, fleet["discharge_mw"] / power
    battery = xp.stack([xp.ones_like(own_soc), 0 * own_soc, own_soc, 3 * (own_soc - soc), *rooms], -1)
    return {
        "bus": xp.stack(bus, -1),
        "wire": xp.concatenate([wire, wires.wire_constants * on[..., None]], -1),
        "load": xp.stack(load, -1),
        "generator": xp.concatenate([inverter, battery], -2),
    }


def setpoints(
    xp: ModuleType,
    area: Area,
    own: Elements,
    seen: Mapping[str, Array],
    fleet: Mapping[str, Array],
    total: Mapping[str, Array],
    outputs: Array,
) -> dict[str, Array]:
    """From (..., generators, OUTPUTS). Whatever the outputs are, every device can follow the result.

    A battery takes a learned fraction of its share of the feeder's surplus or deficit, and always its share
    of what the supply could not carry. It adds learned fractions of the room that is left either way.
    """
    count = own.sgen.sn_mva.shape[-1]
    fraction = 0.5 + 0.5 * xp.tanh(outputs / 2)
    follow, more, less = (fraction[..., count:, k] for k in range(3))
    surplus, supply = total["surplus_mw"], area.grid.supply_mva * area.objective.max_loading_percent / 100

    def shared(p_mw: Array) -> Array:
        charge = (p_mw / (total["charge_mw"] + TINY)).clip(0, 1)
        discharge = (-p_mw / (total["discharge_mw"] + TINY)).clip(0, 1)
        return fleet["charge_mw"] * charge - fleet["discharge_mw"] * discharge

    least = shared((surplus - supply).clip(min=0))
    p = least + follow * (shared(surplus) - least)
    p = p + more * (fleet["charge_mw"] - p) - less * (fleet["discharge_mw"] + p)

    # Curtailing pays only at a negative price. Limits are the safety step's business.
    spare = ((surplus - total["charge_mw"]) / (total["sgen_mw"] + TINY)).clip(0, 1)
    reach = xp.maximum(spare * (seen["price.export_eur_per_kwh"] < 0), 1.0 * (seen["price.import_eur_per_kwh"] < 0))
    free = own.sgen.controllable
    wanted_q = own.sgen.max_q_mvar * 0.25 * outputs[..., :count, 4].clip(-4, 4)
    return {
        "storage.p_mw": p,
        "sgen.p_mw": seen["sgen.p_available_mw"] * (1 - fraction[..., :count, 3] * reach * free),
        "sgen.q_mvar": xp.where(free, wanted_q, own.sgen.q_mvar),
    }
