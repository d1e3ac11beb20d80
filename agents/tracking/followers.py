"""The two ways to follow the reference in each control period: indirect adaptive control, and a PI controller."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from agents.devices.actuator import lagged
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import Observation
from agents.tracking.flexibility import Flexibility
from agents.tracking.reference import Band, Bands
from agents.tracking.response import TIME_CONSTANTS, ResponseModels, kept_periods, periods_ago

BIAS_GAIN = 0.4
"""The share of the exchange's prediction error that is added to the bias in each period."""


class Follower(ABC):
    """The fast loop. Its methods change `state`, the controller's next state. Powers are as in `Flexibility`."""

    @abstractmethod
    def initial_state(self) -> dict[str, Floats]: ...

    @abstractmethod
    def restart(self, state: dict[str, Floats], devices: Flexibility, exchange_mw: float) -> None:
        """Takes a new plan, whose exchange on the AC model is `exchange_mw`."""

    @abstractmethod
    def wanted(
        self, state: dict[str, Floats], devices: Flexibility, bands: Bands, measured: Observation
    ) -> tuple[Floats, Flexibility]:
        """The powers that the devices should reach in this period, and the range that they can reach."""

    def setpoints(self, state: dict[str, Floats], devices: Flexibility, wanted: Floats, safe: Floats) -> Floats:
        """The set-points that lead to the powers `safe`, which are `wanted` after the safety step."""
        return safe

    def logged(self, state: Signals) -> dict[str, Floats]:
        """What to log with each plan."""
        return {}


class Adaptive(Follower):
    """Chooses the set-points that minimise the tracking error at the end of the period, on identified device models.

    The exchange is modelled as the measured demand and the planned losses, less the devices' powers, plus a bias.
    """

    def __init__(self, area: Area) -> None:
        self._area = area
        self._models = ResponseModels(area, len(area.grid.storage) + len(area.grid.sgen), "response")

    def initial_state(self) -> dict[str, Floats]:
        own = dict.fromkeys(("losses_mw", "bias_mw", "withheld_mw"), np.array(0.0))
        return self._models.initial_state() | own | {"demands_mw": np.full(kept_periods(self._area), np.nan)}

    def restart(self, state: dict[str, Floats], devices: Flexibility, exchange_mw: float) -> None:
        state["losses_mw"], state["withheld_mw"] = np.array(exchange_mw - devices.net_demand_mw), np.array(0.0)

    def wanted(
        self, state: dict[str, Floats], devices: Flexibility, bands: Bands, measured: Observation
    ) -> tuple[Floats, Flexibility]:
        models, age_s = self._models, measured.ages_s.get("ext_grid.p_mw", 0.0)
        if (row := periods_ago(self._area, age_s)) is not None:
            state |= models.updated(state, np.append(-measured["storage.p_mw"], measured["sgen.p_mw"]), row)
            demand_mw = state["demands_mw"][periods_ago(self._area, age_s - devices.age_s)]
            modelled_mw = demand_mw - models.predicted_mw(state, row).sum() + state["bias_mw"]
            if np.isfinite(error_mw := _exchange_mw(self._area, measured) - modelled_mw):
                state["bias_mw"] = state["bias_mw"] + BIAS_GAIN * error_mw
        power, share = models.response(state)
        low, high = (lagged(power, end, share).clip(devices.low, devices.high) for end in (devices.low, devices.high))
        reachable = replace(devices, planned=devices.planned.clip(low, high), low=low, high=high)
        # The other devices make up for the power that the safety step took from some in the period before.
        exchange_mw = reachable.net_demand_mw + float(state["losses_mw"] + state["bias_mw"] + state["withheld_mw"])
        return reachable.within(bands, exchange_mw), reachable

    def setpoints(self, state: dict[str, Floats], devices: Flexibility, wanted: Floats, safe: Floats) -> Floats:
        power, share = self._models.response(state)
        most = lagged(power, devices.high, share).clip(devices.low, devices.high)
        aim = np.where(safe < most - 1e-12, power + (safe - power) / share, devices.high).clip(
            devices.low, devices.high
        )
        state |= self._models.advanced(state, aim, devices.low, devices.high)
        state["demands_mw"] = np.append(devices.demand_mw + state["losses_mw"], state["demands_mw"][:-1])
        state["withheld_mw"] = np.array((wanted - safe).sum())
        return aim

    def logged(self, state: Signals) -> dict[str, Floats]:
        tau_s = TIME_CONSTANTS[self._models.best(state)[1]] * self._area.period_s
        batteries_s, inverters_s = np.split(tau_s, [len(self._area.grid.storage)])
        return {"storage.time_constant_s": batteries_s, "sgen.time_constant_s": inverters_s}


class ProportionalIntegral(Follower):
    """A PI controller on the measured exchange. Its integral stops at the devices' limits (anti-windup).

    `feed_forward` is the share of the measured change in load and generation that it adds to its output.
    """

    def __init__(self, area: Area, kp: float, ki_per_s: float, feed_forward: float) -> None:
        self._area, self._kp, self._ki, self._feed_forward = area, kp, ki_per_s * area.period_s, feed_forward

    def initial_state(self) -> dict[str, Floats]:
        return {"integral_mw": np.array(0.0), "planned_demand_mw": np.array(np.nan)}

    def restart(self, state: dict[str, Floats], devices: Flexibility, exchange_mw: float) -> None:
        # The new plan already includes the correction that the integral held.
        state["integral_mw"], state["planned_demand_mw"] = np.array(0.0), np.array(devices.net_demand_mw)

    def wanted(
        self, state: dict[str, Floats], devices: Flexibility, bands: Bands, measured: Observation
    ) -> tuple[Floats, Flexibility]:
        low_mw, high_mw = max(band.low_mw for band in bands), min(band.high_mw for band in bands)
        # The output is the MW that the devices feed in beyond their plan. They do not move where their band is open.
        edges = (Band(0.0 if low > -np.inf else low, 0.0 if high < np.inf else high) for low, high in bands)
        movable = Bands(*edges)
        least_mw, most_mw = ((devices.within(movable, far) - devices.planned).sum() for far in (-1e9, 1e9))
        ahead_mw = self._feed_forward * (devices.net_demand_mw - state["planned_demand_mw"])
        before_mw = float(np.clip(state["integral_mw"] + ahead_mw, least_mw, most_mw))
        exchange_mw = _exchange_mw(self._area, measured)
        edge_mw = high_mw if before_mw > 0 else low_mw if before_mw < 0 else np.clip(exchange_mw, low_mw, high_mw)
        error_mw = float(np.nan_to_num(exchange_mw - edge_mw, posinf=0.0, neginf=0.0))
        output_mw = before_mw + (self._kp + self._ki) * error_mw
        if least_mw < output_mw < most_mw or error_mw * output_mw < 0 or not self._kp:
            change_mw = np.clip(before_mw + self._ki * error_mw, least_mw, most_mw) - before_mw
            state["integral_mw"] = state["integral_mw"] + change_mw
        return devices.within(movable, output_mw), devices


def _exchange_mw(area: Area, measured: Observation) -> float:
    return float(measured["ext_grid.p_mw"][area.grid.ext_grid.in_service].sum())
