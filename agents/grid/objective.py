"""The cost of a step. The same equations score a run, compare controllers on a model and train an actor.

A `step` has the columns that a run records, keyed like "gen.p_mw", with the elements along the last axis.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from agents.grid.arrays import Array, Bools, Floats, Signals
from agents.grid.signals import SCHEDULE, by_phase
from agents.grid.tables import Grid, HeatPumps, Inverters, Sources

KWH_PER_MWH = 1000.0
VOLTAGE_EUR_PER_PU = 12_500.0
OVERLOAD_EUR_PER_PU = 1_250.0
UNBALANCE_EUR_PER_PU = VOLTAGE_EUR_PER_PU
"""Penalties, for each hour and each MVA of `Grid.supply_mva`."""
SOURCE_EUR_PER_MVAH = 10_000.0
"""The penalty on each MW or Mvar of a generator or an external grid beyond its limits, for each hour."""
VOLTAGE_TOLERANCE_PU = 1e-4
LOADING_TOLERANCE_PU = 1e-3
UNBALANCE_TOLERANCE_PU = VOLTAGE_TOLERANCE_PU
"""A smaller excess has its penalty, but is no violation."""
COSTS = ("energy", "peak", "deviation", "generation", "wear", "taps", "stored", "comfort", "unserved", "penalty")
"""The parts of a step's cost. `stored` is the credit for a gain of stored energy."""
BRANCHES = ("line", "trafo", "trafo3w")
PHASE_VOLTAGES = by_phase("bus.vm_pu")
POWER_BOUND = 10
"""An upper bound on the sum of |P| of all sources and batteries, as a multiple of the grid's size (see `Ceiling`)."""


@dataclass(frozen=True)
class Objective:
    """The prices of the objective that do not change with time. Limits are in the grid's tables."""

    wear_eur_per_kwh: float
    stored_eur_per_kwh: float
    unserved_eur_per_kwh: float
    max_loading_percent: float
    """The scenario's loading limit, else 100. It only scales features; each branch has its own limit."""
    tap_eur_per_move: float
    peak_eur_per_kw: float = 0.0
    """On the run's highest import. Each step is charged for what it adds to that peak."""
    deviation_eur_per_kwh: float = 0.0
    """On the deviation from the schedule at the substation. It is 0 in a run without a schedule."""
    switch_eur_per_operation: float = 0.0
    """On each move of a switch or a breaker by a command. The run's metrics add it to the parts of `COSTS`."""

    def costs_eur(
        self,
        hours: float,
        *,
        energy_eur_per_h: Array,
        generation_eur_per_h: Array,
        penalty_eur_per_h: Array,
        storage_p_mw: Array,
        tap_moves: Array,
        stored_gain_mwh: Array,
        unserved_mw: Array,
        discomfort_eur_per_h: Array = 0.0,
        peak_rise_mw: Array = 0.0,
        deviation_mw: Array = 0.0,
    ) -> dict[str, Array]:
        """The cost of a step of `hours`, for each part of `COSTS`. It takes NumPy arrays or torch tensors.

        `storage_p_mw` and `tap_moves` (the change of each position) are (..., elements), and their signs do not
        matter. All else is (...). `stored_gain_mwh` is the rise of the batteries' energy, less the rise of the
        charging that cars have deferred; a gain is a negative cost. `peak_rise_mw` is the rise of `peak_import_mw`.
        """
        rates, moves = (energy_eur_per_h, generation_eur_per_h, penalty_eur_per_h), abs(tap_moves).sum(-1)
        others = stored_gain_mwh, unserved_mw, discomfort_eur_per_h, peak_rise_mw, deviation_mw
        parts = cost_parts_eur(self, hours, *rates, abs(storage_p_mw).sum(-1), moves, *others, 0.0)
        return dict(zip(COSTS, parts, strict=True))


