"""A grid phase by phase, as plain arrays beside its element tables.

Each node's voltage is in pu of its bus's `vn_kv` / √3. The base power is 1 MVA for each node, so that v·conj(i) is in
MVA. Wherever a node is named, it may be `GROUND`.
"""

from dataclasses import dataclass

from agents.grid.arrays import Bools, Complexes, Floats, Ints

PHASES = "abc"
NEUTRAL = 3
"""The phase number of a neutral, and of a conductor at ground. The phases a, b and c are 0, 1 and 2."""
GROUND, ABSENT = -1, -2

ELEMENT_TABLES = ("line", "trafo", "trafo3w", "impedance", "switch", "shunt", "ward", "ext_grid")
"""The tables whose rows have an admittance. A switch has one only if it has a resistance."""
DEVICE_TABLES = ("load", "sgen", "storage", "motor", "ward")
"""The tables whose rows draw or feed in power. Chargers, heat pumps and users' kinds do so through their load."""

MEAN, HIGHEST, LOWEST = range(3)
"""How a control makes one value of several sensors."""
BY_CURRENT, BY_VOLTAGE, BY_REACTIVE_POWER, BY_TIME = range(4)
"""The kinds of capacitor control."""


@dataclass(frozen=True)
class Conductors:
    """The conductors at each terminal of each element, sorted by element and terminal."""

    element: Ints
    terminal: Ints
    """0 at the from end or first winding, 1 at the to end or second winding, and so on."""
    node: Ints
    closed: Bools
    """False where the grid file opens this conductor, and no row of `switch` stands for that."""
    percent: Floats
    """The loading in percent for each pu of current; 0 where it has no limit."""
    emf: Complexes
    """An external grid's voltage behind its impedance, for each pu of its `vm_pu`; 0 for other elements."""


@dataclass(frozen=True)
class Admittances:
    """The entries of all primitive admittance matrices. Repeated entries add.

    The current into the conductor `to` is the sum of `y * factor**power * (v - emf * vm_pu)` at the conductors `of`.
    An element's `factor` is 1 as the grid was read. For a transformer it is the inverse of the change of its tapped
    winding's turns, which is exact at each tap. For a line it is the inverse of the change of its series impedance.
    For a switched capacitor, `y` is that of one step, and `factor` is the number of steps in service.
    """

    to: Ints
    of: Ints
    y: Complexes
    power: Ints


@dataclass(frozen=True)
class Connections:
    """The pairs of nodes between which devices draw power, sorted by table and row, with their voltage dependence.

    With u the voltage across the pair over `rated_pu`, and between `min_pu` and `max_pu`, the power is the device's
    times `share` times `z * u**2 + i * u + p * u**exponent`. Just outside these two voltages, that last factor is
    `at_min` and `at_max`. Above, the device is a constant impedance. Below, its current falls linearly to that of its
    nominal impedance at `low_pu`. The arrays from `z` on are (connections, 2), for active and for reactive power.
    """

    table: Ints
    """The place of the device's table in `DEVICE_TABLES`."""
    row: Ints
    from_node: Ints
    to_node: Ints
    share: Floats
    rated_pu: Floats
    low_pu: Floats
    min_pu: Floats
    max_pu: Floats
    cutoff_pu: Floats
    """The device drops out smoothly below this voltage; 0 if it never does."""
    z: Floats
    i: Floats
    p: Floats
    exponent: Floats
    at_min: Floats
    at_max: Floats


@dataclass(frozen=True)
class Sensors:
    """What regulators and capacitor controls measure: the voltage between two nodes, and a conductor's current."""

    from_node: Ints
    to_node: Ints
    conductor: Ints


@dataclass(frozen=True)
class Regulators:
    """Voltage regulators. Each holds its transformer's `vm_pu` within `deadband_pu`, if that is `controllable`.

    It measures `|gain * v + compensator * i| - drop * |i|` at the one of its sensors that `selection` picks.
    """

    trafo_row: Ints
    first_sensor: Ints
    sensors: Ints
    selection: Ints
    gain: Floats
    compensator: Complexes
    drop: Floats
    limit_pu: Floats
    """The highest voltage that it allows before line drop compensation; inf for none."""
    step_pu: Floats
    """The change of the measured voltage that it expects if `tap_pos` rises by 1. It may be negative."""
    max_change: Floats
    """The most taps in one move."""
    delay_s: Floats


@dataclass(frozen=True)
class CapacitorControls:
    """The controls of switched capacitors. `on` and `off` are in pu of current or voltage, Mvar, or hours of a day."""

    shunt_row: Ints
    steps: Floats
    """The number of equal steps."""
    step: Floats
    """The number of steps in service in the grid file."""
    kind: Ints
    on: Floats
    off: Floats
    first_voltage_sensor: Ints
    voltage_sensors: Ints
    voltage_selection: Ints
    first_current_sensor: Ints
    current_sensors: Ints
    current_selection: Ints
    min_pu: Floats
    max_pu: Floats
    """Outside these two voltages it switches, whatever its `kind` says."""
    on_delay_s: Floats
    off_delay_s: Floats


@dataclass(frozen=True)
class InverterModes:
    """How the grid file runs each row of `sgen`. Its curves are that table's `volt_var` and `volt_watt`."""

    volt_var: Bools
    volt_watt: Bools
    """Whether the file has it follow that curve."""
    var_of_headroom: Bools
    """True where `volt_var` gives shares of √(`sn_mva`² − p²), within its reactive limits, and not of `sn_mva`."""
    watt_of_available: Bools
    """True where `volt_watt` gives shares of its available power, and not of `sn_mva`."""
    mvar_per_mw: Floats
    """Q / P at a fixed power factor; NaN where its reactive power is the fixed `q_mvar`."""
    watt_priority: Bools
    """Whether reactive power gives way at the limit of apparent power."""
    var_needs_watts: Bools
    """Whether its reactive power is 0 while it has no active power."""
    senses_to_ground: Bools
    """Whether its curves see its phases' voltages to ground, as an InvControl does, and not those across it."""


@dataclass(frozen=True)
class PhaseNetwork:
    """The nodes of a grid's buses, its elements' admittances between them, and the connections of its devices."""

    f_hz: float
    node_bus: Ints
    """The row of each node's bus."""
    node_phase: Ints
    bus_nodes: Ints
    """(buses, 3): the node of each phase, or `ABSENT`."""
    bus_neutral: Ints
    """Each bus's neutral node, or `GROUND` if it has none of its own."""
    ungrounded: Bools
    """For each bus, whether it is on a three-wire system without ground, and so is judged line to line."""
    element_table: Ints
    """The place of each element's table in `ELEMENT_TABLES`. Elements are sorted by it, and then by row.

    All lines and transformers are elements, so their numbers are those of the branches of `Circuit`.
    """
    element_row: Ints
    conductors: Conductors
    admittances: Admittances
    connections: Connections
    sensors: Sensors
    regulators: Regulators
    capacitors: CapacitorControls
    inverters: InverterModes
    max_unbalance_percent: float = float("inf")
    """The limit of the negative over the positive sequence of the voltage, at each bus with three supplied phases."""
