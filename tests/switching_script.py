"""A controller that operates switches by a list."""

import numpy as np

from agents import Controller, Decision


class Script(Controller):
    """Gives each of `commands`, which are [period, key, index, value], once."""

    distributed = True

    def __init__(self, area, commands):
        super().__init__(area)
        self.commands = commands

    def initial_state(self):
        return {"period": 0}

    def step(self, state, observation, inbox):
        setpoints = {}
        for period, key, index, value in self.commands:
            own = self.area.own[key.split(".")[0]].index
            if period == state["period"]:
                setpoints.setdefault(key, np.full(len(own), np.nan))[own == index] = value
        seen = {"line.seen": observation["line.in_service"]}
        return Decision({"period": state["period"] + 1}, setpoints=setpoints, estimates=seen)
