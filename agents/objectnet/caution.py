"""Set-points that keep the limits even if an area does not get its own.

For each area in turn, the others make up for the harm that its failure would do, with reactive power and
batteries. Curtailing for what may not happen would cost more than it saves. The inverters then share out the
headroom as explicit caps, so that the set-points stay safe if the sun comes out while they are held.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from agents.areas import Area
from agents.arrays import Complexes, Floats, Signals
from agents.limits import WEAKEST_SHARE, Levers, excess_pu, gradient, hold_limits, peaks
from agents.objectnet.doubts import Doubts, Failures
from agents.objectnet.lean import Lean
from agents.power.flow import PowerFlow

COVERED_CHANCE = 0.01
"""A failure that is less likely is risked."""
LOAD_DOUBT, SGEN_DOUBT = 0.3, 0.05
"""The margin for what cannot be reckoned, as shares of the powers, for each unit of the chance of loss."""
SPARE_PU = 0.01
"""A further margin on voltages, likewise, as far as reactive power can give it."""
BRIGHTER = 1.3
"""Generation may turn out this many times what is measured or forecast."""
MAX_LIMITS = MAX_FAILURES = 8
_BENT_PU = 0.05
"""A loading further than this from its tangent belongs to a flow in the other direction."""


@dataclass(frozen=True)
class _Risk:
    """A limit, whose excess with its margin is about `offset + row @ levers`."""

    row: Floats
    offset: float
    kinds: tuple[slice, ...]
    """The levers that relieve it, cheapest first. Curtailment is the last."""


class Caution:
    def __init__(self, area: Area) -> None:
        self._area, self._failures, sgen = area, Failures(area), area.grid.sgen
        self._owner, self._sgen_owner = self._failures.owner, area.owner_of(sgen.bus)
        self._lean = Lean(area, self._owner)
        self._share_of_area = sgen.sn_mva / np.bincount(self._sgen_owner, sgen.sn_mva)[self._sgen_owner].clip(min=1e-12)

    def hedged(self, flow: PowerFlow, plan: Signals, doubts: Doubts) -> dict[str, Floats]:
        """`plan` is a picture of the whole grid with safe set-points. Returns those that change."""
        available = plan["sgen.p_available_mw"]
        levers = Levers(self._area, flow, {**plan, "sgen.p_mw": np.minimum(plan["sgen.p_mw"], available)})
        if (v := flow.solve({**plan, **levers.setpoints(levers.planned)})[1]) is None:
            return {}
        failures = self._failures.levers(levers, plan, doubts.held, np.abs(v)[flow.node["sgen"]])
        x = self._lean.leaned(levers, plan, doubts, failures)
        likely = np.where(doubts.chances[:, self._owner] >= COVERED_CHANCE, failures, x)
        risks = list(self._risks(flow, levers, plan, doubts, np.vstack([x, likely]), v))
        for risk in risks:
            self._cover(levers, x, risk, failures, doubts.chances)
        if risks:
            # What guards one limit against a failure must not break another when nothing fails.
            setpoints = hold_limits(self._area, flow, {**plan, **levers.setpoints(x)})
            x = Levers(self._area, flow, {**plan, **setpoints}).planned
        caps = np.where(x[levers.kinds[2]] < available, x[levers.kinds[2]], np.inf)
        for risk in risks:
            caps = np.minimum(caps, self._caps(levers, x, risk))
        return levers.setpoints(x) | {"sgen.p_mw": caps}

    def _risks(
        self, flow: PowerFlow, levers: Levers, plan: Signals, doubts: Doubts, cases: Floats, v: Complexes
    ) -> Iterator[_Risk]:
        """The limits that failures would break, by themselves or with a brighter or a darker sky. `v` is the plan's."""
        area, active, available = self._area, levers.kinds[2], plan["sgen.p_available_mw"]
        high, bright, dark = cases.max(0), cases.max(0), cases.min(0)
        sunny = np.maximum(available, doubts.forecast_mw[self._sgen_owner] * self._share_of_area * levers.free)
        sunny[doubts.stale[self._sgen_owner] & levers.free] = np.inf
        bright[active] = np.minimum(BRIGHTER * sunny, area.grid.sgen.sn_mva)
        dark[active] /= BRIGHTER
        busy = {key: plan[key] * (1 + 2 * doubts.loss) for key in ("load.p_mw", "load.q_mvar")}
        planned_pu, found = excess_pu(area, flow, v), set()
        for extreme, picture in ((high, plan), (bright, plan), (dark, {**plan, **busy})):
            if (far := flow.solve({**picture, **levers.setpoints(extreme)}, v)[1]) is None:
                continue
            excess = excess_pu(area, flow, far)
            for limit in peaks(flow, excess)[:MAX_LIMITS].tolist():
                if (limit, extreme is dark) in found:
                    continue
                found.add((limit, extreme is dark))
                by_node = gradient(flow, far, limit)
                row = levers.effect(by_node[None])[0]
                doubt = LOAD_DOUBT * np.abs(by_node.real[flow.node["load"]] * plan["load.p_mw"]).sum()
                doubt += SGEN_DOUBT * np.abs(row[active]) @ available
                at_plan = min(planned_pu[limit], excess[limit] + row @ (levers.planned - extreme) + _BENT_PU)
                kinds = levers.kinds if limit < 2 * flow.network.size else levers.kinds[1:]
                yield _Risk(row, at_plan + doubts.loss * doubt - row @ levers.planned, kinds)

    def _cover(self, levers: Levers, x: Floats, risk: _Risk, failures: Floats, chances: Floats) -> None:
        """Move `x` so that the limit holds, and as far as that is cheap, so that it holds whichever area fails."""
        row, count, need = risk.row, self._area.count, risk.offset + risk.row @ x
        for kind in risk.kinds:
            need = levers.relieve(x, kind, row, need)
        spare = SPARE_PU * chances[:, 0].sum() if risk.kinds == levers.kinds else 0.0
        harm = np.array([np.bincount(self._owner, row * (failure - x), count) for failure in failures])
        worst = np.argsort(-harm * (chances >= COVERED_CHANCE), axis=None, kind="stable")[:MAX_FAILURES]
        for how, number in zip(*np.divmod(worst, count), strict=True):
            if chances[how, number] >= COVERED_CHANCE:
                failed = self._owner == number
                need = risk.offset + row @ np.where(failed, failures[how], x)
                if spare:
                    need = levers.relieve(x, risk.kinds[0], row * ~failed, need + spare) - spare
                for kind in risk.kinds[:-1]:
                    need = levers.relieve(x, kind, row * ~failed, need)

    def _caps(self, levers: Levers, x: Floats, risk: _Risk) -> Floats:
        """The inverters' caps that together use up the limit's headroom, in proportion to their ratings."""
        p, effect, rating = x[levers.kinds[2]], risk.row[levers.kinds[2]], self._area.grid.sgen.sn_mva
        matters = levers.free & (effect > max(WEAKEST_SHARE * effect.max(initial=0), levers.weakest))
        rise = max(-(risk.offset + risk.row @ x), 0.0) / max((effect * rating)[matters].sum(), 1e-12)
        return np.where(matters, p + rise * rating, np.inf)
