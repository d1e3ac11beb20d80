"""The state of its own area, from which an agent plans a control period."""

import numpy as np

from agents.admm.distributed_opf import CHARGING
from agents.devices.battery import energy_after_mwh
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import Observation, last_valid

MEASUREMENT_ROUNDS = 3
"""For how many rounds an agent waits for this period's measurements, before it uses older ones."""


def area_state(
    area: Area, unmeasured: Signals, state: dict[str, Floats], observation: Observation
) -> dict[str, Floats] | None:
    """The area's state: the last valid value of each signal, or None while the agent waits for its measurements.

    The result is kept in `state`, and stays the same for the rest of the period. `unmeasured` has the value that each
    signal is assumed to have until its first measurement.
    If the measurements are old, the batteries are taken to have followed their last set-points since.
    """
    if state.get("state_s") != observation.time_s:
        age_s = observation.ages_s.get("load.p_mw", 0.0)
        is_old = age_s >= min(area.step_s, area.period_s)
        if is_old and observation.round < MEASUREMENT_ROUNDS and area.count > 1:
            return None
        state |= last_valid({key: state.get(key, first) for key, first in unmeasured.items()}, observation)
        if is_old and CHARGING in state:
            storage, soc_percent = area.own.storage, observation["storage.soc_percent"]
            stored_mwh = energy_after_mwh(storage, soc_percent / 100 * storage.max_e_mwh, state[CHARGING], age_s / 3600)
            expected = 100 * stored_mwh.clip(storage.min_e_mwh, storage.max_e_mwh) / storage.max_e_mwh
            state["storage.soc_percent"] = np.where(np.isnan(expected), state["storage.soc_percent"], expected)
        state["state_s"] = np.array(observation.time_s)
    return {key: state[key] for key in unmeasured}
