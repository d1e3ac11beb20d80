"""The states, inputs and outputs of the kernel's devices: a record for each device, and the signals of a step."""

import numpy as np

from agents.devices import battery, generator
from agents.devices.hold import SetpointHold
from agents.devices.inverter import Curves
from agents.grid.arrays import Floats
from agents.grid.signals import DROOP, SETPOINTS, TEMPERATURE, UNCHARGED, Use, keys_with
from agents.grid.tables import Grid
from cosim.kernel.workspace import record_type, records

# A record has the columns of its table that the rules read, and then its state and this step's working values.
# `aim_mva` is what the rules ask of the actuator, `lag_mva` its output at the start of the step, and `target_mva`
# what the model delivers, before a real device's measurement takes its place.
_ACTUATED = "aim_mva lag_mva target_mva"
SGEN = record_type(
    floats="sn_mva min_p_mw max_p_mw min_q_mvar max_q_mvar running available_mw low_mw high_mw set_mvar mvar_per_pu "
    "at_vm_pu least_mvar most_mvar mean_share end_share measured_mw measured_mvar mvar_per_mw",
    complexes=_ACTUATED,
    nodes="bus first_point last_point",
    bools="firm lacks_a_phase has_modes var_of_headroom watt_of_available watt_priority var_needs_watts",
)
CURVE_POINT = record_type(floats="vm_pu", complexes="share slope")
STORAGE = record_type(
    floats="p_mw q_mvar sn_mva rating_mva min_q_mvar max_q_mvar min_p_mw max_p_mw min_e_mwh max_e_mwh efficiency share "
    "e_mwh mean_share end_share",
    complexes=_ACTUATED,
    nodes="bus",
    bools="lacks_a_phase",
)
CHARGER = record_type(floats="sn_mva deferred_mwh optional_mw limit_mw", nodes="bus load", bools="lacks_a_phase")
HEAT_PUMP = record_type(
    floats="sn_mva in_service supply_temperature_c carnot_share loss_mw_per_k time_constant_h gains_mw setpoint_c "
    "min_temperature_c max_temperature_c discomfort_eur_per_k_h temperature_c target_mw",
    nodes="bus load",
    bools="lacks_a_phase",
)
TRAFO = record_type(
    floats="tap_min tap_max vm_pu deadband_pu lift_pu tap_pos moved", nodes="to_bus", bools="controllable regulating"
)
LIMITS = record_type(floats="lowest highest")
_SOURCE_LIMITS = {"gen.p_limits": "gen.p_mw", "gen.vm_limits": "gen.vm_pu", "ext_grid.vm_limits": "ext_grid.vm_pu"}

NEEDED = (
    *("load.p_mw", "load.q_mvar", "sgen.p_available_mw", "gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu", "switch.closed"),
    *(f"{table}.in_service" for table in ("line", "trafo", "sgen", "storage", "gen")),
)
"""The conditions that every step has."""
ACTUALS = tuple(f"actual.{key}" for key in keys_with(Use.MEASURED))
BATTERY_RATINGS = ("min_e_mwh", "max_e_mwh", "efficiency")
"""The ratings that change as a battery degrades."""
_IF_ABSENT = {
    **dict.fromkeys(("charger.early_mw", "charger.plug_mw", "charger.deferrable_mwh", UNCHARGED), 0.0),
    **dict.fromkeys(("charger.cap_mw", "heat_pump.cap_mw"), np.inf),
    **dict.fromkeys(("actuator.sgen.tau_s", "actuator.storage.tau_s"), 0.0),
    **dict.fromkeys((*ACTUALS, TEMPERATURE), np.nan),
    "worn.line.impedance": 1.0,
}
GIVEN = (*NEEDED, *_IF_ABSENT, *(f"storage.{column}" for column in BATTERY_RATINGS))
HELD = (*SETPOINTS, *DROOP)
POINT = ("storage.p_mw", "storage.q_mvar", "gen.p_mw")
OUTPUTS = (
    *("load.p_demand_mw", UNCHARGED, "sgen.p_available_mw", "trafo.tap_pos", "gen.vm_pu", "ext_grid.vm_pu"),
    *(f"storage.{column}" for column in ("q_mvar", "e_mwh", "soc_percent")),
    *(f"charger.{column}" for column in ("p_mw", "deferred_mwh", "uncharged_mwh")),
    *(f"heat_pump.{column}" for column in ("p_mw", "temperature_c", "outdoor_c", "cop")),
    *(f"heat_pump.{column}" for column in ("min_p_mw", "thermostat_p_mw", "max_p_mw")),
)
_FLOATS = (
    *(f"given.{key}" for key in GIVEN),
    *(f"held.{key}" for key in HELD),
    *(f"point.{key}" for key in POINT),
    *OUTPUTS,
    *("hold.arriving", "hold.in_force", "hold.last", "hold.default", "bus.surplus_mw", "sgen.vm_pu"),
)
TYPES = {
    **dict.fromkeys(_FLOATS, np.dtype(float)),
    **dict.fromkeys(_SOURCE_LIMITS, LIMITS),
    **dict.fromkeys(("hold.leader", "load.bus"), np.dtype(np.uint32)),
    "hold.until": np.dtype(np.int64),
    "hold.controllable": np.dtype(bool),
    "sgen": SGEN,
    "curves": CURVE_POINT,
    "storage": STORAGE,
    "charger": CHARGER,
    "heat_pump": HEAT_PUMP,
    "trafo": TRAFO,
}


