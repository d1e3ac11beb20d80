"""The signal table: every quantity of a run, with its unit, its sign and its uses.

The sensors, the recorder, Gymnasium, hardware points, mosaik wires and the reference page all read this table.
The order of its rows is the order of the recorded columns, on which a run's digest depends.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Flag, auto

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.grid.phases import PHASES


class Use(Flag):
    """What a run does with a quantity. Combine them with `|`."""

    NONE = 0
    OBSERVED_NOW = auto()
    """Controllers see this step's value, which comes from the profiles and the disturbances."""
    OBSERVED_STATE = auto()
    """Controllers see the device's state at the start of the step."""
    OBSERVED_BEFORE = auto()
    """Controllers see the result of the step before."""
    METERED = auto()
    """They see that too, but only under a scenario's `metering`."""
    LOCK = auto()
    """A controller with `observes_locks` sees this step's value."""
    COMMANDED = auto()
    """It is a set-point, which a controller, a hardware point or another simulator can give."""
    COMMANDED_DROOP = auto()
    """A controller can send it with `sgen.q_mvar`, to make that set-point depend on the voltage."""
    SWITCHED = auto()
    """It is a position that the same senders can command. It then stays so until the next command."""
    ESTIMATED = auto()
    """A controller can report its own estimate of it."""
    RECORDED = auto()
    """It is a column of the run's results."""
    RECORDED_WITH_CARS = auto()
    """It is such a column if cars can lack energy: with `dimming`, or with chargers that have their own `cars`."""
    RECORDED_WITH_SWITCHING = auto()
    """It is such a column if a switch or a breaker can be commanded or moved in the run."""
    SENT = auto()
    """It can be sent to hardware, or to another simulator."""
    MEASURED = auto()
    """A real device's measurement can take the place of the simulated device's value."""
    PROFILED = auto()
    """A value from hardware, or from another simulator, can take the place of its profile."""


@dataclass(frozen=True)
class Signal:
    """One quantity, with a value for each element of a table."""

    key: str
    """`table.column`, such as `bus.vm_pu`."""
    unit: str
    """Empty for a number without a unit."""
    meaning: str
    """What it is, and its sign."""
    steady: Use
    """Its uses on a steady-state grid."""
    dynamic: Use = Use.NONE
    """Its uses on a dynamic grid."""


_NOW, _STATE, _BEFORE = Use.OBSERVED_NOW, Use.OBSERVED_STATE, Use.OBSERVED_BEFORE
_COMMANDED, _RECORDED, _MEASURED, _PROFILED = Use.COMMANDED, Use.RECORDED, Use.MEASURED, Use.PROFILED
_DROOP = Use.COMMANDED_DROOP
_OUTPUT = Use.RECORDED | Use.SENT
_SCHEDULED = _NOW | _PROFILED | _COMMANDED
_ACTUATED = _OUTPUT | _BEFORE | _COMMANDED | _MEASURED
_METERED = _OUTPUT | Use.METERED
_BREAKER = _OUTPUT | _NOW | Use.SWITCHED
_IN_SERVICE = "1 in service, else 0."
_LOADING = "Current as a share of the rating."


def _of_switchgear(table: str, dynamic: bool = True) -> list[Signal]:
    rows = (
        ("locked", "1 while a reported disturbance holds its position, else 0.", Use.LOCK),
        ("operated", "1 if a command has moved it in this step, else 0.", Use.RECORDED_WITH_SWITCHING),
    )
    return [Signal(f"{table}.{name}", "", meaning, use, use if dynamic else Use.NONE) for name, meaning, use in rows]


def _drawn_by(table: str, dynamic: Use = _RECORDED) -> tuple[Signal, Signal]:
    return (
        Signal(f"{table}.p_mw", "MW", "Active power; positive is consumption.", _RECORDED, dynamic),
        Signal(f"{table}.q_mvar", "Mvar", "Reactive power; positive is consumption.", _RECORDED, dynamic),
    )


