"""Set-points that keep the limits even if an area does not get its own.

For each area in turn, the others make up for the harm that its failure would do, with reactive power and
batteries. Curtailing for what may not happen would cost more than it saves. The inverters then share out the
headroom as explicit caps, so that the set-points stay safe if the sun comes out while they are held.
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

COVERED_CHANCE = 0.01
"""A failure that is less likely is risked."""
LOAD_DOUBT, SGEN_DOUBT = 0.3, 0.05
"""The margin for what cannot be reckoned, as shares of the powers, for each unit of the chance of loss."""
SPARE_PU = 0.01
"""A further margin on voltages, likewise, as far as reactive power can give it."""
BRIGHTER = 1.3
"""Generation may turn out this many times what is measured or forecast."""
MAX_LIMITS = MAX_FAILURES = 8
MARGINS_PU = np.array([2e-4, 1e-3])
"""The least margin on a voltage, and on a loading."""
WEAKEST_SHARE = 0.1
"""A device with less effect on a limit than this share of the strongest of its kind is left alone."""
WEAKEST_EFFECT = 2e-3
"""So is one that would move it by less than this many pu, were it as large as the whole supply."""
DEVICES = ("sgen.q_mvar", "storage.p_mw", "charger.p_mw")
_BENT_PU = 0.05
"""A loading further than this from its tangent belongs to a flow in the other direction."""


@dataclass(frozen=True)
class _Risk:
    """A limit, whose excess with its margin is about `offset + row @ controls`."""

    row: Floats
    offset: float
    kinds: tuple[slice, ...]
    """The controls that relieve it, cheapest first. Curtailment is the last."""


class ContingencyMargins:
    def __init__(self, area: Area) -> None:
        self._area, self._failures, sgen = area, FallbackSetpoints(area), area.grid.sgen
        self._owner, self._sgen_owner = self._failures.owner, area.owner_of(sgen.bus)
        self._weakest = WEAKEST_EFFECT / area.grid.supply_mva
        self._lean = BatteryHedge(area, self._owner)
        self._share_of_area = sgen.sn_mva / np.bincount(self._sgen_owner, sgen.sn_mva)[self._sgen_owner].clip(min=1e-12)

    def hedged(self, flow: PowerFlow, plan: Signals, doubts: PacketLossScenario) -> dict[str, Floats]:
        """`plan` is a picture of the whole grid with safe set-points. Returns those that change."""
        available = plan["sgen.p_available_mw"]
        controls = ControlVariables(self._area, flow, plan)
        s, v = controls.solve(controls.planned)
        if v is None:
            return {}
        failures = self._failures.setpoints(controls, plan, doubts.held, np.abs(v)[flow.node["sgen"]])
        x = self._lean.leaned(controls, plan, doubts, failures)
        likely = np.where(doubts.chances[:, self._owner] >= COVERED_CHANCE, failures, x)
        risks = list(self._risks(flow, controls, plan, doubts, np.vstack([x, likely]), s, v))
        for risk in risks:
            self._cover(controls, x, risk, failures, doubts.chances)
        if risks:
            # What guards one limit against a failure must not break another when nothing fails.
            setpoints = hold_limits(self._area, flow, {**plan, **controls.setpoints(x)})
            x = ControlVariables(self._area, flow, {**plan, **setpoints}).planned
        caps = np.where(x[controls.active] != available, x[controls.active], np.inf)
        for risk in risks:
            caps = np.minimum(caps, self._caps(controls, x, risk))
        setpoints = controls.setpoints(x)
        return {key: setpoints[key] for key in DEVICES} | {"sgen.p_mw": caps}

    def _risks(
        self,
        flow: PowerFlow,
        controls: ControlVariables,
        plan: Signals,
        doubts: PacketLossScenario,
        cases: Floats,
        s: Complexes,
        v: Complexes,
    ) -> Iterator[_Risk]:
        """The limits that failures would break, by themselves or with more or less sun. `s`, `v` are the plan's."""
        area, active, available = self._area, controls.active, plan["sgen.p_available_mw"]
        high, bright, dark = cases.max(0), cases.max(0), cases.min(0)
        sunny = np.maximum(
            available, doubts.forecast_mw[self._sgen_owner] * self._share_of_area * controls.free_inverters
        )
        sunny[doubts.stale[self._sgen_owner] & controls.free_inverters] = np.inf
        bright[active] = np.minimum(BRIGHTER * sunny, area.grid.sgen.sn_mva)
        dark[active] /= BRIGHTER
        busy = {key: plan[key] * (1 + 2 * doubts.loss) for key in ("load.p_mw", "load.q_mvar")}
        limits, found = flow.limits, set()
        covered = limits.kind <= LOADING
        margin_pu = np.where(covered & ~limits.regulated, MARGINS_PU[limits.kind * covered], -np.inf)
        planned_pu = flow.excess(s, v) * limits.unit + margin_pu
        kinds = controls.reactive, slice(controls.batteries.start, active.start), active
        for extreme, picture in ((high, plan), (bright, plan), (dark, {**plan, **busy})):
            far_s, far = flow.solve({**picture, **controls.setpoints(extreme)}, v)
            if far is None:
                continue
            excess = flow.excess(far_s, far) * limits.unit + margin_pu
            if not len(broken := np.flatnonzero(excess > 0)):
                continue
            broken = broken[limits.is_peak(excess)[broken]]
            broken = broken[np.argsort(-excess[broken], kind="stable")][:MAX_LIMITS]
            gradients = by_injections(flow, far, of_limits(flow, far, broken)) * limits.unit[broken]
            for limit, by_node in zip(broken.tolist(), gradients.T, strict=True):
                if (limit, extreme is dark) in found:
                    continue
                found.add((limit, extreme is dark))
                row = (by_node[controls.node] * controls.injection).real
                doubt = LOAD_DOUBT * np.abs(by_node.real[flow.node["load"]] * plan["load.p_mw"]).sum()
                doubt += SGEN_DOUBT * np.abs(row[active]) @ available
                at_plan = min(planned_pu[limit], excess[limit] + row @ (controls.planned - extreme) + _BENT_PU)
                offset = at_plan + doubts.loss * doubt - row @ controls.planned
                yield _Risk(row, offset, kinds if limits.kind[limit] == VOLTAGE else kinds[1:])

    def _cover(self, controls: ControlVariables, x: Floats, risk: _Risk, failures: Floats, chances: Floats) -> None:
        """Move `x` so that the limit holds, and as far as that is cheap, so that it holds whichever area fails."""
        row, count, need = risk.row, self._area.count, risk.offset + risk.row @ x
        for kind in risk.kinds:
            need = self._relieve(controls, x, kind, row, need)
        spare = SPARE_PU * chances[:, 0].sum() if risk.kinds[0] == controls.reactive else 0.0
        harm = np.array([np.bincount(self._owner, row * (failure - x), count) for failure in failures])
        worst = np.argsort(-harm * (chances >= COVERED_CHANCE), axis=None, kind="stable")[:MAX_FAILURES]
        for how, number in zip(*np.divmod(worst, count), strict=True):
            if chances[how, number] >= COVERED_CHANCE:
                failed = self._owner == number
                need = risk.offset + row @ np.where(failed, failures[how], x)
                if spare:
                    need = self._relieve(controls, x, risk.kinds[0], row * ~failed, need + spare) - spare
                for kind in risk.kinds[:-1]:
                    need = self._relieve(controls, x, kind, row * ~failed, need)

    def _caps(self, controls: ControlVariables, x: Floats, risk: _Risk) -> Floats:
        """The inverters' caps that together use up the limit's headroom, in proportion to their ratings."""
        p, effect, rating = x[controls.active], risk.row[controls.active], self._area.grid.sgen.sn_mva
        matters = controls.free_inverters & (effect > max(WEAKEST_SHARE * effect.max(initial=0), self._weakest))
        rise = max(-(risk.offset + risk.row @ x), 0.0) / max((effect * rating)[matters].sum(), 1e-12)
        return np.where(matters, p + rise * rating, np.inf)

    def _relieve(self, controls: ControlVariables, x: Floats, kind: slice, row: Floats, need: float) -> float:
        """Move one kind of control in `x` to lower a limit's excess by `need`. Returns what is still needed."""
        if need <= 0 or not len(effect := np.abs(row[kind])):
            return need
        low, high = (end[kind] for end in controls.bounds)
        size, p = controls.size[kind], controls.planned[controls.active]
        if kind == controls.reactive:
            # Reactive power that would itself cost active power is left for curtailment to decide.
            reach = np.sqrt((size**2 - p**2).clip(min=0))
            low, high = np.maximum(low, -reach), np.minimum(high, reach)
        elif kind == controls.active:
            size, high = p.clip(min=0), p
        room = np.where(row[kind] > 0, x[kind] - low, high - x[kind]).clip(min=0)
        pace = size * (effect - max(WEAKEST_SHARE * effect.max(), self._weakest)).clip(min=0)
        used = np.flatnonzero((pace > 0) & (room > 0))
        if not len(used):
            return need
        # All move at their own pace until they run out of room: relief is piecewise linear in time.
        used = used[np.argsort(room[used] / pace[used])]
        effect, room, pace = effect[used], room[used], pace[used]
        stops, rate = room / pace, effect * pace
        relief = np.cumsum(effect * room) + stops * (rate.sum() - np.cumsum(rate))
        time = np.interp(need, np.append(0, relief), np.append(0, stops))
        x[kind][used] -= np.sign(row[kind][used]) * np.minimum(room, pace * time)
        return max(need - relief[-1], 0.0)
