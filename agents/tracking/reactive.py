"""The reactive power of slow devices: what they can reach in a control period, and the set-points that lead there."""

import numpy as np

from agents.devices.actuator import lagged
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import DROOP
from agents.interface.controller import Observation
from agents.optimal.dispatchable_units import battery_range_mvar
from agents.powerflow.interface import Flow
from agents.tracking.response import DEAD_TIMES, ResponseModels, kept_periods, periods_ago


class ReactivePower:
    """Models of the batteries, then the inverters. Reactive power is in Mvar, and positive when feeding in.

    Their state has keys that begin with `reactive.`. An inverter on a droop follows the voltage and not its set-point,
    so its model learns nothing until the measurements from that time have passed.
    """

    def __init__(self, area: Area) -> None:
        self._area, self._storage, self._sgen = area, area.grid.storage, area.grid.sgen
        self._models = ResponseModels(area, len(self._storage) + len(self._sgen), "reactive")

    def initial_state(self) -> dict[str, Floats]:
        own = {"reactive.left_out_periods": np.zeros(len(self._storage) + len(self._sgen))}
        return self._models.initial_state() | own | {"reactive.batteries_mw": np.zeros(len(self._storage))}

    def updated(self, state: Signals, measured: Observation) -> dict[str, Floats]:
        """The state after these measurements."""
        if (row := periods_ago(self._area, measured.ages_s.get("sgen.q_mvar", 0.0))) is None:
            return {}
        measured_mvar = np.where(state["reactive.left_out_periods"] > 0, np.nan, _fed_mvar(measured.values))
        return self._models.updated(state, measured_mvar, row)

    def room_mvar(self, state: Signals, flow: Flow) -> Floats:
        """(2, devices): the least and the most that each can reach in this period."""
        q_mvar, share = self._response(state)
        ends = self._range_mvar(flow, share, state["reactive.batteries_mw"])
        return lagged(q_mvar, ends, share).clip(*self._range_mvar(flow, share, np.zeros(len(self._storage))))

    def lag_compensated(
        self, state: dict[str, Floats], flow: Flow, safe: Signals, commands: Signals
    ) -> dict[str, Floats]:
        """The reactive set-points with which slow devices reach the point `safe`. It advances the models in `state`."""
        batteries, (q_mvar, share), safe_mvar = len(self._storage), self._response(state), _fed_mvar(safe)
        droop = np.atleast_2d(commands.get(DROOP[0], np.zeros(len(self._sgen))))[0]
        on_droop = np.append(np.zeros(batteries), droop) > 0
        batteries_mw = np.nan_to_num(np.atleast_2d(commands["storage.p_mw"])[0])
        aim = np.where(on_droop, safe_mvar, q_mvar + (safe_mvar - q_mvar) / share)
        aim = aim.clip(*self._range_mvar(flow, share, batteries_mw))
        state |= self._models.advanced(state, aim, *self._range_mvar(flow, share, np.zeros(batteries)))
        left_out = np.where(on_droop, kept_periods(self._area) + DEAD_TIMES, state["reactive.left_out_periods"] - 1)
        state |= {"reactive.left_out_periods": left_out.clip(min=0), "reactive.batteries_mw": batteries_mw}
        batteries_mvar, inverters_mvar = np.split(aim - safe_mvar, [batteries])
        leads = {"storage.q_mvar": -batteries_mvar, "sgen.q_mvar": inverters_mvar}
        return {key: commands[key] + lead for key, lead in leads.items() if key in commands}

    def _response(self, state: Signals) -> tuple[Floats, Floats]:
        q_mvar, share = self._models.response(state)
        return q_mvar, np.where(state["reactive.left_out_periods"] > 0, 1.0, share)

    def _range_mvar(self, flow: Flow, share: Floats, batteries_mw: Floats) -> Floats:
        """(2, devices): the range of the set-points. A slow battery's leaves room for its set-point `batteries_mw`."""
        reserved_mw = np.where(share[: len(self._storage)] < 1, batteries_mw, 0.0)
        batteries = battery_range_mvar(self._storage, reserved_mw, flow.supplied["storage"])
        inverters = np.array([self._sgen.min_q_mvar, self._sgen.max_q_mvar]) * flow.supplied["sgen"]
        return np.hstack([batteries, inverters])


def _fed_mvar(signals: Signals) -> Floats:
    return np.append(-signals["storage.q_mvar"], signals["sgen.q_mvar"])