def size_of(grid: Grid, key: str) -> int:
    """The number of elements of a signal, such as `bus.vm_pu` or `actual.sgen.p_mw`."""
    table = key.split(".")[-2]
    return 1 if table in ("weather", "price") else len(grid[table])


def default_conditions(grid: Grid) -> dict[str, Floats]:
    """The default values of the keys in `GIVEN` that a step's conditions may leave out."""
    ratings = {f"storage.{column}": getattr(grid.storage, column) for column in BATTERY_RATINGS}
    return {key: np.full(size_of(grid, key), value) for key, value in _IF_ABSENT.items()} | ratings


def device_arrays(grid: Grid, hold: SetpointHold) -> dict[str, np.ndarray]:
    """The devices as a run begins. The kernel changes the arrays of `hold` in place."""
    sgen, storage, chargers, bus = grid.sgen, grid.storage, grid.charger, grid.bus.rows
    points, first, last = _curve_points(grid)
    share, e_mwh = battery.SelfConsumption(grid).share, battery.initial_energy_mwh(storage)
    limits = generator.setpoint_limits(grid.gen)
    modes = {"has_modes": True, **vars(grid.phases.inverters)} if grid.phases else {}
    modes = {name: values for name, values in modes.items() if name in (SGEN.names or ())}
    return {
        "sgen": records(SGEN, len(sgen), sgen, bus=bus(sgen.bus), first_point=first, last_point=last, **modes),
        "curves": points,
        "storage": records(STORAGE, len(storage), storage, bus=bus(storage.bus), share=share, e_mwh=e_mwh),
        "charger": records(
            CHARGER, len(chargers), chargers, bus=bus(chargers.bus), load=grid.load.rows(chargers.index)
        ),
        "heat_pump": heat_pump_records(grid),
        "trafo": records(TRAFO, len(grid.trafo), grid.trafo, to_bus=bus(grid.trafo.to_bus)),
        **{
            name: records(LIMITS, size_of(grid, key), lowest=limits[key][0], highest=limits[key][1])
            for name, key in _SOURCE_LIMITS.items()
        },
        **{f"point.{key}": np.zeros(size_of(grid, key)) for key in POINT},
        **{f"hold.{name}": getattr(hold, name) for name in ("last", "until", "default", "controllable")},
        "hold.leader": hold.leader.astype(np.uint32),
        "load.bus": bus(grid.load.bus).astype(np.uint32),
        "bus.surplus_mw": np.zeros(len(grid.bus)),
        "sgen.vm_pu": np.ones(len(sgen)),
    }


def heat_pump_records(grid: Grid) -> np.ndarray:
    """The heat pumps and their buildings as a run begins."""
    pumps = grid.heat_pump
    return records(HEAT_PUMP, len(pumps), pumps, bus=grid.bus.rows(pumps.bus), load=grid.load.rows(pumps.load))


def _curve_points(grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points of all curves, each with the slope to its right, and each inverter's first and last point."""
    points, (first, last), count = [np.zeros(0, CURVE_POINT)], np.zeros((2, len(grid.sgen)), np.int64), 0
    for rows, vm_pu, shares in Curves(grid.sgen).groups:
        slope = np.append(np.diff(shares) / np.diff(vm_pu), 0)
        points.append(records(CURVE_POINT, len(vm_pu), vm_pu=vm_pu, share=shares, slope=slope))
        first[rows], count = count, count + len(vm_pu)
        last[rows] = count - 1
    return np.concatenate(points, dtype=CURVE_POINT), first, last
