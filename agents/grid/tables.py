"""The grid as plain arrays. Names, indices, units and signs are pandapower's."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from agents.grid.arrays import Bools, Floats, Ints, Signals
from agents.grid.circuit import Circuit
from agents.grid.phases import PhaseNetwork


@dataclass(frozen=True)
class Table:
    """One row an element. `index` and `bus` are pandapower indices; a branch's `bus` is where it starts."""

    index: Ints
    bus: Ints
    in_service: Bools

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Ints) -> Self:
        """A table of only these rows."""
        return replace(self, **{column.name: getattr(self, column.name)[rows] for column in fields(self)})

    def rows(self, index: Ints) -> Ints:
        """Where the elements with these indices, which must exist, are in this table."""
        order = np.argsort(self.index)
        return order[np.searchsorted(self.index, index, sorter=order)]


@dataclass(frozen=True)
class Buses(Table):
    """Buses, with their rated voltage and their voltage band."""

    vn_kv: Floats
    min_vm_pu: Floats
    max_vm_pu: Floats


@dataclass(frozen=True)
class Branches(Table):
    """Lines, or transformers from their high-voltage side. Impedances are per unit on 1 MVA."""

    to_bus: Ints
    sn_mva: Floats
    r_pu: Floats
    x_pu: Floats
    max_loading_percent: Floats


@dataclass(frozen=True)
class Transformers(Branches):
    """Two-winding transformers. A tap step changes the tapped winding's rated voltage by `tap_step_percent`."""

    tap_pos: Floats
    tap_min: Floats
    tap_max: Floats
    tap_neutral: Floats
    tap_step_percent: Floats
    tap_on_hv: Bools
    controllable: Bools
    vm_pu: Floats
    """The voltage reference of its local rule, for the low-voltage side."""
    deadband_pu: Floats
    """How far from `vm_pu`, either way, that voltage may be before the local rule moves a tap."""

    @property
    def lift_pu(self) -> Floats:
        """The approximate voltage rise on the low-voltage side, in pu, if `tap_pos` rises by 1. It may be negative."""
        return np.where(self.tap_on_hv, -1, 1) * self.tap_step_percent / 100


@dataclass(frozen=True)
class ThreeWindingTransformers(Table):
    """Three-winding transformers. The loading limit holds for each winding."""

    max_loading_percent: Floats


@dataclass(frozen=True)
class Switches(Table):
    """Switches, with their state in the grid's own data."""

    closed: Bools


@dataclass(frozen=True)
class Loads(Table):
    """Loads or chargers, with their rated power. Their actual power comes from profiles."""

    sn_mva: Floats
    const_i_p: Floats
    const_z_p: Floats
    const_i_q: Floats
    const_z_q: Floats
    """The shares of P and Q, from 0 to 1, that have constant current (i) and constant impedance (z)."""


@dataclass(frozen=True)
class FixedLoads(Table):
    """Motors, wards or shunts. Each draws `ps_mw + pz_mw * vm_pu**2`, and reactive power alike; 0 out of service."""

    ps_mw: Floats
    qs_mvar: Floats
    pz_mw: Floats
    qz_mvar: Floats


@dataclass(frozen=True)
class Shunts(FixedLoads):
    """Shunt elements, including those that model the charging susceptance of a transformer."""

    trafo_row: Ints
    """The row of the transformer whose charging it stands for, and which it is switched with; -1 for none."""

    def connected(self, topology: Signals) -> Bools:
        """False for the charging of each transformer that is out of service."""
        return np.append(topology["trafo.in_service"], 1)[self.trafo_row] > 0


