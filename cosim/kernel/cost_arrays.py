"""What the kernel's cost stage reads, and the sums that it keeps."""

import numpy as np

from agents.devices.battery import initial_energy_mwh
from agents.grid.objective import BRANCHES, Ceiling, Objective, at_tariff, source_tolerance_mva
from agents.grid.signals import PRICES, SCHEDULE, by_phase
from agents.grid.tables import Grid
from cosim.kernel.cost import CUT_OFF
from cosim.kernel.device_arrays import heat_pump_records
from cosim.kernel.workspace import record_type, records

BOOKED = (
    *("bus.vm_pu", "load.p_demand_mw", "load.uncharged_mwh", "charger.deferred_mwh", "trafo.tap_pos", *PRICES),
    *(f"{table}.loading_percent" for table in BRANCHES),
    *(f"{table}.pl_mw" for table in (*BRANCHES, "impedance", "dcline")),
    *(f"{table}.{column}" for table in ("ext_grid", "gen", "sgen") for column in ("p_mw", "q_mvar")),
    *("gen.in_service", "sgen.in_service", "sgen.p_available_mw"),
    *("storage.p_mw", "storage.soc_percent", "storage.e_mwh", "heat_pump.temperature_c", "heat_pump.outdoor_c"),
)
BOOKED_PHASES = (*by_phase("bus.vm_pu"), "bus.unbalance_percent", "load.supplied_share")
"""The further columns that the cost reads on a three-phase grid. On a balanced grid they are empty."""
FIGURES = CUT_OFF + 1
"""The length of `step_figures`."""
COST_TERMS = record_type(
    floats="wear_eur_per_kwh stored_eur_per_kwh unserved_eur_per_kwh tap_eur_per_move peak_eur_per_kw hours "
    "deviation_eur_per_kwh supply_mva source_tolerance_mva max_unbalance_percent"
)
CEILING = record_type(floats="rated_mva buses constant linear quadratic")
TOTALS = record_type(
    floats="import_kwh export_kwh losses_kwh curtailed_kwh unserved_kwh uncharged_kwh reactive_kvarh pu_hours "
    "min_vm_pu max_vm_pu max_loading_percent depth_pu overload_pu source_mva stored_mwh peak_mw missing_heat_eur "
    "max_unbalance_percent deviation_kwh",
    ints="steps",
)
BUS = record_type(floats="min_vm_pu max_vm_pu fixed_demand_mw phases")
KINK = record_type(floats="p_mw rise")
SOURCE = record_type(
    floats="constant linear quadratic min_p_mw max_p_mw min_q_mvar max_q_mvar in_service",
    ints="first_kink end_kink",
    nodes="bus",
    bools="slack at_tariff p_is_judged",
)
SGEN = record_type(
    floats="constant linear quadratic delivered_mwh available_mwh",
    ints="first_kink end_kink",
    nodes="bus",
    bools="firm",
)
_FLOATS = ("step_figures", "summed_figures", "storage.rated_mwh", "trafo.tap_before")
TYPES = {
    **dict.fromkeys((*(f"booked.{key}" for key in BOOKED + BOOKED_PHASES + SCHEDULE), *_FLOATS), np.dtype(float)),
    **{f"{table}.max_loading_percent": np.dtype(float) for table in BRANCHES},
    "cost_terms": COST_TERMS,
    "ceiling": CEILING,
    "totals": TOTALS,
    "bus.terms": BUS,
    "kinks": KINK,
    "source.terms": SOURCE,
    "sgen.terms": SGEN,
}


def cost_arrays(grid: Grid, objective: Objective, hours: float) -> dict[str, np.ndarray]:
    """The terms of the cost, and all sums at zero."""
    units, kinks = {}, np.zeros((0, 2))
    for name in ("ext_grid", "gen", "sgen"):
        table = getattr(grid, name)
        edges = len(kinks) + np.arange(len(table) + 1) * table.cost_kinks.shape[1]
        columns = dict(zip(("constant", "linear", "quadratic"), table.cost.T, strict=True))
        columns |= {"first_kink": edges[:-1], "end_kink": edges[1:], "bus": grid.bus.rows(table.bus)}
        if name != "sgen":
            columns |= {"at_tariff": at_tariff(table), "p_is_judged": table.slack | table.dispatchable}
        units[name] = records(SGEN if name == "sgen" else SOURCE, len(table), table, **columns)
        kinks = np.vstack([kinks, table.cost_kinks.reshape(-1, 2)])
    terms = {"hours": hours, "supply_mva": grid.supply_mva, "source_tolerance_mva": source_tolerance_mva(grid)}
    extremes = {"min_vm_pu": np.inf, "max_vm_pu": -np.inf, "max_loading_percent": -np.inf}
    extremes["max_unbalance_percent"], phases = -np.inf, np.array(0)
    if grid.phases:
        terms["max_unbalance_percent"], phases = grid.phases.max_unbalance_percent, (grid.phases.bus_nodes >= 0).sum(1)
    return {
        "cost_terms": records(COST_TERMS, 1, objective, **terms),
        "ceiling": records(CEILING, 1, Ceiling(grid, objective, hours)),
        "totals": records(TOTALS, 1, stored_mwh=sum(initial_energy_mwh(grid.storage).tolist()), **extremes),
        "summed_figures": np.zeros(FIGURES),
        "bus.terms": records(BUS, len(grid.bus), grid.bus, fixed_demand_mw=grid.fixed_demand_mw, phases=phases),
        "kinks": records(KINK, len(kinks), p_mw=kinks[:, 0], rise=kinks[:, 1]),
        "source.terms": np.concatenate([units["ext_grid"], units["gen"]], dtype=SOURCE),
        "sgen.terms": units["sgen"],
        "heat_pump": heat_pump_records(grid),
        "load.bus": grid.bus.rows(grid.load.bus).astype(np.uint32),
        "storage.rated_mwh": np.array(grid.storage.max_e_mwh, float),
        "trafo.tap_before": np.array(grid.trafo.tap_pos, float),
        **{f"{x}.max_loading_percent": np.array(getattr(grid, x).max_loading_percent, float) for x in BRANCHES},
    }
