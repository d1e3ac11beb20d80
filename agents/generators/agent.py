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
"""Of the readings, in pu: about what a severe fault leaves of each."""
WASHOUT_S = 5.0
"""A deviation that lasts longer than this is the new operating point, and calls for no signal."""


def readings(measured: Signals, machines: Machines) -> Floats:
    """(..., machines, 4): how far speed, power, voltage and reactive power are from rest, in UNITS."""
    deviations = (
        measured["gen.speed_pu"] - 1,
        (measured["gen.p_mw"] - machines.p_mw) / machines.sn_mva,
        measured["gen.vm_pu"] - machines.vm_pu,
        (measured["gen.q_mvar"] - machines.q_mvar) / machines.sn_mva,
    )
    return np.stack(deviations, axis=-1) / UNITS


def share_of(period_s: float, tau_s: Any) -> Any:
    """How much of the way to its input a first-order lag goes in one period."""
    return -np.expm1(-period_s / np.asarray(tau_s))


class MachineAgent(Controller):
    """Commands the machines of its area, which by default has one."""

    distributed = True
    forecasts = ()
    kind: ClassVar[str]
    shapes: ClassVar[Mapping[str, tuple[int, ...]]]
    """Of its model's weights."""

    def __init__(self, area: Area, model: bytes | None = None) -> None:
        super().__init__(area)
        if area.machines is None:
            raise ControllerError(f"{self.kind} needs a dynamic grid, such as andes:kundur")
        self.everyone, self.machines = area.machines, area.machines.take(area.rows["gen"])
        self.weights = open_weights(model or shipped_model(self.kind), self.kind).shaped(self.shapes, OPTIONAL)

    @classmethod
    def misfits(cls, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        """Each parameter whose value cannot be used, with the remedy."""
        return iter(())