@dataclass(frozen=True)
class Inverters(Table):
    """Static generators. `volt_var` and `volt_watt` are (n, 2, points): voltages in pu, then shares of `sn_mva`."""

    sn_mva: Floats
    min_p_mw: Floats
    """The inverter is never curtailed below this power, as far as that much is available."""
    max_p_mw: Floats
    """The cap on its available power; inf where it has none."""
    firm: Bools
    """True where `max_p_mw` is always there on request, as from an engine. Its available power is its schedule."""
    min_q_mvar: Floats
    max_q_mvar: Floats
    q_mvar: Floats
    controllable: Bools
    volt_var: Floats
    volt_watt: Floats
    cost: Floats
    cost_kinks: Floats
    """Both as in `Sources`."""


@dataclass(frozen=True)
class Batteries(Table):
    """Batteries. `soc_percent` is the charge at the start, as a share of `max_e_mwh`. Positive power charges."""

    p_mw: Floats
    """The grid's own set-point, which it follows under `none` and if it is not controllable."""
    q_mvar: Floats
    """The reactive power that it draws while it is in service and has no set-point for it."""
    rating_mva: Floats
    """The limit of its apparent power."""
    min_q_mvar: Floats
    max_q_mvar: Floats
    min_p_mw: Floats
    """The limit of discharging, which is negative or 0."""
    max_p_mw: Floats
    """The limit of charging."""
    min_e_mwh: Floats
    max_e_mwh: Floats
    efficiency: Floats
    """The one-way efficiency, from 0 to 1. It applies to charging, and again to discharging."""
    soc_percent: Floats
    controllable: Bools

    @property
    def sn_mva(self) -> Floats:
        """The larger of each battery's two power limits."""
        return self.max_p_mw.clip(min=-self.min_p_mw)


@dataclass(frozen=True)
class HeatPumps(Table):
    """Heat pumps with their buildings. `sn_mva` is the electrical rating; the power factor is 1."""

    load: Ints
    """The index of the load that carries its power."""
    sn_mva: Floats
    controllable: Bools
    supply_temperature_c: Floats
    """The heating water's, at the design outdoor temperature."""
    carnot_share: Floats
    loss_mw_per_k: Floats
    """The building's heat loss for each kelvin between indoors and outdoors."""
    time_constant_h: Floats
    """The building's thermal capacity divided by its heat loss."""
    gains_mw: Floats
    """The heat from people, appliances and the sun."""
    temperature_c: Floats
    """Indoors, at the start."""
    setpoint_c: Floats
    min_temperature_c: Floats
    max_temperature_c: Floats
    """The comfort band."""
    discomfort_eur_per_k_h: Floats
    """The cost of an hour at 1 K below the band."""


@dataclass(frozen=True)
class Sources(Table):
    """Generators or external grids, which hold their bus's voltage.

    `cost` is (n, 3), in EUR an hour: the constant, linear and quadratic term in MW. It is NaN where the
    grid gives none. `cost_kinks` is (n, breakpoints, 2), for piecewise-linear costs: each breakpoint's power in MW,
    and the rise of the marginal cost there in EUR/MWh.
    """

    vm_pu: Floats
    va_degree: Floats
    p_mw: Floats
    min_p_mw: Floats
    max_p_mw: Floats
    min_q_mvar: Floats
    max_q_mvar: Floats
    q_split_mvar: Floats
    """(n, 2): the ranges by which generators at one bus share its reactive power, even if they do not bind."""
    slack: Bools
    slack_weight: Floats
    cost: Floats
    cost_kinks: Floats
    controllable: Bools
    """False where it keeps its own set-points, whatever is commanded."""

    @property
    def regulates(self) -> Bools:
        """The mask of the sources whose voltage built-in controllers may set: controllable, and with a cost."""
        return self.controllable & ~np.isnan(self.cost[:, 0])

    @property
    def dispatchable(self) -> Bools:
        """The mask of the sources that built-in controllers may dispatch: controllable, with a cost, and no slack."""
        return self.regulates & ~self.slack


