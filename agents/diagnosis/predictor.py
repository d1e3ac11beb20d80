"""The predictor: each sensor's next reading and its spread, from the twin, the forecast and the network's memory."""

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
USUAL_STEPS = 9


class Trend(NamedTuple):
    """How the profiled sensors stand to their forecast. Sensors are the first axis, after any batch."""

    error: Array
    """As a share."""
    others: Array
    """(sensors, GAINS): what the network may mix into that error, such as the whole feeder's and the usual one."""
    rest: Array
    """What a share cannot account for, such as a load that has no forecast."""
    scale: Array


def ahead(outputs: Array, trend: Trend, forecast: Array) -> Array:
    """(sensors, horizons), from a forecast of the same shape. With outputs of 0, the present error persists."""
    gains = outputs[..., 2:].reshape(*outputs.shape[:-1], len(AHEAD_S), GAINS)
    error = trend.error[..., None] + sum(gains[..., k] * trend.others[..., k, None] for k in range(GAINS))
    return forecast * (1 + error) + (trend.rest * (1 + outputs[..., 0]))[..., None]


def correction(outputs: Array) -> tuple[Array, Array]:
    """For a judged sensor: the shift of the twin's mean in its spreads, and the logarithm of a factor on that spread.

    Both are bounded, so that on a grid unlike any in training the network cannot hide a fault.
    """
    return outputs[..., 0].clip(-0.7, 0.7), outputs[..., 1].clip(-0.1, 0.8)


class Prediction(NamedTuple):
    shift: Floats
    widen: Floats
    """For the judged channels, in the step that was just measured."""
    next: Floats
    next_spread: Floats
    hour: Floats
    """For the profiled ones: in the next step, and (sensors, horizons)."""


class Predictor:
    def __init__(
        self, weights: Mapping[str, Floats], objects: network.Objects, channels: Channels, step_s: float, slot_s: float
    ) -> None:
        self._net, self._channels, self._step_s, self._slot_s = (
            network.RecurrentNet(weights, objects),
            channels,
            step_s,
            slot_s,
        )
        self._rating = channels.rating[channels.profiled]
        self._kind = channels.kind[channels.profiled]
        self._errors: deque[Floats] = deque(maxlen=USUAL_STEPS)
        self._horizon = int(np.abs(np.array(AHEAD_S) - step_s).argmin())

    def calm(self, forecast: Signals) -> Floats:
        """The profiled sensors as they are forecast for now."""
        return np.concatenate([forecast[key][0] for key in PROFILED])

    def step(
        self, readings: Floats, forecast: Signals, into_slot_s: float, past: ExpectedReadings | None, spread: Floats
    ) -> Prediction:
        """`readings` are this step's profiled ones, with no gap. `past` and `spread` are of the step before."""
        channels, rating = self._channels, self._rating
        slots = ((into_slot_s + np.array([0, self._step_s, *AHEAD_S])) // self._slot_s).astype(int)
        rows = np.hstack([forecast[key].take(slots, axis=0, mode="clip") for key in PROFILED])
        self.readings = readings
        now, following, self.forecast = rows[0], rows[1], rows[2:].T

        error = ((readings - now) * now / (now**2 + (0.002 * rating) ** 2)).clip(-1, 3)
        weight = np.abs(now)
        feeder = (np.bincount(self._kind, error * weight) / np.bincount(self._kind, weight + 1e-4 * rating))[self._kind]
        self._errors.append(error)
        usual = np.sort(self._errors, axis=0)[len(self._errors) // 2]
        others = np.column_stack([error, feeder - error, usual - error, np.full(len(error), 0.1)])
        scale = 0.1 * np.maximum(np.abs(following), np.abs(readings)) + 0.003 * rating
        self.trend = Trend(error, others, readings - now * (1 + error), scale)

        self.features = features = np.zeros((channels.size, FEATURES))
        if past is not None:
            features[:, 0] = np.nan_to_num(past.mean / channels.rating).clip(-2, 2)
            features[:, 1] = np.log(spread / channels.rating) / 3 + 2
            features[:, 2], features[:, 3] = past.known / spread**2, channels.floor / spread
        share = (now / rating).clip(-2, 2)
        change = ((rows[-1] - now) / rating).clip(-2, 2)
        features[channels.profiled] = np.column_stack(
            [share, np.tanh(50 * share), change, *2 * np.array([error, feeder, usual])]
        )

        outputs = self._net(features)
        own, (shift, widen) = outputs[channels.profiled], correction(outputs)
        next_step = ahead(own, self.trend, following[:, None])[:, self._horizon]
        next_spread = scale * np.exp(own[:, 1].clip(-3, 3))
        return Prediction(shift, np.exp(widen), next_step, next_spread, ahead(own, self.trend, self.forecast))
