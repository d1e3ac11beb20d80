"""The overview of a steady-state run: voltages, loading, power, batteries, prices and cost."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from agents.grid.arrays import Bools, Floats
from agents.grid.signals import SCHEDULE, by_phase
from cosim.communication.counts import KINDS
from cosim.report.panels import Curve, Panel, Term, View, chosen, total
from cosim.report.recorded import Recorded

MAX_BANDS, MAX_LIMITS = 3, 4
BRANCHES = {"trafo": "transformers", "trafo3w": "three-winding", "line": "lines"}
_COST_COLOURS = {"energy": "blue", "generation": "purple", "wear": "orange", "stored": "green", "penalty": "red"}
_COST_COLOURS |= {"comfort": "brown", "unserved": "sky"}


def overview(recorded: Recorded, layout: Mapping[str, Any]) -> View:
    """The view Overview. `layout` is the run's `layout.json`."""
    most_buses, *other_buses = _voltages(recorded, np.array(layout["band_pu"]))
    panels = [
        most_buses,
        _loading(layout["max_loading_percent"]),
        _power(layout.get("exchange_limits_mw", ())),
        *([_schedule()] if "schedule" in recorded.columns else []),
        _charge(np.array(layout["max_e_mwh"])),
        _indoors(),
        *other_buses,
        _network(),
        _prices(),
        _cost(recorded),
    ]
    return View("Overview", panels)


def _voltages(recorded: Recorded, bands: Floats) -> Iterator[Panel]:
    """A panel for the buses of each voltage band, the most common first. It covers all their phases."""
    keys = [key for key in by_phase("bus.vm_pu") if recorded.width(key)] or ["bus.vm_pu"]
    rest = np.ones(len(bands), bool)

    def panel(title: str, group: Bools, limits: tuple[float, ...]) -> Panel:
        label = "all buses" if group.all() else f"{group.sum():,} of {len(bands):,} buses"
        return Panel(title, "pu", [Curve(label, [chosen(key, group) for key in keys], show="range")], limits)

    for band, _ in Counter(map(tuple, bands.tolist())).most_common(MAX_BANDS):
        title = "Voltage, lowest to highest" if rest.all() else "Voltage in the band {:g} to {:g}".format(*band)
        yield panel(title, group := (bands == band).all(axis=1), band)
        rest = rest & ~group
    if rest.any():
        yield panel("Voltage in other bands", rest, ())


def _loading(limits_of: Mapping[str, list[float]]) -> Panel:
    """The highest loading for each table of branches and each limit. With many limits, it is relative to each."""
    limits = {table: np.array(limits_of.get(table, ()), float) for table in BRANCHES}
    groups = [(table, limit) for table, own in limits.items() for limit in np.unique(own).tolist()]
    if relative := len(groups) > MAX_LIMITS:
        groups = [(table, 100.0) for table, own in limits.items() if len(own)]
    shared, curves = sorted({limit for _, limit in groups}), []
    for (table, limit), colour in zip(groups, ("purple", "blue", "green", "orange"), strict=False):
        key = f"{table}.loading_percent"
        term = (
            Term((key,), partial(np.multiply, 100 / limits[table])) if relative else chosen(key, limits[table] == limit)
        )
        label = BRANCHES[table] if len(shared) == 1 else f"{BRANCHES[table]} with a limit of {limit:g} %"
        curves.append(Curve(label, [term], colour, "high"))
    return Panel("Highest loading", "% of its own limit" if relative else "%", curves, shared, from_zero=True)


def _power(exchange_limits_mw: list[float]) -> Panel:
    lost = Term(("sgen.p_available_mw", "sgen.p_mw"), lambda free, fed: (free - fed).clip(min=0).sum(1, keepdims=True))
    curves = [
        Curve("import", [total("ext_grid.p_mw")], "blue"),
        Curve("load", [total("load.p_mw")], "grey", compared=False),
        Curve("heat pumps (in load)", [total("heat_pump.p_mw")], "brown"),
        Curve("inverters", [total("sgen.p_mw")], "orange", compared=False),
        Curve("curtailed or cut off", [lost], "red", optional=True),
        Curve("generators", [total("gen.p_mw")], "purple"),
        Curve("batteries, charging", [total("storage.p_mw")], "green", optional=True),
    ]
    return Panel("Power", "MW", curves, exchange_limits_mw)


def _schedule() -> Panel:
    binding = Term(SCHEDULE, lambda p_mw, above, below: np.where((above > 0) | (below > 0), p_mw, np.nan))
    curves = [
        Curve("import", [total("ext_grid.p_mw")], "blue"),
        Curve("schedule", [binding], "orange", compared=False, reference=True),
    ]
    return Panel("Exchange and its schedule", "MW", curves)


def _charge(sizes_mwh: Floats) -> Panel:
    together = Term(("storage.soc_percent",), lambda soc: (soc @ sizes_mwh / sizes_mwh.sum())[:, None])
    curves = [
        Curve("all together", [together], "green"),
        Curve("emptiest to fullest", [Term(("storage.soc_percent",))], "grey", "range", compared=False),
    ]
    return Panel("Battery charge", "%", curves, from_zero=True, least_span=100)


def _indoors() -> Panel:
    curve = Curve("mean, and coldest to warmest", [Term(("heat_pump.temperature_c",))], "orange")
    return Panel("Indoor temperature", "°C", [curve])


def _network() -> Panel:
    def count(*columns: str) -> list[Term]:
        return [Term(tuple(f"network.{column}" for column in columns), lambda *counts: np.sum(counts, axis=0))]

    curves = [
        Curve("set-points lost", count("setpoints_lost"), "red", optional=True),
        Curve("measurements lost", count("measurements_lost"), "orange", optional=True),
        Curve("between agents, lost", count("messages_lost"), "blue", optional=True),
        Curve("late", count(*(f"{kind}_late" for kind in KINDS)), "grey", optional=True),
    ]
    return Panel("Messages lost or late", "per step", curves, from_zero=True)


def _prices() -> Panel:
    curves = [
        Curve("import", [Term(("price.import_eur_per_kwh",))], "blue", compared=False),
        Curve("export", [Term(("price.export_eur_per_kwh",))], "orange", compared=False),
        Curve("value of stored energy", [Term(("storage.value_eur_per_kwh",))], "green", compared=False),
    ]
    return Panel("Prices", "EUR/kWh", curves, least_span=0.002)


def _cost(recorded: Recorded) -> Panel:
    keys = {name.removesuffix("_eur"): f"cost.{name}" for name in recorded.columns.get("cost", ()) if "_eur" in name}
    curves = [Curve("total", [Term(tuple(keys.values()), lambda *parts: np.sum(parts, axis=0))], "black", "sum")]
    curves += [
        Curve(part, [Term((key,))], _COST_COLOURS.get(part, "grey"), "sum", compared=False, optional=True)
        for part, key in keys.items()
    ]
    return Panel("Cost so far", "EUR", curves if keys else [])
