"""`consensus`: a conventional distributed voltage controller, written on the public interface alone.

All inverters contribute equally, by three numbers that the areas agree on:

    lower     0 to 1 is the share of reactive power absorbed; 1 to 2 adds the share of active power curtailed
    inject    the share of reactive power injected
    relieve   the share of active power curtailed for an overload

Each area moves these by how near it is to its own limits, then neighbours pass on the highest values that they
know. This max-consensus is not affected by a message that is repeated or out of order, and the next round makes up
for one that is lost.
"""

from collections.abc import Sequence

import numpy as np

from agents import Area, Controller, Decision, Message, Observation, State

PHASE_VOLTAGES = ("bus.vm_a_pu", "bus.vm_b_pu", "bus.vm_c_pu")
MAX_SHARES = np.array([2.0, 1.0, 1.0])
TARGET_LOADING = 0.85
"""As a share of the limit. The rest is a margin for a rise of generation before the next reading."""
MAX_ROUNDS = 8
"""With more areas than this, the values reach the remaining ones in the next period."""


class Consensus(Controller):
    """Max-consensus control of the inverters' reactive power and curtailment."""

    distributed = True
    forecasts = ()

    def __init__(self, area: Area, margin_pu: float = 0.008, gain_per_pu: float = 20.0, release: float = 0.05) -> None:
        """It holds voltages `margin_pu` inside the band. A share falls by at most `release` in a period."""
        super().__init__(area)
        self.rounds = min(area.count, MAX_ROUNDS) if area.neighbours else 0
        self._margin_pu, self._gain_per_pu, self._release = margin_pu, gain_per_pu, release

    def initial_state(self) -> State:
        return {"shares": np.zeros(3)}

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        shares = state["shares"]
        if observation.round == 0:
            shares = (shares + self._wanted_change(observation).clip(min=-self._release)).clip(0, MAX_SHARES)
        for message in inbox:
            if message.age_s < self.area.period_s:
                shares = np.maximum(shares, message["shares"])
        if observation.round < self.rounds:
            return Decision({"shares": shares}, outbox={other: {"shares": shares} for other in self.area.neighbours})

        lower, inject, relieve = shares
        curtailed, sgen = max(lower - 1, relieve), self.area.own.sgen
        available = np.where(observation.valid("sgen.p_available_mw"), observation["sgen.p_available_mw"], sgen.sn_mva)
        setpoints = {
            "sgen.q_mvar": inject * sgen.max_q_mvar + min(lower, 1) * sgen.min_q_mvar,
            "sgen.p_mw": (1 - curtailed) * available if curtailed > 0 else np.inf,
        }
        return Decision({"shares": shares}, setpoints=setpoints)

    def _wanted_change(self, observation: Observation) -> np.ndarray:
        """The change of the three shares that this area needs; positive where it is too near a limit."""
        usual_age_s = max(self.area.period_s, self.area.metering.delay_s)
        if (observation.age_s("bus.vm_pu") > usual_age_s).any():
            return np.zeros(3)  # This reading has been acted on already.
        bus, voltages = self.area.own.bus, PHASE_VOLTAGES if self.area.grid.phases else ("bus.vm_pu",)
        vm = np.array([observation[key] for key in voltages])
        high = self._gain_per_pu * (_highest(vm - bus.max_vm_pu) + self._margin_pu)
        low = self._gain_per_pu * (_highest(bus.min_vm_pu - vm) + self._margin_pu)

        # Curtailing would worsen an overload that the loads cause, so it is for an area whose power flows out.
        drawn = observation["ext_grid.p_mw"] if len(self.area.own.ext_grid) else self._demand_mw(observation)
        branches = {"line": self.area.own.line, "trafo": self.area.own.trafo}
        shares = [observation[f"{name}.loading_percent"] / own.max_loading_percent for name, own in branches.items()]
        over = _highest(np.concatenate(shares)) - TARGET_LOADING
        # Until a late reading shows the effect of a change, the same error is read again in each period.
        return np.array([high, low, over if np.nansum(drawn) < 0 else -np.inf]) * self.area.period_s / usual_age_s

    def _demand_mw(self, observation: Observation) -> np.ndarray:
        return np.concatenate([observation["load.p_mw"], observation["storage.p_mw"], -observation["sgen.p_mw"]])


def _highest(values: np.ndarray) -> float:
    """The largest value that is not NaN."""
    return float(np.max(values, initial=-np.inf, where=~np.isnan(values)))
