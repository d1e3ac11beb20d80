"""The device models of a steady-state grid, and their replacement by measurements of real devices."""

import numpy as np

from agents.devices.hold import VALID_PERIODS
from agents.devices.inverter import Response
from agents.devices.models import Devices
from agents.grid.arrays import Complexes, Floats

__all__ = ["BATTERY_POWERS", "VALID_PERIODS", "Devices", "Response", "with_actuals"]

BATTERY_POWERS = ("storage.p_mw", "storage.q_mvar")


def with_actuals(point: dict[str, Floats], respond: Response) -> Response:
    """Replace the simulated powers by those measured on real devices.

    It changes the batteries' powers in `point`, and returns the inverters' response with the measurements in it.
    """
    for key in BATTERY_POWERS:
        battery, point[f"target.{key}"] = point[f"actual.{key}"] * point["storage.in_service"], point[key]
        point[key] = np.where(np.isnan(battery), point[key], battery)
    p, q = (point[f"actual.sgen.{column}"] * point["sgen.in_service"] for column in ("p_mw", "q_mvar"))
    point["sgen.p_available_mw"] = np.fmax(point["sgen.p_available_mw"], p)

    def measured(vm_pu: Floats) -> Complexes:
        s = respond(vm_pu)
        return np.where(np.isnan(p), s.real, p) + 1j * np.where(np.isnan(q), s.imag, q)

    return measured
