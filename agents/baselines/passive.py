"""The two controllers that need no measurements."""

from collections.abc import Sequence

import numpy as np

from agents.interface.controller import Controller, Decision, Message, Observation, State


class NoControl(Controller):
    """Batteries, inverters and taps keep the grid's own set-points. Nothing is curtailed."""

    uses_network = False
    is_constant = True
    forecasts = ()

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        own = self.area.own
        as_they_are = {"sgen.q_mvar": own.sgen.q_mvar, "trafo.tap_pos": own.trafo.tap_pos}
        return Decision(setpoints={"storage.p_mw": own.storage.p_mw, "sgen.p_mw": np.inf, **as_they_are})


class Local(Controller):
    """Commands nothing, so that every device follows its own rule."""

    gives_setpoints = False
    is_constant = True
    forecasts = ()

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        return Decision()
