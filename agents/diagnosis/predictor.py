"""The predictor: each sensor's next reading and its standard deviation.

It combines the measurement model, the forecast and a recurrent network.
"""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from agents.diagnosis import network
from agents.diagnosis.channels import PROFILED, Channels
from agents.diagnosis.measurement_model import ExpectedReadings
from agents.grid.arrays import Array, Floats, Signals

AHEAD_S = (900, 1800, 2700, 3600)
GAINS = 4
FEATURES, OUTPUTS = 6, len(AHEAD_S) * GAINS + 2
SHAPES = network.shapes(FEATURES, OUTPUTS)
MEDIAN_STEPS = 9


class Trend(NamedTuple):
    """The present forecast error of the sensors that have a forecast. Sensors are the first axis after any batch."""

    error: Array
    """The error as a share of the forecast, positive if the reading is larger."""
    others: Array
    """(sensors, GAINS) terms that the network may add to the error, such as the feeder's error and the recent median.
    """
    rest: Array
    """The part of the reading that is not proportional to the forecast, in MW or Mvar."""
    scale: Array


def ahead(outputs: Array, trend: Trend, forecast: Array) -> Array:
    """The predicted (sensors, horizons) readings, from a forecast of that shape.

    With outputs of 0, the error persists.
    """
    gains = outputs[..., 2:].reshape(*outputs.shape[:-1], len(AHEAD_S), GAINS)
    error = trend.error[..., None] + sum(gains[..., k] * trend.others[..., k, None] for k in range(GAINS))
    return forecast * (1 + error) + (trend.rest * (1 + outputs[..., 0]))[..., None]


def correction(outputs: Array) -> tuple[Array, Array]:
    """The network's correction of the measurement model: a shift of the mean in standard deviations, and the logarithm
    of a factor on the standard deviation.

    Both are bounded, so that on a grid unlike any in training the network cannot hide a fault.
    """
    return outputs[..., 0].clip(-0.7, 0.7), outputs[..., 1].clip(-0.1, 0.8)


class Prediction(NamedTuple):
    """The predictor's output for one step."""

    shift: Floats
    std_factor: Floats
    """With `shift`, the (channels,) correction of the measurement model for the step that was just measured."""
    next: Floats
    next_std: Floats
    hour: Floats
    """For the sensors with a forecast, `next` is the reading in the next step, and this is (sensors, AHEAD_S)."""


class Predictor:
    """Runs the trained network on one grid. `slot_s` is the time step of the forecast."""

    def __init__(
        self, weights: Mapping[str, Floats], objects: network.Objects, channels: Channels, step_s: float, slot_s: float
    ) -> None:
        self._net = network.RecurrentNet(weights, objects)
        self._channels, self._step_s, self._slot_s = channels, step_s, slot_s
        self._rating = channels.rating[channels.profiled]
        self._kind = channels.kind[channels.profiled]
        self._errors: deque[Floats] = deque(maxlen=MEDIAN_STEPS)
        self._horizon = int(np.abs(np.array(AHEAD_S) - step_s).argmin())

    def forecast_now(self, forecast: Signals) -> Floats:
        """The forecast for the present slot, of all sensors that have one."""
        return np.concatenate([forecast[key][0] for key in PROFILED])

    def step(
        self, readings: Floats, forecast: Signals, into_slot_s: float, past: ExpectedReadings | None, std: Floats
    ) -> Prediction:
        """Predicts from this step's `readings` of the sensors with a forecast, which must have no NaN.

        `past` and `std` belong to the step before.
        """
        channels, rating = self._channels, self._rating
        slots = ((into_slot_s + np.array([0, self._step_s, *AHEAD_S])) // self._slot_s).astype(int)
        rows = np.hstack([forecast[key].take(slots, axis=0, mode="clip") for key in PROFILED])
        self.readings = readings
        now, following, self.forecast = rows[0], rows[1], rows[2:].T

        error = ((readings - now) * now / (now**2 + (0.002 * rating) ** 2)).clip(-1, 3)
        weight = np.abs(now)
        feeder = (np.bincount(self._kind, error * weight) / np.bincount(self._kind, weight + 1e-4 * rating))[self._kind]
        self._errors.append(error)
        median = np.sort(self._errors, axis=0)[len(self._errors) // 2]
        others = np.column_stack([error, feeder - error, median - error, np.full(len(error), 0.1)])
        scale = 0.1 * np.maximum(np.abs(following), np.abs(readings)) + 0.003 * rating
        self.trend = Trend(error, others, readings - now * (1 + error), scale)

        self.features = features = np.zeros((channels.size, FEATURES))
        if past is not None:
            features[:, 0] = np.nan_to_num(past.mean / channels.rating).clip(-2, 2)
            features[:, 1] = np.log(std / channels.rating) / 3 + 2
            features[:, 2], features[:, 3] = past.known / std**2, channels.floor / std
        share = (now / rating).clip(-2, 2)
        change = ((rows[-1] - now) / rating).clip(-2, 2)
        features[channels.profiled] = np.column_stack(
            [share, np.tanh(50 * share), change, *2 * np.array([error, feeder, median])]
        )

        outputs = self._net(features)
        own, (shift, std_factor) = outputs[channels.profiled], correction(outputs)
        next_step = ahead(own, self.trend, following[:, None])[:, self._horizon]
        next_std = scale * np.exp(own[:, 1].clip(-3, 3))
        return Prediction(shift, np.exp(std_factor), next_step, next_std, ahead(own, self.trend, self.forecast))