def cost_parts_eur(
    objective: Objective,
    hours: float,
    energy_eur_per_h: Array,
    generation_eur_per_h: Array,
    penalty_eur_per_h: Array,
    storage_mw: Array,
    tap_moves: Array,
    stored_gain_mwh: Array,
    unserved_mw: Array,
    discomfort_eur_per_h: Array,
    peak_rise_mw: Array,
    deviation_mw: Array,
    heat_lost_eur: Array,
) -> tuple[Array, ...]:
    """`Objective.costs_eur` in the order of `COSTS`, with the batteries' power and the tap moves already summed."""
    return (
        energy_eur_per_h * hours,
        peak_rise_mw * (KWH_PER_MWH * objective.peak_eur_per_kw),
        deviation_mw * (KWH_PER_MWH * objective.deviation_eur_per_kwh) * hours,
        generation_eur_per_h * hours,
        storage_mw * (KWH_PER_MWH * objective.wear_eur_per_kwh) * hours,
        tap_moves * objective.tap_eur_per_move,
        heat_lost_eur - stored_gain_mwh * KWH_PER_MWH * objective.stored_eur_per_kwh,
        discomfort_eur_per_h * hours,
        unserved_mw * hours * KWH_PER_MWH * objective.unserved_eur_per_kwh,
        penalty_eur_per_h * hours,
    )


def exchange_eur_per_h(p_mw: Array, import_eur_per_kwh: Array, export_eur_per_kwh: Array) -> Array:
    """The cost of the exchange with the upstream grid. Positive `p_mw` is import, and negative is export."""
    return (p_mw.clip(min=0) * import_eur_per_kwh + p_mw.clip(max=0) * export_eur_per_kwh) * KWH_PER_MWH


def peak_import_mw(before_mw: Floats | float, ext_grid_p_mw: Floats) -> Floats:
    """The highest import so far, after a step with these (..., external grids) powers. A diverged step keeps it."""
    return np.fmax(before_mw, ext_grid_p_mw.sum(-1))


def schedule_deviation_mw(exchange_mw: Array, scheduled_mw: Array, counts_above: Array, counts_below: Array) -> Array:
    """How far the external grids' power is from the schedule, without sign, on the sides on which that counts."""
    error_mw = exchange_mw - scheduled_mw
    return error_mw.clip(min=0) * counts_above - error_mw.clip(max=0) * counts_below


def discomfort_eur_per_h(pumps: HeatPumps, temperature_c: Array) -> Array:
    """The cost of all buildings that are below their comfort band. Nothing cools them, so a warm one costs nothing."""
    return ((pumps.min_temperature_c - temperature_c).clip(min=0) * pumps.discomfort_eur_per_k_h).sum(-1)


def cost_eur_per_h(table: Inverters | Sources, p_mw: Array) -> Array:
    """The cost of each element of `gen`, `sgen` or `ext_grid` at `p_mw`; NaN where it has no cost."""
    cost, kinks = table.cost, table.cost_kinks
    at_kinks = kink_eur_per_h(kinks[..., 0], kinks[..., 1], p_mw[..., None])
    return polynomial_eur_per_h(cost[:, 0], cost[:, 1], cost[:, 2], p_mw) + at_kinks.sum(-1)


def polynomial_eur_per_h(constant: Array, linear: Array, quadratic: Array, p_mw: Array) -> Array:
    """A quadratic cost at `p_mw`."""
    return constant + (linear + quadratic * p_mw) * p_mw


def kink_eur_per_h(at_mw: Array, rise_eur_per_mwh: Array, p_mw: Array) -> Array:
    """What a breakpoint of a piecewise-linear cost adds at `p_mw`."""
    return (p_mw - at_mw).clip(min=0) * rise_eur_per_mwh


def marginal_eur_per_mwh(table: Inverters | Sources, p_mw: Floats) -> Floats:
    """The marginal cost of each element of `gen`, `sgen` or `ext_grid` at `p_mw`; 0 where it has no cost."""
    rises = (np.asarray(p_mw)[..., None] > table.cost_kinks[..., 0]) * table.cost_kinks[..., 1]
    return np.nan_to_num(table.cost[:, 1] + 2 * table.cost[:, 2] * p_mw + rises.sum(-1))


def at_tariff(table: Sources) -> Bools:
    """For each source, whether it is a slack with no cost of its own, whose energy is paid at the tariff."""
    return table.slack & np.isnan(table.cost[:, 0])


