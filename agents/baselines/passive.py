"""The two controllers that need no measurements."""

from collections.abc import Sequence

import numpy as np

from agents.devices.hold import own_setpoints
from agents.interface.controller import Controller, Decision, Message, Observation, State


class NoControl(Controller):
    """Batteries, inverters and taps keep the grid's own set-points. Nothing is curtailed.

    An OpenDSS feeder keeps its own regulators and inverter controls.
    """

    uses_network = False
    is_constant = True
    forecasts = ()

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        grid, rows = self.area.grid, self.area.rows
        taps = np.where(grid.trafo.controllable & ~grid.commanded_taps, np.nan, grid.trafo.tap_pos)
        own = own_setpoints(grid) | {"trafo.tap_pos": taps}
        return Decision(setpoints={key: values[rows[key.partition(".")[0]]] for key, values in own.items()})


class Local(Controller):
    """Commands nothing, so that every device follows its own rule."""

    gives_setpoints = False
    is_constant = True
    forecasts = ()

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        return Decision()
