"""The inputs of the networks.

They are relative to ratings, so that they mean the same on every grid. `xp` is NumPy in a run and torch in training;
values are (..., elements), with the batch in front.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from agents.devices.battery import power_limits_mw
from agents.grid.areas import Area
from agents.grid.arrays import Array
from agents.grid.tables import Elements
from agents.objectnet import flexibility, forecast_features
from agents.objectnet.constants import FeederConstants, span_mw, supply_taps

MEMORY_RATES = (0.5, 0.2, 0.06, 0.02)
"""For each element of the actor's memory, the share of the way to its new value that it moves in a period."""
MEMORY = len(MEMORY_RATES)
DIRECT_SIZES = {
    "bus": 3,
    "wire": 6,
    "load": 2,
    "generator": 9,
    "feeder": 17 + forecast_features.SIZE + forecast_features.LEVELS + MEMORY,
}
"""The inputs of a direct model. They are the first of SIZES."""
SIZES = DIRECT_SIZES | {"generator": 11, "feeder": DIRECT_SIZES["feeder"] + 37}
GENERATORS = ("sgen", "storage", "charger", "gen")
"""The tables whose elements are generator objects, in their order."""
SUMS = ("load_mw", "load_mvar", "sgen_mw", "losses_mw", "cars_mw", "lift_pu")
"""The feeder-wide sums. `cars_mw` is the chargers' maximum power, and `lift_pu` the supply taps' voltage rise."""
FLEET = ("charge_mw", "discharge_mw", "stored_mwh", "capacity_mwh", "power_mw")
"""Of batteries: the present power limits (both >= 0), the usable energy and capacity, and the rated power."""
TOTALS = len(SUMS + FLEET) + flexibility.SIZE
CAR_MWH = 0.02
"""The scale of the feature for the energy that a charger's cars still need."""
MIN_NEED_H = 0.01
"""The scale of the cars' need is at least the feeder's ratings for this long, so that derivatives stay small."""
TINY = 1e-9


@dataclass(frozen=True)
class ObjectGraph:
    """The connections of an area's objects. A wire (line or transformer) is listed once for each end in the area.

    `*_at` are rows of the area's own bus table.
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
    """Each wire's row among the area's lines and transformers."""
    wire_far: Array
    """The row of each wire's other end in the whole grid's bus table."""
    wire_constants: Array
    counts_losses: Array
    """False for a line or transformer whose losses the area at its other end reports."""
    span_mw: Array
    """The width of each synchronous generator's dispatch range."""
    tap_weight: Array
    """The voltage rise in pu per tap step of each transformer, as its part of the mean over the supply's transformers.
    """