def pays_tariff(grid: Grid) -> bool:
    """Whether the import and export prices apply. They do not if every slack in service has a cost of its own."""
    unpriced = np.concatenate([at_tariff(table)[table.slack & table.in_service] for table in (grid.ext_grid, grid.gen)])
    return bool(unpriced.any() or not len(unpriced))


def supply_eur_per_h(grid: Grid, step: Signals) -> tuple[Floats, Floats]:
    """The cost of the energy from upstream, and that of generators and inverters."""

    def priced(name: str, running: Floats) -> Floats:
        return np.nansum(cost_eur_per_h(getattr(grid, name), step[f"{name}.p_mw"]) * running, axis=-1)

    bought = sum(np.nansum(step[f"{name}.p_mw"] * at_tariff(getattr(grid, name)), -1) for name in ("ext_grid", "gen"))
    energy = exchange_eur_per_h(bought, *_prices(step)) + priced("ext_grid", grid.ext_grid.in_service)
    return energy, priced("gen", step["gen.in_service"]) + priced("sgen", step["sgen.in_service"])


def _prices(step: Signals) -> tuple[Floats, Floats]:
    return step["price.import_eur_per_kwh"][..., 0], step["price.export_eur_per_kwh"][..., 0]


def overload_pu(loading_percent: Array, max_loading_percent: Array) -> Array:
    """How far each loading is above its limit, in pu of the branch's rating; 0 within the limit."""
    return (loading_percent - max_loading_percent).clip(min=0) / 100


def excess_vm_pu(vm_pu: Array, min_vm_pu: Array, max_vm_pu: Array) -> Array:
    """How far each voltage is above or below its band, without sign; 0 within the band."""
    return (vm_pu - max_vm_pu).clip(min=0) + (min_vm_pu - vm_pu).clip(min=0)


def excess_mva(power: Array, least: Array, most: Array) -> Array:
    """How far a source's MW or Mvar is outside its range, without sign."""
    return abs(power - power.clip(least, most))


def limit_penalty_eur_per_h(supply_mva: float, voltage_pu: Array, overload_pu: Array, source_mva: Array) -> Array:
    """The penalty on the excesses that `Excess` describes, each of them (..., limits)."""
    per_mva = VOLTAGE_EUR_PER_PU * voltage_pu.sum(-1) + OVERLOAD_EUR_PER_PU * overload_pu.sum(-1)
    return per_mva * supply_mva + SOURCE_EUR_PER_MVAH * source_mva.sum(-1)


def exchange_range_mw(grid: Grid) -> Floats:
    """The least and the most active power of all slacks together."""
    tables = grid.ext_grid, grid.gen
    return np.hstack([np.array([t.min_p_mw, t.max_p_mw])[:, t.slack & t.in_service] for t in tables]).sum(axis=1)


def source_tolerance_mva(grid: Grid) -> float:
    """How far a source may be beyond a limit, in MW or Mvar, before that is a violation."""
    return min(LOADING_TOLERANCE_PU * grid.supply_mva, 0.1)


