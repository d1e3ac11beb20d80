"""Trains the predictor and the classifier by backpropagation through time, on many grids in turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from agents.diagnosis import classifier, network, predictor
from agents.diagnosis.network import Objects
from agents.diagnosis.predictor import Trend
from agents.grid.arrays import Bools, Floats

SPAN, WARM_UP, BATCH = 10, 3, 6
RATE = 5e-3
PROFILE_TAIL, SENSOR_TAIL = 2.0, 30.0
"""Student's t degrees of freedom. Profiles get heavy tails, so that a passing cloud does not bias the prediction."""
WIDER_AHEAD = (1.0, 1.25, 1.4, 1.5)
"""For each horizon, the factor on the standard deviation of the prediction."""
Weights = dict[str, Tensor]
Watch = Callable[[float], None]


@dataclass(frozen=True)
class HealthySequence:
    """Healthy steps of a quarter of an hour. Time is the first axis."""

    objects: Objects
    profiled: Bools
    features: Floats
    trend: Trend
    forecast: Floats
    readings: Floats
    """The readings of the sensors that have a forecast."""
    z: Floats
    """The measurement model's residuals in standard deviations; NaN for a sensor that raises no alarm."""


@dataclass(frozen=True)
class Cases:
    """The classifier's input windows on one grid, with their labels."""

    objects: Objects
    windows: Floats
    labels: Floats


def untrained(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Floats]:
    """Weights of these shapes that are all zero."""
    return {name: np.zeros(shape) for name, shape in shapes.items()}


def fit_predictor(sequences: Sequence[HealthySequence], updates: int, seed: int, watch: Watch) -> dict[str, Floats]:
    """The predictor's weights by name, fitted to healthy sequences. `watch` gets each update's loss."""
    random, horizons = np.random.default_rng(seed), np.arange(1, len(predictor.AHEAD_S) + 1)

    def loss(w: Weights) -> Tensor:
        one = sequences[int(random.integers(len(sequences)))]
        steps = np.arange(SPAN)[:, None] + random.integers(len(one.features) - SPAN - horizons[-1], size=BATCH)
        outputs, steps = _unroll(w, one.objects, one.features[steps])[WARM_UP:], steps[WARM_UP:]
        own, trend = outputs[..., one.profiled, :], Trend(*(_tensor(part[steps]) for part in one.trend))
        coming = _tensor(one.readings[steps[..., None] + horizons]).transpose(-1, -2)
        log_std = own[..., 1, None].clip(-3, 3) + torch.tensor(WIDER_AHEAD).log()
        error = (coming - predictor.ahead(own, trend, _tensor(one.forecast[steps]))) / trend.scale[..., None]
        of_profiles = _negative_log_likelihood(error, log_std, PROFILE_TAIL)
        # Generation is a small share of the sensors, and decides most violations.
        weight = trend.scale[..., None] ** 0.5
        shift, log_std_factor = predictor.correction(outputs)
        z = _tensor(one.z[steps])
        of_sensors = _negative_log_likelihood(z.nan_to_num() - shift, log_std_factor, SENSOR_TAIL) * z.isfinite()
        return (of_profiles * weight).mean() / weight.mean() + of_sensors.mean()

    return _descend(predictor.SHAPES, loss, updates, seed, watch)


def fit_classifier(cases: Sequence[Cases], updates: int, seed: int, watch: Watch) -> dict[str, Floats]:
    """The classifier's weights by name, fitted to labelled faults. `watch` gets each update's loss."""
    random = np.random.default_rng(seed)

    def loss(w: Weights) -> Tensor:
        one = cases[int(random.integers(len(cases)))]
        chosen = random.integers(len(one.windows), size=3 * BATCH)
        odds = _unroll(w, one.objects, one.windows[chosen].swapaxes(0, 1))[-1] - classifier.BASE_LOG_ODDS
        measured = torch.from_numpy(one.objects.place >= 0)
        labels = _tensor(one.labels[chosen])
        return binary_cross_entropy_with_logits(odds[:, measured], labels[:, measured], reduction="sum") / len(chosen)

    return _descend(classifier.SHAPES, loss, updates, seed, watch)


def _negative_log_likelihood(error: Tensor, log_std: Tensor, tail: float) -> Tensor:
    """The negative log-likelihood of Student's t with `tail` degrees of freedom, up to a constant."""
    return log_std + (tail + 1) / 2 * torch.log1p((error * torch.exp(-log_std)) ** 2 / tail)


def _tensor(values: Floats) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))


class _Sparse:
    """A sparse matrix that multiplies a batch."""

    def __init__(self, matrix: Floats) -> None:
        entries = matrix.tocoo()  # type: ignore[attr-defined]
        self._rows, self._columns = (torch.from_numpy(each.astype(np.int64)) for each in (entries.row, entries.col))
        self._values, self._count = _tensor(entries.data)[:, None], matrix.shape[0]

    def __matmul__(self, x: Tensor) -> Tensor:
        zeros = x.new_zeros((*x.shape[:-2], self._count, x.shape[-1]))
        return zeros.index_add(-2, self._rows, x.index_select(-2, self._columns) * self._values)


def _unroll(w: Weights, objects: Objects, features: Floats) -> Tensor:
    """From (steps, batch, channels, features) to (steps, batch, channels, outputs)."""
    dense = {name: {k: _tensor(v) for k, v in getattr(objects, name).items()} for name in ("table", "pool")}
    means = {name: {k: _Sparse(v) for k, v in getattr(objects, name).items()} for name in ("from_buses", "to_buses")}
    in_torch = replace(objects, **dense, **means)  # type: ignore[arg-type]
    x = {name: _tensor(values) for name, values in objects.inputs(features).items()}
    memory, rows = {name: _tensor(values) for name, values in network.blank_memory(objects).items()}, []
    for now in range(len(features)):
        outputs, memory = network.step(w, in_torch, {name: x[name][now] for name in x}, memory, torch.tanh)
        rows.append(torch.cat(list(outputs.values()), -2))
    every = torch.stack(rows)
    slots = every.reshape(*every.shape[:2], -1, every.shape[-1] // network.SLOTS)
    return slots.index_select(-2, torch.from_numpy(objects.place.clip(min=0)))


def _descend(
    shapes: Mapping[str, tuple[int, ...]], loss: Callable[[Weights], Tensor], updates: int, seed: int, watch: Watch
) -> dict[str, Floats]:
    generator = torch.Generator().manual_seed(seed)
    w = {
        name: (
            torch.randn(shape, generator=generator) * (0 if ".out" in name else 0.5 / shape[0] ** 0.5)
        ).requires_grad_()
        for name, shape in shapes.items()
    }
    optimiser = torch.optim.Adam(w.values(), RATE, foreach=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    for _ in range(updates):
        optimiser.zero_grad()
        (value := loss(w)).backward()
        torch.nn.utils.clip_grad_norm_(w.values(), 1.0, foreach=True)
        optimiser.step()
        schedule.step()
        watch(value.item())
    return {name: values.detach().numpy().astype(float) for name, values in w.items()}
