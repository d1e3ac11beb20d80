"""Set-points that hold the limits even if those of one area are lost: an N-1 criterion on areas.

For each area in turn, the others compensate for its loss with reactive power and batteries. Curtailing for an event
that may not occur would cost more than it saves. The remaining headroom is divided among the inverters as caps on
active power, so that the set-points stay safe if generation rises while they are held.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Complexes, Floats, Signals
from agents.limits import hold_limits
from agents.objectnet.hedging import BatteryHedge
from agents.objectnet.loss_scenarios import FallbackSetpoints, PacketLossScenario
from agents.powerflow.flow import PowerFlow
from agents.powerflow.limits import LOADING, VOLTAGE
from agents.safety.controls import ControlVariables
from agents.safety.differentials import by_injections, of_limits

MIN_PROBABILITY = 0.01
"""A less probable loss of set-points is not covered."""
LOAD_UNCERTAINTY, SGEN_UNCERTAINTY = 0.3, 0.05
"""The margins for unpredictable changes, as shares of the powers, per unit of the probability of loss."""
VOLTAGE_RESERVE_PU = 0.01
"""A further margin on voltages per unit of the probability of loss, as far as reactive power can give it."""
GENERATION_FACTOR = 1.3
"""Generation may be higher or lower than measured or forecast by this factor."""
MAX_LIMITS = MAX_FAILURES = 8
MARGINS_PU = np.array([2e-4, 1e-3])
"""The least margin on a voltage, and on a loading."""
MIN_RELATIVE_SENSITIVITY = 0.1
"""A device with less effect on a limit than this share of the strongest of its kind is left alone."""
MIN_SENSITIVITY = 2e-3
"""A device is also left alone if, with the rating of the whole supply, it would move the limit by fewer pu."""
DEVICES = ("sgen.q_mvar", "storage.p_mw", "storage.q_mvar", "charger.p_mw", "heat_pump.p_mw")
_MAX_LINEARISATION_ERROR_PU = 0.05
"""A loading further than this from its linearisation belongs to a flow in the other direction."""


@dataclass(frozen=True)
class _Constraint:
    """A linearised limit. Its excess in pu, with its margin, is about `offset + row @ controls`."""

    row: Floats
    offset: float
    kinds: tuple[slice, ...]
    """The controls that relieve it, cheapest first. Curtailment is the last."""


class ContingencyMargins:
    """Adds margins for packet loss to the set-points of the whole grid."""

    def __init__(self, area: Area) -> None:
        self._area, self._fallback, sgen = area, FallbackSetpoints(area), area.grid.sgen
        self._owner, self._sgen_owner = self._fallback.owner, area.owner_of(sgen.bus)
        self._min_sensitivity = MIN_SENSITIVITY / area.grid.supply_mva
        self._hedge = BatteryHedge(area, self._owner)
        self._share_of_area = sgen.sn_mva / np.bincount(self._sgen_owner, sgen.sn_mva)[self._sgen_owner].clip(min=1e-12)

    def with_margins(self, flow: PowerFlow, plan: Signals, scenario: PacketLossScenario) -> dict[str, Floats]:
        """The set-points that change. `plan` is a state estimate of the whole grid with safe set-points."""
        available = plan["sgen.p_available_mw"]
        controls = ControlVariables(self._area, flow, plan)
        s, v = controls.solve(controls.planned)
        if v is None:
            return {}
        fallback = self._fallback.setpoints(controls, plan, scenario.held, np.abs(v)[flow.node["sgen"]])
        x = self._hedge.apply(controls, plan, scenario, fallback)
        likely = np.where(scenario.probabilities[:, self._owner] >= MIN_PROBABILITY, fallback, x)
        constraints = list(self._constraints(flow, controls, plan, scenario, np.vstack([x, likely]), s, v))
        for constraint in constraints:
            self._secure(controls, x, constraint, fallback, scenario.probabilities)
        if constraints:
            # A margin on one limit must not violate another when no packet is lost.
            setpoints = hold_limits(self._area, flow, {**plan, **controls.setpoints(x)})
            x = ControlVariables(self._area, flow, {**plan, **setpoints}).planned
        caps = np.where(x[controls.active] != available, x[controls.active], np.inf)
        for constraint in constraints:
            caps = np.minimum(caps, self._caps(controls, x, constraint))
        setpoints = controls.setpoints(x)
        return {key: setpoints[key] for key in DEVICES if key in setpoints} | {"sgen.p_mw": caps}

    def _constraints(
        self,
        flow: PowerFlow,
        controls: ControlVariables,
        plan: Signals,
        scenario: PacketLossScenario,
        cases: Floats,
        s: Complexes,
        v: Complexes,
    ) -> Iterator[_Constraint]:
        """The limits that lost set-points would violate, also with more or less generation.

        `s` and `v` are the plan's node powers and voltages.
        """
        area, active, available = self._area, controls.active, plan["sgen.p_available_mw"]
        high, high_generation, low_generation = cases.max(0), cases.max(0), cases.min(0)
        expected_mw = np.maximum(
            available, scenario.forecast_mw[self._sgen_owner] * self._share_of_area * controls.free_inverters
        )
        expected_mw[scenario.stale[self._sgen_owner] & controls.free_inverters] = np.inf
        high_generation[active] = np.minimum(GENERATION_FACTOR * expected_mw, area.grid.sgen.sn_mva)
        low_generation[active] /= GENERATION_FACTOR
        high_load = {key: plan[key] * (1 + 2 * scenario.loss) for key in ("load.p_mw", "load.q_mvar")}
        limits, found = flow.limits, set()
        covered = limits.kind <= LOADING
        margin_pu = np.where(covered & ~limits.regulated, MARGINS_PU[limits.kind * covered], -np.inf)
        planned_pu = flow.excess(s, v) * limits.unit + margin_pu
        kinds = controls.reactive, slice(controls.batteries.start, controls.shedding.start), active
        for extreme, estimate in ((high, plan), (high_generation, plan), (low_generation, {**plan, **high_load})):
            far_s, far = flow.solve({**estimate, **controls.setpoints(extreme)}, v)
            if far is None:
                continue
            excess = flow.excess(far_s, far) * limits.unit + margin_pu
            if not len(violated := np.flatnonzero(excess > 0)):
                continue
            violated = violated[limits.is_peak(excess)[violated]]
            violated = violated[np.argsort(-excess[violated], kind="stable")][:MAX_LIMITS]
            gradients = by_injections(flow, far, of_limits(flow, far, violated)) * limits.unit[violated]
            for limit, by_node in zip(violated.tolist(), gradients.T, strict=True):
                if (limit, extreme is low_generation) in found:
                    continue
                found.add((limit, extreme is low_generation))
                row = (by_node[controls.node] * controls.injection).real
                uncertainty = LOAD_UNCERTAINTY * np.abs(by_node.real[flow.node["load"]] * plan["load.p_mw"]).sum()
                uncertainty += SGEN_UNCERTAINTY * np.abs(row[active]) @ available
                at_plan = min(
                    planned_pu[limit], excess[limit] + row @ (controls.planned - extreme) + _MAX_LINEARISATION_ERROR_PU
                )
                offset = at_plan + scenario.loss * uncertainty - row @ controls.planned
                yield _Constraint(row, offset, kinds if limits.kind[limit] == VOLTAGE else kinds[1:])

    def _secure(
        self, controls: ControlVariables, x: Floats, constraint: _Constraint, fallback: Floats, probabilities: Floats
    ) -> None:
        """Moves `x` to hold the limit, and as far as possible without curtailment, also if any one area fails."""
        row, count, excess_pu = constraint.row, self._area.count, constraint.offset + constraint.row @ x
        for kind in constraint.kinds:
            excess_pu = self._relieve(controls, x, kind, row, excess_pu)
        spare = VOLTAGE_RESERVE_PU * probabilities[:, 0].sum() if constraint.kinds[0] == controls.reactive else 0.0
        increase = np.array([np.bincount(self._owner, row * (values - x), count) for values in fallback])
        worst = np.argsort(-increase * (probabilities >= MIN_PROBABILITY), axis=None, kind="stable")[:MAX_FAILURES]
        for how, number in zip(*np.divmod(worst, count), strict=True):
            if probabilities[how, number] >= MIN_PROBABILITY:
                failed = self._owner == number
                excess_pu = constraint.offset + row @ np.where(failed, fallback[how], x)
                if spare:
                    excess_pu = (
                        self._relieve(controls, x, constraint.kinds[0], row * ~failed, excess_pu + spare) - spare
                    )
                for kind in constraint.kinds[:-1]:
                    excess_pu = self._relieve(controls, x, kind, row * ~failed, excess_pu)

    def _caps(self, controls: ControlVariables, x: Floats, constraint: _Constraint) -> Floats:
        """The inverters' caps that together use up the limit's headroom, in proportion to their ratings."""
        p, effect, rating = x[controls.active], constraint.row[controls.active], self._area.grid.sgen.sn_mva
        matters = controls.free_inverters & (
            effect > max(MIN_RELATIVE_SENSITIVITY * effect.max(initial=0), self._min_sensitivity)
        )
        rise = max(-(constraint.offset + constraint.row @ x), 0.0) / max((effect * rating)[matters].sum(), 1e-12)
        return np.where(matters, p + rise * rating, np.inf)

    def _relieve(self, controls: ControlVariables, x: Floats, kind: slice, row: Floats, excess_pu: float) -> float:
        """Move one kind of control in `x` to lower a limit's excess by `excess_pu`. Returns what is still needed."""
        if excess_pu <= 0 or not len(effect := np.abs(row[kind])):
            return excess_pu
        low, high = (end[kind] for end in controls.bounds)
        size, p = controls.size[kind], controls.planned[controls.active]
        if kind == controls.reactive:
            # Reactive power that would itself cost active power is left for curtailment to decide.
            max_mvar = np.sqrt((size**2 - p**2).clip(min=0))
            low, high = np.maximum(low, -max_mvar), np.minimum(high, max_mvar)
        elif kind == controls.active:
            size, high = p.clip(min=0), p
        room = np.where(row[kind] > 0, x[kind] - low, high - x[kind]).clip(min=0)
        speed = size * (effect - max(MIN_RELATIVE_SENSITIVITY * effect.max(), self._min_sensitivity)).clip(min=0)
        used = np.flatnonzero((speed > 0) & (room > 0))
        if not len(used):
            return excess_pu
        # Each moves at its own speed until it reaches its bound: relief is piecewise linear in time.
        used = used[np.argsort(room[used] / speed[used])]
        effect, room, speed = effect[used], room[used], speed[used]
        stops, rate = room / speed, effect * speed
        relief = np.cumsum(effect * room) + stops * (rate.sum() - np.cumsum(rate))
        time = np.interp(excess_pu, np.append(0, relief), np.append(0, stops))
        x[kind][used] -= np.sign(row[kind][used]) * np.minimum(room, speed * time)
        return max(excess_pu - relief[-1], 0.0)
