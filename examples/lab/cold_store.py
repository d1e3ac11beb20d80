"""A cold store. `pythonfmu build -f cold_store.py` builds ColdStore.fmu from this file."""

import math

from pythonfmu import Fmi2Causality, Fmi2Slave, Fmi2Variability, Real

AMBIENT_C, TARGET_C, BAND_K = 20.0, 4.0, 2.0
FULL_COOLING_K = 40.0
"""How far below the ambient temperature the rated power would hold the room."""
TIME_CONSTANT_S = 120.0
"""The room's thermal time constant. It is far shorter than a real one, so that an outage of a few seconds shows."""


class ColdStore(Fmi2Slave):
    """The compressor's power rises with the room's temperature, so it draws more after an outage."""

    def __init__(self, **keys):
        super().__init__(**keys)
        self.rated_power, self.voltage, self.power, self.temperature = 10000.0, 400.0, 0.0, 4.76  # W, V, W, °C
        fixed = Fmi2Variability.fixed
        self.register_variable(Real("rated_power", causality=Fmi2Causality.parameter, variability=fixed))
        self.register_variable(Real("voltage", causality=Fmi2Causality.input))
        self.register_variable(Real("power", causality=Fmi2Causality.output))
        self.register_variable(Real("temperature", causality=Fmi2Causality.output))

    def duty(self):
        demand = min(max((self.temperature - TARGET_C) / BAND_K, 0.0), 1.0)
        return demand if self.voltage > 320 else 0.0

    def do_step(self, current_time, step_size):
        final_c = AMBIENT_C - FULL_COOLING_K * self.duty()
        self.temperature = final_c + (self.temperature - final_c) * math.exp(-step_size / TIME_CONSTANT_S)
        self.power = self.rated_power * self.duty()
        return True