@dataclass(frozen=True)
class Machines(Table):
    """The generators of a dynamic grid, in the order of `gen`, in the initial steady state. `inertia_s` is H."""

    sn_mva: Floats
    inertia_s: Floats
    f_hz: Floats
    has_exciter: Bools
    has_governor: Bools
    p_mw: Floats
    q_mvar: Floats
    vm_pu: Floats
    delta_degree: Floats


@dataclass(frozen=True)
class CustomTable(Table):
    """The devices of a user's own kind. `sn_mva` is the rated power, the `p_mw` of the scenario's entry."""

    sn_mva: Floats
    load: Ints
    """The index of the load that carries its power."""


@dataclass(frozen=True)
class Elements:
    """The element tables of a grid or of an area. `elements["sgen"]` is a table by its name."""

    bus: Buses
    line: Branches
    trafo: Transformers
    trafo3w: ThreeWindingTransformers
    impedance: Table
    switch: Switches
    load: Loads
    charger: Loads
    """The loads whose cars may be told when to charge."""
    heat_pump: HeatPumps
    sgen: Inverters
    storage: Batteries
    gen: Sources
    ext_grid: Sources
    custom: dict[str, CustomTable] = field(default_factory=dict, kw_only=True)
    """The tables of users' own device kinds, by name."""
    phases: PhaseNetwork | None = field(default=None, kw_only=True)
    """The whole grid phase by phase, if it is solved so. `Grid.circuit` is then only its balanced approximation."""

    def __getitem__(self, name: str) -> Table:
        return self.custom[name] if name in self.custom else getattr(self, name)


TABLES = tuple(table.name for table in fields(Elements) if table.name not in ("custom", "phases"))
"""The built-in tables of which an area has its share."""
FIXED_LOADS = ("motor", "ward", "xward", "shunt")


@dataclass(frozen=True)
class PhaseElements(Elements):
    """The element tables of an area of a three-phase grid, which also measures its switched capacitors."""

    shunt: Shunts


@dataclass(frozen=True)
class Grid(Elements):
    """A whole grid. `supply_mva` is the rating of the transformers that feed it, else its peak load."""

    circuit: Circuit
    supply_mva: float
    motor: FixedLoads
    ward: FixedLoads
    xward: FixedLoads
    shunt: Shunts
    dcline: Table

    @property
    def fixed_demand_mw(self) -> Floats:
        """For each bus, what its motors and wards draw at rated voltage. It is unserved while the bus is cut off."""
        demand = np.zeros(len(self.bus))
        for table in (self.motor, self.ward, self.xward):
            np.add.at(demand, self.bus.rows(table.bus), (table.ps_mw + table.pz_mw).clip(min=0))
        return demand

    @property
    def ordinary_load_rows(self) -> Ints:
        """The rows of `load` but those that only carry the power of a heat pump, or of a user's device kind."""
        carriers = np.concatenate([self.heat_pump.load, *(table.load for table in self.custom.values())])
        return np.flatnonzero(~np.isin(self.load.index, carriers))

    @cached_property
    def commanded_sources(self) -> dict[str, Bools]:
        """For each set-point of generators and external grids, the elements whose value built-in controllers set."""
        gen = self.gen
        return {"gen.p_mw": gen.dispatchable, "gen.vm_pu": gen.regulates, "ext_grid.vm_pu": self.ext_grid.regulates}

    @cached_property
    def commanded_taps(self) -> Bools:
        """The transformers whose taps built-in controllers set. A feeder's voltage regulators follow their own rule."""
        regulators = self.phases.regulators.trafo_row if self.phases else ()
        return self.trafo.controllable & ~np.isin(np.arange(len(self.trafo)), regulators)

    @property
    def max_loading_percent(self) -> Floats:
        """The loading limit of each branch of `circuit`; inf where it has none."""
        windings = np.tile(self.trafo3w.max_loading_percent, 3)
        rated = np.concatenate([self.line.max_loading_percent, self.trafo.max_loading_percent, windings])
        return np.concatenate([rated, np.full(len(self.circuit.ends) - len(rated), np.inf)])