@dataclass(frozen=True)
class Excess:
    """How far a step is beyond each limit. It is 0 within the limit, and where nothing is supplied."""

    voltage_pu: Floats
    """For each bus. With phases, it is that of the worst one."""
    overload_pu: Floats
    """For each element of `BRANCHES`."""
    source_mva: Floats
    """The active, then the reactive power of each external grid, then the same of each generator."""
    unbalance_pu: Floats
    """For each bus of a three-phase grid; empty on a balanced one."""

    @classmethod
    def of(cls, grid: Grid, step: Signals) -> Self:
        """The excesses of `step`. The P of a generator on a fixed schedule is left out, as no controller sets it."""
        vm_pu, sources = step["bus.vm_pu"], []
        for name, in_service in (("ext_grid", grid.ext_grid.in_service), ("gen", step["gen.in_service"] > 0)):
            table = getattr(grid, name)
            running = in_service & ~np.isnan(vm_pu[..., grid.bus.rows(table.bus)])
            for column, judged in (("p_mw", running & (table.slack | table.dispatchable)), ("q_mvar", running)):
                limits = getattr(table, f"min_{column}"), getattr(table, f"max_{column}")
                sources.append(excess_mva(step[f"{name}.{column}"], *limits) * judged)
        overloads = [
            overload_pu(step[f"{name}.loading_percent"], getattr(grid, name).max_loading_percent) for name in BRANCHES
        ]
        voltages = excess_vm_pu(vm_pu, grid.bus.min_vm_pu, grid.bus.max_vm_pu)
        unbalances = voltages[..., :0]
        if grid.phases is not None and "bus.unbalance_percent" in step:
            unbalances = overload_pu(step["bus.unbalance_percent"], grid.phases.max_unbalance_percent)
        for key in filter(step.__contains__, PHASE_VOLTAGES):
            voltages = np.fmax(voltages, excess_vm_pu(step[key], grid.bus.min_vm_pu, grid.bus.max_vm_pu))
        kinds = [voltages], overloads, sources, [unbalances]
        return cls(*(np.fmax(np.concatenate(parts, axis=-1), 0) for parts in kinds))

    def violated(self, grid: Grid) -> Bools:
        """Whether any excess is above its tolerance."""
        return np.asarray(
            (self.voltage_pu > VOLTAGE_TOLERANCE_PU).any(axis=-1)
            | (self.unbalance_pu > UNBALANCE_TOLERANCE_PU).any(axis=-1)
            | (self.overload_pu > LOADING_TOLERANCE_PU).any(axis=-1)
            | (self.source_mva > source_tolerance_mva(grid)).any(axis=-1)
        )

    def penalty_eur_per_h(self, grid: Grid) -> Floats:
        """The penalty on all excesses together, without the cap of `Ceiling`."""
        voltage_pu = self.voltage_pu + self.unbalance_pu if self.unbalance_pu.size else self.voltage_pu
        return limit_penalty_eur_per_h(grid.supply_mva, voltage_pu, self.overload_pu, self.source_mva)


class Ceiling:
    """Upper bounds on the cost of a solved step, which a diverged step is charged. They never fall as load rises.

    They scale with the grid's size in MVA: its supply, its devices' ratings and the step's load together.
    """

    def __init__(self, grid: Grid, objective: Objective, hours: float) -> None:
        gen, storage, trafo = grid.gen, grid.storage, grid.trafo
        gen_mw = np.nan_to_num(np.abs([gen.p_mw, gen.min_p_mw, gen.max_p_mw]), posinf=0.0).max(axis=0) * ~gen.slack
        ratings = gen_mw, grid.sgen.sn_mva, storage.sn_mva, grid.circuit.fixed_mva, grid.circuit.shunt
        self.rated_mva = grid.supply_mva + sum(np.abs(rating).sum() for rating in ratings)
        self.buses = len(grid.bus)

        tables = grid.ext_grid, gen, grid.sgen
        terms = np.nan_to_num(np.abs(np.vstack([table.cost for table in tables])))
        stored = abs(objective.stored_eur_per_kwh) / storage.efficiency.min(initial=1.0)
        taps = objective.tap_eur_per_move * (trafo.tap_max - trafo.tap_min)[trafo.controllable].sum() / hours
        rises = np.concatenate([np.abs(table.cost_kinks[..., 1]).sum(-1) for table in tables])
        offsets = sum(np.abs(table.cost_kinks.prod(-1)).sum() for table in tables)
        self.constant = terms[:, 0].sum() + offsets + taps
        self.linear = (terms[:, 1] + rises).max() + KWH_PER_MWH * (objective.wear_eur_per_kwh + stored)
        self.linear += KWH_PER_MWH * (objective.peak_eur_per_kw / hours + objective.deviation_eur_per_kwh)
        self.quadratic = terms[:, 2].max()


def penalty_cap_eur_per_h(ceiling: Ceiling, load_mw: Array) -> Array:
    """The cap on a solved step's penalty. `load_mw` is the sum of the loads' powers without their signs.

    It is the penalty if every bus were 1 pu outside its band, and all power of the sources beyond their limits.
    """
    return (VOLTAGE_EUR_PER_PU * ceiling.buses + SOURCE_EUR_PER_MVAH * POWER_BOUND) * (ceiling.rated_mva + load_mw)