# fmt: off
SIGNAL_TABLE = (
    Signal("bus.vm_pu", "pu", "Voltage magnitude; NaN on a bus without supply.", _OUTPUT | _BEFORE, _OUTPUT | _BEFORE),
    Signal("bus.va_degree", "degree", "Voltage angle.", _OUTPUT, _OUTPUT),
    Signal("bus.f_hz", "Hz", "Frequency; the rated one in a steady state. NaN without supply.", Use.SENT, Use.SENT),
    Signal("bus.va_synchronous_degree", "degree", "Voltage angle against the rated frequency, as a PMU measures it.",
           Use.NONE, Use.SENT),
    Signal("bus.short_circuit_share", "", "The share of the step that it is short-circuited.", Use.NONE, _RECORDED),

    Signal("line.loading_percent", "%", _LOADING, _OUTPUT | _BEFORE, _OUTPUT | _BEFORE),
    Signal("line.pl_mw", "MW", "Losses.", _OUTPUT | _BEFORE, _OUTPUT | _BEFORE),
    Signal("line.in_service", "", _IN_SERVICE, _BREAKER, _BREAKER),
    Signal("line.p_from_mw", "MW", "Active power; positive flows in at its `from_bus`.", _METERED, _OUTPUT),
    Signal("line.q_from_mvar", "Mvar", "Reactive power; positive flows in at its `from_bus`.", _METERED, _OUTPUT),
    Signal("line.i_ka", "kA", "Current, at the end where it is higher.", _OUTPUT, _OUTPUT),

    Signal("trafo.loading_percent", "%", _LOADING, _OUTPUT | _BEFORE, _OUTPUT),
    Signal("trafo.pl_mw", "MW", "Losses.", _OUTPUT | _BEFORE, _OUTPUT),
    Signal("trafo.in_service", "", _IN_SERVICE, _BREAKER, _BREAKER),
    Signal("trafo.tap_pos", "", "Tap position.", _OUTPUT | _STATE | _COMMANDED, _OUTPUT),
    Signal("trafo.p_hv_mw", "MW", "Active power; positive flows in at its `hv_bus`.", _METERED, _OUTPUT),
    Signal("trafo.q_hv_mvar", "Mvar", "Reactive power; positive flows in at its `hv_bus`.", _METERED, _OUTPUT),
    Signal("trafo3w.loading_percent", "%", _LOADING, _OUTPUT, _OUTPUT),
    Signal("trafo3w.pl_mw", "MW", "Losses.", _OUTPUT, _OUTPUT),
    Signal("impedance.pl_mw", "MW", "Losses.", _RECORDED, _RECORDED),
    Signal("switch.closed", "", "1 closed, 0 open.", _NOW | Use.SWITCHED | Use.SENT | Use.RECORDED_WITH_SWITCHING),
    *_of_switchgear("line"),
    *_of_switchgear("trafo"),
    *_of_switchgear("switch", dynamic=False),

    Signal("load.p_mw", "MW", "Active power; positive is consumption.",
           _OUTPUT | _NOW | _PROFILED, _OUTPUT | _BEFORE | _PROFILED),
    Signal("load.q_mvar", "Mvar", "Reactive power; positive is consumption.",
           _OUTPUT | _NOW | _PROFILED, _OUTPUT | _BEFORE | _PROFILED),
    Signal("load.p_demand_mw", "MW", "The active power that it would draw if it were supplied.", _OUTPUT, _OUTPUT),
    Signal("load.uncharged_mwh", "MWh", "The energy that its cars will lack at departure, once that is unavoidable.",
           Use.RECORDED_WITH_CARS),

    Signal("sgen.p_mw", "MW", "Active power; positive is generation. The set-point is an upper limit.",
           _ACTUATED, _OUTPUT),
    Signal("sgen.q_mvar", "Mvar", "Reactive power; positive is generation.", _ACTUATED, _OUTPUT),
    Signal("sgen.droop_mvar_per_pu", "Mvar/pu", "The rise of reactive power as the voltage falls; at least 0.", _DROOP),
    Signal("sgen.droop_vm_pu", "pu", "The voltage at which the reactive power is the set-point `q_mvar`.", _DROOP),
    Signal("sgen.droop_min_q_mvar", "Mvar", "The least reactive power that the droop may give.", _DROOP),
    Signal("sgen.droop_max_q_mvar", "Mvar", "The most reactive power that the droop may give.", _DROOP),
    Signal("sgen.p_available_mw", "MW", "The active power that it could generate.",
           _OUTPUT | _NOW | _PROFILED, _OUTPUT | _NOW),
    Signal("sgen.in_service", "", _IN_SERVICE, _OUTPUT | _NOW, _OUTPUT | _NOW),

    Signal("storage.p_mw", "MW", "Active power; positive is charging.", _ACTUATED, _OUTPUT),
    Signal("storage.soc_percent", "%", "State of charge.", _OUTPUT | _STATE | _MEASURED, _OUTPUT),
    Signal("storage.value_eur_per_kwh", "EUR/kWh", "The value of stored energy to the controller.",
           _RECORDED | Use.ESTIMATED, _RECORDED),
    Signal("storage.q_mvar", "Mvar", "Reactive power; positive is consumption. It has priority over active power.",
           _ACTUATED),
    Signal("storage.in_service", "", _IN_SERVICE, _NOW),

    Signal("gen.p_mw", "MW", "Active power; positive is generation.",
           _OUTPUT | _SCHEDULED, _OUTPUT | _BEFORE | _PROFILED),
    Signal("gen.q_mvar", "Mvar", "Reactive power; positive is generation.", _OUTPUT | _BEFORE, _OUTPUT | _BEFORE),
    Signal("gen.vm_pu", "pu", "Terminal voltage.", _OUTPUT | _SCHEDULED, _OUTPUT | _BEFORE),
    Signal("gen.in_service", "", _IN_SERVICE, _OUTPUT | _NOW, _OUTPUT | _NOW),
    Signal("gen.speed_pu", "pu", "Rotor speed.", Use.NONE, _OUTPUT | _BEFORE),
    Signal("gen.delta_degree", "degree", "Rotor angle.", Use.NONE, _OUTPUT | _BEFORE),
    Signal("gen.exciter_pu", "pu", "Added to the exciter's voltage reference.", Use.NONE, _OUTPUT | _COMMANDED),
    Signal("gen.governor_pu", "pu", "Added to the governor's power reference, as a share of the rating.",
           Use.NONE, _OUTPUT | _COMMANDED),
    Signal("gen.out_of_step", "", "1 if it has lost synchronism, else 0.", Use.NONE, _RECORDED),

    Signal("ext_grid.p_mw", "MW", "Active power; positive is import.", _OUTPUT | _BEFORE, _OUTPUT),
    Signal("ext_grid.q_mvar", "Mvar", "Reactive power; positive is import.", _OUTPUT | _BEFORE, _OUTPUT),
    Signal("ext_grid.peak_mw", "MW", "The highest import of all together so far. Only with a peak charge.", _STATE),
    Signal("ext_grid.vm_pu", "pu", "The voltage that it holds.", _OUTPUT | _SCHEDULED, _OUTPUT),

    *_drawn_by("motor"),
    *_drawn_by("ward"),
    *_drawn_by("xward"),
    *_drawn_by("shunt", dynamic=Use.NONE),
    Signal("dcline.p_from_mw", "MW", "Active power; positive flows in at its first bus.", _RECORDED, _RECORDED),
    Signal("dcline.pl_mw", "MW", "Losses.", _RECORDED, _RECORDED),

    Signal("charger.p_mw", "MW", "Active power; positive is charging. It is part of its load's.",
           _METERED | _COMMANDED | _MEASURED, _OUTPUT),
    Signal("charger.deferred_mwh", "MWh", "The energy by which it is behind charging at once.", _OUTPUT, _OUTPUT),
    Signal("charger.uncharged_mwh", "MWh", "The same as its load's.", Use.RECORDED_WITH_CARS),
    Signal("charger.min_p_mw", "MW", "The least power that charges every car in time, within dimming.", _STATE),
    Signal("charger.max_p_mw", "MW", "The most power that its cars can take in this step, within dimming.", _STATE),
    Signal("charger.need_mwh", "MWh", "The energy that its cars still need.", _STATE),
    Signal("charger.plug_mw", "MW", "The rated power of the cars that are plugged in.", _STATE),
    Signal("charger.departure_h", "h", "The time until departure.", _STATE),

    Signal("heat_pump.p_mw", "MW", "Active power; positive is consumption. It is part of its load's.",
           _METERED | _COMMANDED | _MEASURED),
    Signal("heat_pump.temperature_c", "°C", "The indoor temperature.", _OUTPUT | _STATE | _MEASURED),
    Signal("heat_pump.outdoor_c", "°C", "The outdoor temperature.", _OUTPUT | _STATE),
    Signal("heat_pump.cop", "", "The heat that it gives for each unit of electricity.", _OUTPUT | _STATE),
    Signal("heat_pump.min_p_mw", "MW", "The least power that holds the comfort band. It may be set lower.", _STATE),
    Signal("heat_pump.thermostat_p_mw", "MW", "The power that it draws without a set-point.", _STATE),
    Signal("heat_pump.max_p_mw", "MW", "The most power, by its rating, dimming and the comfort band.", _STATE),

    Signal("price.import_eur_per_kwh", "EUR/kWh", "Paid for imported energy.", _OUTPUT | _NOW | _PROFILED, _OUTPUT),
    Signal("price.export_eur_per_kwh", "EUR/kWh", "Earned for exported energy.", _OUTPUT | _NOW | _PROFILED, _OUTPUT),

    Signal("weather.temperature_c", "°C", "The outdoor temperature. It is observed on a grid with heat pumps.", _NOW),

    Signal("schedule.p_mw", "MW", "The scheduled power of all external grids together; positive is import.",
           _NOW | _RECORDED),
    Signal("schedule.counts_above", "", "1 while a higher power counts as a deviation, else 0.", _NOW | _RECORDED),
    Signal("schedule.counts_below", "", "1 while a lower power counts as a deviation, else 0.", _NOW | _RECORDED),
)


