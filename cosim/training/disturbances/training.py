"""Trains a learned disturbance on three weeks of every four, and compares it with the plain methods on the fourth."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from agents.grid.arrays import Bools, Floats
from cosim.core.clock import DAY_MS
from cosim.core.random_streams import Stream
from cosim.disturbances.learned_days import CALENDAR_INPUTS, calendar_inputs
from cosim.disturbances.learned_model import LEVELS, METADATA_KEY, METHOD, About, LearnedModel
from cosim.training.disturbances.plain_methods import PlainMethods
from cosim.training.disturbances.records import Records, read_records
from cosim.training.disturbances.scores import Figures, figures
from cosim.training.driver import training_into

MEMBERS, MAX_COMPARED = 32, 40
"""Each method draws each held-out day this many times, for at most this many of the series."""
VALIDATION_EVERY = 8
"""Every eighth training day is a validation day. It is not every seventh, so that these fall on all weekdays."""
HELD_OUT, LEARNED, NOISE, BOOTSTRAP = "held-out days", "learned", "fitted noise", "bootstrap"


@dataclass(frozen=True)
class Comparison:
    """A model beside the plain methods."""

    records: Records
    held_out: Bools
    """For each day, whether it was held out."""
    plain: PlainMethods
    figures: dict[str, Figures]
    """The figures of `HELD_OUT`, `LEARNED`, `NOISE` and `BOOTSTRAP`."""

    def gain(self, over: str, of_sum: bool = False) -> tuple[float, float]:
        """By what share the model's energy score is below another method's, and its standard error over the weeks."""
        own, other = (self.figures[name].energy_scores[:, int(of_sum)] for name in (LEARNED, over))
        gain = 1 - own.sum() / other.sum()
        week = np.unique((self.records.days[self.held_out] + 3) // 7, return_inverse=True)[1]
        residual = np.bincount(week, (1 - gain) * other - own)
        return gain, residual.std(ddof=1) * np.sqrt(len(residual)) / other.sum() if len(residual) > 1 else np.nan


def held_out_days(records: Records) -> Bools:
    """The days with data in the third of every four weeks that have some, from Monday to Sunday."""
    given = records.whole.any(axis=1)
    held_out = np.zeros(len(records.values), bool)
    held_out[given] = np.unique((records.days[given] + 3) // 7, return_inverse=True)[1] % 4 == 2
    return held_out


def fit(
    records: Records, held_out: Bools, seed: int, updates: int | None, progress: Callable[[int, int], None]
) -> bytes:
    """The content of a model's file. Nothing in it depends on the values of the `held_out` days."""
    from agents.learning.disturbances import networks, training

    values, target = np.where(held_out[:, None, None], np.nan, records.values), records.target
    zero, means = _zero_and_means(records, held_out)
    shares = (values - zero) / means[:, None]
    given = np.flatnonzero(records.whole.any(axis=1) & ~held_out)
    validation = np.isin(np.arange(len(values)), given[VALIDATION_EVERY // 2 :: VALIDATION_EVERY])
    calendar, updates = calendar_inputs(records.days, records.days, target == "load"), updates or training.UPDATES
    generator = training.train(shares, calendar, validation, LEVELS, target != "load", seed, updates, progress)
    # A plant's rating is not in its export, so its peak stands in for it.
    ratings = np.fmax.reduce(values, axis=(0, 2), initial=1e-9) if target == "sgen" and records.is_power else 1.0
    about = About(
        target=target,  # type: ignore[arg-type]
        step_ms=DAY_MS // values.shape[2],
        series=values.shape[1],
        code=networks.CODE,
        days=records.days[records.whole.any(axis=1)].tolist(),
        zone=records.zone,
        unit=float(np.mean(means / ratings)),
        zero=zero,
        recipe={"method": METHOD, "seed": seed, "updates": updates},
    )
    return training.export(generator, CALENDAR_INPUTS, METADATA_KEY, msgspec.to_builtins(about))


def _zero_and_means(records: Records, held_out: Bools) -> tuple[float, Floats]:
    """What a model's value 0 stands for, and how far above that its value 1 is for each series."""
    values = records.values[~held_out]
    if records.target == "weather":
        zero = float(np.nanmin(values)) - 10
        return zero, np.full(values.shape[1], np.nanmean(values) - zero)
    return 0.0, (np.nansum(values, axis=(0, 2)) / np.isfinite(values).sum(axis=(0, 2)).clip(min=1)).clip(min=1e-12)


def compare(records: Records, held_out: Bools, model: LearnedModel, seed: int) -> Comparison:
    """The figures of the model and of the plain methods, all fitted to the same days, on the `held_out` days."""
    # The series with the most days, so that a large set of data does not take long.
    series = np.sort(np.argsort(-records.whole[held_out].sum(axis=0), kind="stable")[:MAX_COMPARED])
    values, (zero, means) = records.values[:, series], _zero_and_means(records, held_out)
    plain = PlainMethods(np.where(held_out[:, None, None], np.nan, values), records.days, records.target == "weather")
    held_out = held_out & records.whole[:, series].any(axis=1)
    stream, random, rows = Stream(seed, METHOD), np.random.default_rng(seed), np.arange(MEMBERS * len(series))

    def learned(day: int) -> Floats:
        drawn = model.day(stream, int(records.days[day]), np.tile(series, MEMBERS), rows, rows // len(series))[0]
        return zero + drawn.T.reshape(MEMBERS, len(series), -1) * means[series, None]

    draws = {
        LEARNED: learned,
        NOISE: lambda day: plain.noise(day, MEMBERS, random),
        BOOTSTRAP: lambda day: plain.bootstrap(day, MEMBERS, random),
    }
    against = values, np.flatnonzero(held_out), plain.profile
    found = {HELD_OUT: figures(lambda day: values[None, day], *against)}
    found |= {name: figures(draw, *against, found[HELD_OUT].nearest) for name, draw in draws.items()}
    return Comparison(records, held_out, plain, found)


def train(
    paths: Sequence[str],
    out: Path,
    keys: Mapping[str, Any],
    seed: int = 0,
    updates: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Comparison:
    """Writes the model of these exports to the new file `out`. For `keys`, see `read_records`. Raises InputError."""
    records = read_records(paths, keys)
    with training_into(out, suffix=".onnx") as save:
        held_out = held_out_days(records)
        save(content := fit(records, held_out, seed, updates, progress))
        return compare(records, held_out, LearnedModel(content), seed)