def diverged_eur_per_h(ceiling: Ceiling, load_mw: Array, import_eur_per_kwh: Array, export_eur_per_kwh: Array) -> Array:
    """A diverged step's penalty: that cap, and the most that all power, peak, deviation and taps can cost."""
    tariff = KWH_PER_MWH * np.maximum(abs(import_eur_per_kwh), abs(export_eur_per_kwh))
    p_mw = POWER_BOUND * (ceiling.rated_mva + load_mw)
    most = polynomial_eur_per_h(ceiling.constant, ceiling.linear + tariff, ceiling.quadratic, p_mw)
    return penalty_cap_eur_per_h(ceiling, load_mw) + most


@dataclass(frozen=True)
class CostedStep:
    """A step's cost, with its limit violations and its unserved load. Each array has one entry a step."""

    eur: dict[str, Floats]
    """For each part of `COSTS`."""
    excess: Excess
    unserved_mw: Floats
    """The demand at buses without supply, which are all buses if the step diverged."""
    diverged: Bools


def uncharged_mwh(step: Signals) -> Floats | float:
    """The energy that all cars are found to lack in a step. It has the price of unserved load, but is no violation."""
    return step["load.uncharged_mwh"].sum(-1) if "load.uncharged_mwh" in step else 0.0


class StepCost:
    """The cost of a step of `hours` on `grid`, from its power-flow results. NaN results mean that it diverged.

    It serves controllers' models. A run's kernel applies the same equations to one element at a time.
    """

    def __init__(self, grid: Grid, objective: Objective, hours: float) -> None:
        self._grid, self._objective, self._hours = grid, objective, hours
        self._ceiling, self._load_bus = Ceiling(grid, objective, hours), grid.bus.rows(grid.load.bus)
        self._fixed_demand_mw = grid.fixed_demand_mw

    def __call__(
        self,
        step: Signals,
        demand_mw: Floats,
        tap_moves: Floats,
        stored_gain_mwh: Floats,
        peak_rise_mw: Floats | float = 0.0,
    ) -> CostedStep:
        """`demand_mw` is what each load would draw if supplied. For the others, see `Objective.costs_eur`."""
        grid, dead = self._grid, np.isnan(step["bus.vm_pu"])
        diverged, excess = np.asarray(dead.all(-1)), Excess.of(grid, step)
        lost = np.where(dead[..., self._load_bus], 1.0, 1 - step.get("load.supplied_share", 1.0))
        unserved_mw = (demand_mw.clip(min=0) * lost).sum(-1)
        unserved_mw = unserved_mw + (dead * self._fixed_demand_mw).sum(-1)
        load_mw = np.abs(demand_mw).sum(-1)
        penalty = np.minimum(excess.penalty_eur_per_h(grid), penalty_cap_eur_per_h(self._ceiling, load_mw))
        if diverged.any():
            penalty = np.where(diverged, diverged_eur_per_h(self._ceiling, load_mw, *_prices(step)), penalty)
        energy, generation = supply_eur_per_h(grid, step)
        pumps, discomfort = grid.heat_pump, np.zeros(diverged.shape)
        if len(pumps):
            discomfort = discomfort_eur_per_h(pumps, step["heat_pump.temperature_c"])
        deviation_mw = 0.0
        if SCHEDULE[0] in step:
            schedule = (step[key][..., 0] for key in SCHEDULE)
            deviation_mw = schedule_deviation_mw(np.nansum(step["ext_grid.p_mw"], -1), *schedule)
        eur = self._objective.costs_eur(
            self._hours,
            energy_eur_per_h=energy,
            generation_eur_per_h=generation,
            penalty_eur_per_h=penalty,
            storage_p_mw=np.nan_to_num(step["storage.p_mw"]),
            tap_moves=tap_moves,
            stored_gain_mwh=stored_gain_mwh,
            unserved_mw=unserved_mw + uncharged_mwh(step) / self._hours,
            discomfort_eur_per_h=discomfort,
            peak_rise_mw=peak_rise_mw,
            deviation_mw=deviation_mw,
        )
        return CostedStep(eur, excess, unserved_mw, diverged)