def by_phase(key: str) -> tuple[str, ...]:
    """The keys of a signal's three phases: `bus.vm_a_pu` and so on for `bus.vm_pu`."""
    table, _, column = key.partition(".")
    quantity, separator, unit = column.partition("_")
    return tuple(f"{table}.{quantity}_{phase}{separator}{unit}" for phase in PHASES)


def _of_phases(key: str, unit: str, meaning: str, use: Use) -> list[Signal]:
    return [Signal(each, unit, meaning.format(phase), use) for each, phase in zip(by_phase(key), PHASES, strict=True)]


def _powers_of_phases(table: str, sign: str, use: Use = _OUTPUT) -> list[Signal]:
    return [
        *_of_phases(f"{table}.p_mw", "MW", f"Active power of phase {{}}; positive is {sign}.", use),
        *_of_phases(f"{table}.q_mvar", "Mvar", f"Reactive power of phase {{}}; positive is {sign}.", use),
    ]


_PHASE_LOADING = "Current of phase {} as a share of the rating."
_PHASE_CLOSED = "0 while phase {} is open in an outage, else 1."
PHASE_SIGNALS = (
    *_of_phases("bus.vm_pu", "pu", "Voltage of phase {} to neutral; NaN without supply.", _OUTPUT | _BEFORE),
    *_of_phases("bus.va_degree", "degree", "Voltage angle of phase {}.", _OUTPUT),
    Signal("bus.unbalance_percent", "%", "Negative- over positive-sequence voltage; NaN without three phases.",
           _OUTPUT | _BEFORE),
    *_of_phases("line.loading_percent", "%", _PHASE_LOADING, _OUTPUT | _BEFORE),
    Signal("line.i_n_ka", "kA", "Current in the neutral, with that in the earth if the grid merges them.", _OUTPUT),
    *_of_phases("line.closed", "", _PHASE_CLOSED, _NOW),
    *_of_phases("trafo.loading_percent", "%", _PHASE_LOADING, _OUTPUT | _BEFORE),
    Signal("trafo.i_n_ka", "kA", "Current in the neutral of its low-voltage side.", _OUTPUT),
    *_of_phases("trafo.closed", "", _PHASE_CLOSED, _NOW),
    *_of_phases("trafo3w.loading_percent", "%", _PHASE_LOADING, _OUTPUT),
    *_powers_of_phases("load", "consumption"),
    Signal("load.supplied_share", "", "The share of its demand that is on supplied phases.", _RECORDED),
    *_powers_of_phases("sgen", "generation"),
    *_powers_of_phases("storage", "consumption"),
    *_powers_of_phases("ext_grid", "import", _OUTPUT | _BEFORE),
    Signal("shunt.step", "", "The number of a switched capacitor's steps in service; 1 for any other.",
           _OUTPUT | _BEFORE),
)
"""What a three-phase grid has beside `SIGNAL_TABLE`. Each is NaN for a phase that the element lacks."""
# fmt: on