def object_graph(area: Area, feeder: FeederConstants) -> ObjectGraph:
    """The connections and weights of an area's objects."""
    grid, own = area.grid, area.own
    total_mva = feeder.rated_mva + TINY
    per_bus_mva, tap_weight = (
        total_mva / feeder.buses,
        supply_taps(grid) / max(feeder.supply_taps, 1) * grid.trafo.lift_pu,
    )
    load_at = own.bus.rows(own.load.bus)
    generator_at = own.bus.rows(np.concatenate([own[table].bus for table in GENERATORS]))
    generator_mva = np.concatenate([own.sgen.sn_mva, own.storage.sn_mva, own.charger.sn_mva, span_mw(own.gen)])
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
    return ObjectGraph(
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
        span_mw=span_mw(own.gen),
        tap_weight=tap_weight[area.rows["trafo"]] * mine[len(own.line) : len(near) // 2],
    )


def _columns(xp: ModuleType, columns: list[Array]) -> Array:
    """Stacks columns on the last axis. Without a batch, `np.stack` would take longer than computing them."""
    return np.array(columns).T if xp is np else xp.stack(columns, -1)


def batteries(own: Elements, signals: Mapping[str, Array], hours: float) -> dict[str, Array]:
    """The FLEET quantities of each battery, (..., batteries), for a period of `hours`; 0 if it is not controllable."""
    storage = own.storage
    usable = storage.controllable * signals["storage.in_service"]
    e_mwh = signals["storage.soc_percent"] / 100 * storage.max_e_mwh
    charge, discharge = power_limits_mw(storage, e_mwh, hours)
    return {
        "charge_mw": charge * usable,
        "discharge_mw": discharge * usable,
        "stored_mwh": (e_mwh - storage.min_e_mwh) * usable,
        "capacity_mwh": (storage.max_e_mwh - storage.min_e_mwh) * usable,
        "power_mw": storage.sn_mva * usable,
    }


def derived(
    xp: ModuleType,
    own: Elements,
    graph: ObjectGraph,
    converters: flexibility.Converters,
    signals: Mapping[str, Array],
    hours: float,
) -> dict[str, Array]:
    """`signals` with what follows from an area's own values: its `batteries`, its converters and its offers."""
    fleet = batteries(own, signals, hours)
    signals = {**signals, **fleet}
    offers = flexibility.offers_mw(xp, own, signals, hours)
    return signals | offers | converters(xp, own, signals) | {"gen.span_mw": graph.span_mw}


def partial_sums(xp: ModuleType, own: Elements, graph: ObjectGraph, signals: Mapping[str, Array]) -> Array:
    """This area's part of the feeder-wide sums, (..., TOTALS), from the `derived` signals."""
    parts = {
        "load_mw": signals["load.p_mw"],
        "load_mvar": signals["load.q_mvar"],
        "sgen_mw": signals["sgen.p_available_mw"],
        "losses_mw": signals["wire.pl_mw"] * graph.counts_losses,
        "cars_mw": signals["charger.max_p_mw"],
        "lift_pu": signals["trafo.tap_pos"] * graph.tap_weight,
        **{name: signals[name] for name in FLEET},
    }
    sums = flexibility.sums_of(xp, [parts[name] for name in SUMS + FLEET])
    return xp.concatenate([sums, flexibility.partial_totals(xp, own, signals)], -1)


def totals(sums: Array, supply_mva: float) -> dict[str, Array]:
    """The feeder-wide sums by name, each (..., 1). A feeder with no battery counts as having a tiny one."""
    total = {name: sums[..., k : k + 1] for k, name in enumerate(SUMS + FLEET)}
    total |= flexibility.totals(sums[..., len(SUMS + FLEET) :])
    for name in ("capacity_mwh", "power_mw"):
        total[name] = total[name].clip(min=1e-4 * supply_mva)
    total["surplus_mw"] = total["sgen_mw"] - total["load_mw"] - total["losses_mw"]
    total["soc"] = total["stored_mwh"] / total["capacity_mwh"]
    return total


def stored_and_size_mwh(constants: FeederConstants, total: Mapping[str, Array]) -> dict[str, tuple[Array, Array]]:
    """For each of `flexibility.FLEETS`, its energy as the schedule counts it, and the scale of that energy."""
    band_mwh = float(constants.buildings[flexibility.BUILDINGS.index("band_mwh")])
    return {
        "charger": (-total["need_mwh"], total["need_mwh"] + MIN_NEED_H * constants.rated_mva + TINY),
        "heat_pump": (total["heat_mwh"], band_mwh + TINY + 0 * total["heat_mwh"]),
        "storage": (total["stored_mwh"], total["capacity_mwh"]),
    }


def feeder(
    xp: ModuleType,
    area: Area,
    constants: FeederConstants,
    signals: Mapping[str, Array],
    total: Mapping[str, Array],
    plan: Mapping[str, Array],
) -> Array:
    """The feeder-wide input that every object gets, (..., SIZES["feeder"]). `plan` is from `schedule.parts`."""
    supply, stored = area.grid.supply_mva, area.objective.stored_eur_per_kwh
    step = total["power_mw"] * (area.period_s / 3600) / total["capacity_mwh"]
    forecast, season = signals["outlook"], signals["year"] * (2 * np.pi)
    wanted = forecast[..., : forecast_features.LEVELS] - total["soc"]
    price_slots = forecast[..., -1:]
    columns = [
        xp.tanh(total["surplus_mw"] / total["power_mw"]),
        xp.tanh(total["surplus_mw"] / total["power_mw"] * 20),
        xp.tanh(total["surplus_mw"] / supply),
        xp.tanh(total["load_mvar"] / (0.1 * constants.inverters_mva + TINY)),
        xp.tanh(total["load_mw"] / total["power_mw"]),
        2 * total["soc"] - 1,
        total["charge_mw"] / total["power_mw"],
        total["discharge_mw"] / total["power_mw"],
        xp.tanh(4 * step),
        xp.tanh((signals["price.import_eur_per_kwh"] - stored) * 4),
        xp.tanh((signals["price.export_eur_per_kwh"] - stored) * 4),
        xp.sin(season),
        xp.cos(season),
        2 * wanted,
        xp.tanh(wanted / step),
        xp.tanh(wanted[..., 4:8:3] / (step * price_slots) * 2),
        forecast[..., forecast_features.LEVELS : -1],
        xp.log(price_slots) / 3,
        xp.tanh(total["cars_mw"] / total["power_mw"]),
        total["lift_pu"] * 20,
        signals["memory"],
        xp.tanh(plan["left_h"] / 12),
        xp.sin(signals["day"] * (2 * np.pi)),
        xp.cos(signals["day"] * (2 * np.pi)),
        xp.tanh(3 * (signals["bias"] - 1)),
        xp.tanh((plan["import_limit_mw"] + total["surplus_mw"]) / total["power_mw"]),
        xp.tanh(total["peak_mw"] / (plan["import_limit_mw"] + TINY)) * min(area.objective.peak_eur_per_kw, 1.0),
        xp.tanh(4 * total["uncovered_mvar"] / (total["free_mvar"] + TINY)),
        xp.tanh((plan["values"][..., 1:, 0] - stored) * 4),
    ]
    fleets = stored_and_size_mwh(constants, total)
    for table, (energy, size) in fleets.items():
        # A fleet that only consumes has levels in the last two regimes.
        first = 0 if table == "storage" else 2
        lacking = (plan[table][..., first:, :] - energy[..., None]) / size[..., None]
        present = total[table][..., -1:] > total[table][..., :1]
        columns += [xp.tanh(3 * lacking[..., end]) * present for end in (0, -1)]
        if table == "storage":
            columns.append(xp.tanh(lacking[..., 2] / step))
        else:
            columns += [xp.tanh(size / total["capacity_mwh"]), xp.tanh(total[table][..., -1:] / supply * 4)]
    columns += [xp.tanh(total["heat_mwh"] / fleets["heat_pump"][1]), plan["cop"] / 4]
    return xp.concatenate(columns, -1)


def objects(
    xp: ModuleType,
    own: Elements,
    graph: ObjectGraph,
    signals: Mapping[str, Array],
    soc: Array,
) -> dict[str, Array]:
    """The inputs of each type of object, (..., objects, SIZES[type]). `soc` is the feeder's state of charge, 0 to 1."""
    vm, low, high = signals["bus.vm_pu"], own.bus.min_vm_pu, own.bus.max_vm_pu
    bus = [
        xp.tanh((vm - 1) * 10),
        xp.exp((vm - high).clip(max=0.02) * 50),
        xp.exp((low - vm).clip(max=0.02) * 50),
    ]
    on = signals["wire.in_service"][..., graph.wire_row]
    wire = _columns(xp, [xp.tanh(signals["wire.loading_percent"][..., graph.wire_row] / 100), on])
    load = [xp.tanh(signals[key] / (own.load.sn_mva + TINY) * 2) for key in ("load.p_mw", "load.q_mvar")]

    own_soc, power = signals["stored_mwh"] / (signals["capacity_mwh"] + TINY), signals["power_mw"] + TINY
    generators = {
        "sgen": [
            2 * (signals["sgen.p_available_mw"] / (own.sgen.sn_mva + TINY)).clip(-1, 1),
            xp.tanh(5 * signals["sgen.near_mvar"] / (own.sgen.sn_mva + TINY)),
            xp.zeros_like(signals["sgen.near_mvar"]) + 2 * graph.generator_weight[: len(own.sgen)] - 1,
        ],
        "storage": [own_soc, 3 * (own_soc - soc), signals["charge_mw"] / power, signals["discharge_mw"] / power],
    }
    if len(own.charger):
        need = [
            signals["charger.need_mwh"] / CAR_MWH,
            signals["charger.departure_h"] / 8,
            signals["charger.min_p_mw"] * _per_plug(signals),
        ]
        generators["charger"] = [*map(xp.tanh, need), *urgency(xp, signals)]
    if len(own.gen):
        # A generator without limits counts as being at its minimum power.
        least_mw, most_mw = own.gen.min_p_mw.clip(min=-1e12), own.gen.max_p_mw
        share = (signals["gen.merit_mw"] - least_mw) / (most_mw - least_mw + TINY)
        generators["gen"] = [2 * share.clip(0, 1) - 1]
    rows = []
    for table, columns in generators.items():
        zero = xp.zeros_like(columns[0])
        kind = [zero + 1 if table == other else zero for other in GENERATORS]
        rows.append(_columns(xp, [*kind, *columns, *[zero] * (5 - len(columns))]))
    generator = xp.concatenate(rows, -2)
    zero = xp.zeros_like(generator[..., 0])
    used = xp.concatenate(
        [signals["local_mvar"] / (signals["free_mvar"] + TINY), zero[..., len(own.sgen) + len(own.storage) :]], -1
    )
    return {
        "bus": _columns(xp, bus),
        "wire": xp.concatenate([wire, graph.wire_constants * on[..., None]], -1),
        "load": _columns(xp, load),
        "generator": xp.concatenate([generator, _columns(xp, [used, zero + graph.generator_weight])], -1),
    }


def urgency(xp: ModuleType, signals: Mapping[str, Array]) -> list[Array]:
    """Two (..., chargers) values from -1 to 1.

    The first is positive if a car needs more charging time than remains at lower prices, and the second if it needs
    more than remains at prices no higher.
    """
    need_h = signals["charger.need_mwh"] * _per_plug(signals)
    return [xp.tanh(4 * (need_h - signals[f"charger.{kind}_h"])) for kind in ("cheaper", "as_cheap")]


def _per_plug(signals: Mapping[str, Array]) -> Array:
    """The inverse of the connected car's power; 0 without a car, so that derivatives stay finite."""
    return (signals["charger.plug_mw"] > 0) / signals["charger.plug_mw"].clip(min=CAR_MWH / 10)
