"""What the generator controllers share: their machines, their model and their measurements."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from agents.generators.model import OPTIONAL, shipped_model
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.tables import Machines
from agents.interface.controller import Controller, ControllerError
from agents.interface.model_file import open_weights

UNITS = np.array([0.003, 0.15, 0.05, 0.15])
"""The base values of the four readings, in pu: about the size of each after a severe fault."""
WASHOUT_S = 5.0
"""A deviation that lasts longer than this is the new operating point, and calls for no signal."""


def readings(measured: Signals, machines: Machines) -> Floats:
    """(..., machines, 4): speed, power, voltage and reactive power minus their steady-state values, in UNITS."""
    deviations = (
        measured["gen.speed_pu"] - 1,
        (measured["gen.p_mw"] - machines.p_mw) / machines.sn_mva,
        measured["gen.vm_pu"] - machines.vm_pu,
        (measured["gen.q_mvar"] - machines.q_mvar) / machines.sn_mva,
    )
    return np.stack(deviations, axis=-1) / UNITS


def share_of(period_s: float, tau_s: Any) -> Any:
    """The coefficient 1 − exp(−T/τ) of a first-order lag with the time constant τ, sampled with the period T."""
    return -np.expm1(-period_s / np.asarray(tau_s))


class MachineAgent(Controller):
    """The base class of the generator controllers. It commands the machines of its area, by default one."""

    distributed = True
    forecasts = ()
    kind: ClassVar[str]
    shapes: ClassVar[Mapping[str, tuple[int, ...]]]
    """The shape of each weight in its model file."""

    def __init__(self, area: Area, model: bytes | None = None) -> None:
        super().__init__(area)
        if area.machines is None:
            raise ControllerError(f"{self.kind} needs a dynamic grid, such as andes:kundur")
        self.everyone, self.machines = area.machines, area.machines.take(area.rows["gen"])
        self.weights = open_weights(model or shipped_model(self.kind), self.kind).shaped(self.shapes, OPTIONAL)

    @classmethod
    def invalid_params(cls, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        """The name of each invalid parameter, with the value that it needs."""
        return iter(())