def keys_with(use: Use, signals: Iterable[Signal] = SIGNAL_TABLE, dynamic: bool = False) -> tuple[str, ...]:
    """The keys of the signals that have any of the uses in `use`, on a steady-state grid or on a `dynamic` one."""
    return tuple(signal.key for signal in signals if use & (signal.dynamic if dynamic else signal.steady))


def columns_by_table(keys: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """`table.column` keys grouped by their table, in their order."""
    columns: dict[str, tuple[str, ...]] = {}
    for key in dict.fromkeys(keys):
        table, _, column = key.partition(".")
        columns[table] = (*columns.get(table, ()), column)
    return columns


SETPOINTS = keys_with(Use.COMMANDED)
"""What a controller may command of the built-in devices on a steady-state grid."""
SWITCHING = keys_with(Use.SWITCHED)
"""The positions that can be commanded: 1 closes or puts in service, and 0 opens. They do not expire."""
LOCKS, OPERATED = (tuple(f"{key.partition('.')[0]}.{name}" for key in SWITCHING) for name in ("locked", "operated"))
"""For each of `SWITCHING`: whether it is held, and whether a command has moved it in a step."""
DROOP, DROOP_SETPOINT = keys_with(Use.COMMANDED_DROOP), "sgen.q_mvar"
"""The settings of an inverter's Q(V) droop, and the set-point with which they arrive and expire."""
PEAK = "ext_grid.peak_mw"
UNCHARGED = "load.uncharged_mwh"
"""The energy that the cars at each load will lack at departure, whatever a controller does."""
BRANCH_FLOWS = (
    *("line.p_from_mw", "line.q_from_mvar", "line.i_ka", "trafo.p_hv_mw", "trafo.q_hv_mvar"),
    *(signal.key for signal in PHASE_SIGNALS if signal.key.startswith(("line.", "trafo"))),
)
"""These follow from the recorded voltages, and so are not part of a run's digest."""
PRICES = tuple(signal.key for signal in SIGNAL_TABLE if signal.key.startswith("price."))
"""The import price and the export price. `price` is a table of one row."""
TEMPERATURE = "weather.temperature_c"
"""The outdoor temperature. `weather` is a table of one row."""
SCHEDULE = ("schedule.p_mw", "schedule.counts_above", "schedule.counts_below")
"""The schedule at the substation, a table of one row. Only a run with a price for deviations has it."""
GRID_WIDE = (*PRICES, TEMPERATURE, *SCHEDULE)
"""The signals that belong to no element. Every agent knows them without a packet."""
CLOSED_PHASES = (*by_phase("line.closed"), *by_phase("trafo.closed"))


def closed_phases(signals: Signals) -> dict[str, Floats]:
    """`line.closed_phases` and `trafo.closed_phases`, as (elements, 3), from the given `CLOSED_PHASES`."""
    keys = {f"{table}.closed_phases": by_phase(f"{table}.closed") for table in ("line", "trafo")}
    return {name: np.column_stack([signals[key] for key in own]) for name, own in keys.items() if own[0] in signals}
