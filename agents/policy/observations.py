"""From what an agent observes to the observation vector of a learner."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.grid.signals import by_phase
from agents.grid.state import default_state
from agents.grid.tables import TABLES
from agents.interface.controller import Message, Observation, State
from agents.policy.encoding import Encoding, slices

Vector = NDArray[np.float32]

FORECAST_WINDOWS = 24
OBSERVATION_BOUND = 1e9
"""Gymnasium wants finite bounds, and a faulty sensor has none."""
_LEAST, _MOST = np.array(-OBSERVATION_BOUND), np.array(OBSERVATION_BOUND)
MESSAGE = "message"
_DAY_S = 86400
_WEEKDAY_OF_1970 = 3


class ObservationEncoder:
    """Makes one area's observation vectors. `slices` names their parts, and `size` is their length.

    A missing value repeats the last valid one, as a zero among voltages near 1 would ruin a learner's scaling.
    """

    def __init__(self, area: Area, encoding: Encoding) -> None:
        self._period_s, self._forecasts = area.period_s, encoding.named("forecast.")
        self._senders = area.neighbours if encoding.message_size else []
        self._message_size = encoding.message_size
        initial = {key: np.zeros(_count(area, key)) for key in (*encoding.measured, *encoding.named("missing."))}
        voltages = "bus.vm_pu", *(by_phase("bus.vm_pu") if area.grid.phases else ())
        # The actions and the safety step read the state estimate, whether or not the learner observes it.
        initial |= default_state(area.own) | dict.fromkeys(voltages, np.ones(len(area.own.bus)))
        self._estimate = slices(initial)
        self._initial = np.concatenate(list(initial.values()), dtype=float)
        self._none_missing = np.zeros(len(self._initial))
        self._measured = [key for key, values in initial.items() if len(values)]

        intervals = np.arange(encoding.forecast_intervals)
        windows = np.array_split(intervals, min(FORECAST_WINDOWS, len(intervals)))
        self._window_starts = np.array([window[0] for window in windows])
        self._window_lengths = np.array([len(window) for window in windows], float)

        # `encode` joins all that it knows in this order, and then picks the entries of the vector.
        messages = {f"{MESSAGE}.{sender}": range(encoding.message_size) for sender in self._senders}
        missing_messages = {f"missing.{key}": range(1) for key in messages}
        known = slices(
            {
                **initial,
                **{f"missing.{key}": values for key, values in initial.items()},
                **{f"forecast.{key}": windows for key in self._forecasts},
                "time.day": range(2),
                "time.week": range(2),
                "measurement.age": range(1),
                **messages,
                **missing_messages,
            }
        )
        keys = *encoding.observations, *messages, *missing_messages
        picked = {key: at for key in keys if len(at := range(known[key].start, known[key].stop))}
        self._picked = np.array([entry for at in picked.values() for entry in at], np.int64)
        self.slices, self.size = slices(picked), len(self._picked)

    def initial_state(self) -> dict[str, Floats]:
        """What is assumed until the first measurements and messages arrive."""
        return {"last_valid": self._initial, "messages": np.zeros(len(self._senders) * self._message_size)}

    def estimate(self, state: State) -> dict[str, Floats]:
        """The last valid value of each signal in `state`, by `table.column`."""
        values = state["last_valid"]
        return {key: values[at] for key, at in self._estimate.items()}

    def encode(self, state: State, observation: Observation, inbox: Sequence[Message]) -> tuple[State, Vector]:
        """The next state, and the observation vector."""
        readings = np.concatenate([observation.values[key] for key in self._measured], dtype=float)
        last_valid, missing = readings, self._none_missing
        if np.count_nonzero(invalid := np.isnan(readings)):
            last_valid, missing = np.where(invalid, state["last_valid"], readings), invalid.astype(float)
        forecasts = np.array([observation.forecast[key] for key in self._forecasts])
        if self._forecasts:
            forecasts = (np.add.reduceat(forecasts, self._window_starts, 1) / self._window_lengths).ravel()
        times = *_time_features(observation), _age_s(observation.ages_s) / self._period_s
        known: list[Any] = [last_valid, missing, forecasts, times]
        messages = state["messages"]
        if self._senders:
            messages, unheard = self._messages(messages, inbox)
            known += messages, unheard
        vector = np.concatenate(known)[self._picked]
        np.minimum(np.maximum(vector, _LEAST, out=vector), _MOST, out=vector)
        return {**state, "last_valid": last_valid, "messages": messages}, vector.astype(np.float32)

    def _messages(self, last: Floats, inbox: Sequence[Message]) -> tuple[Floats, Floats]:
        """Each neighbour's latest message, and 1 for each from which none has just arrived."""
        messages, unheard = last.reshape(len(self._senders), self._message_size).copy(), np.ones(len(self._senders))
        for message in sorted(inbox, key=lambda message: -message.age_s):
            if MESSAGE in message.data:
                row = self._senders.index(message.sender)
                messages[row], unheard[row] = message[MESSAGE], 0.0
        return messages.ravel(), unheard


def _count(area: Area, key: str) -> int:
    """How many values of a signal the area observes. A table without elements, such as `price`, has one row."""
    table = key.partition(".")[0]
    return len(area.own[table]) if table in TABLES or table in area.grid.custom else 1


def _age_s(ages_s: Mapping[str, float]) -> float:
    """How late the area's measurements are. They travel together, and those of loads are otherwise of the present."""
    return ages_s.get("load.p_mw", 0.0)


def _time_features(observation: Observation) -> tuple[float, ...]:
    """The sine and the cosine of the local time of day, and then of the week."""
    days, seconds = divmod(int(observation.time_s + observation.utc_offset_s), _DAY_S)
    day = 2 * math.pi * (seconds / _DAY_S)
    week = 2 * math.pi * (((days + _WEEKDAY_OF_1970) % 7 + seconds / _DAY_S) / 7)
    return math.sin(day), math.cos(day), math.sin(week), math.cos(week)
