"""The comparison of a learned disturbance with the plain methods, as a table and as sentences."""

from collections.abc import Callable, Iterator

import numpy as np

from agents.config.base import show_seconds
from cosim.training.disturbances.scores import Figures
from cosim.training.disturbances.training import BOOTSTRAP, HELD_OUT, LEARNED, NOISE, Comparison

MAX_EXTRA_COPIES = 0.05
"""The model counts as copying its data if its share of copies exceeds that of the held-out days by this."""


def data_lines(comparison: Comparison) -> Iterator[str]:
    """What was read, and what was held out."""
    records = comparison.records
    given, (_, series, slots) = records.days[records.whole.any(axis=1)], records.values.shape
    first, last = given[[0, -1]].astype("datetime64[D]")
    yield from records.notes
    yield (
        f"{series:,} series for `{records.target}`, every {show_seconds(86400 / slots)}, on {len(given):,} days from "
        f"{first} to {last}. Of these, {comparison.held_out.sum()} were held out."
    )
    if series == 1 and records.target == "load":
        yield "One series does not show how customers are correlated, so loads will be drawn independently."
    elif series == 1 and records.target == "sgen":
        yield "One series does not show how sites differ, so all inverters will get the same weather."


def table(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of the figures. Errors are against the held-out days."""
    records, real = comparison.records, comparison.figures[HELD_OUT]
    unit, scale = ("°C", 1) if records.target == "weather" else ("kW", 1000) if records.is_power else ("pu", 1)
    hour = records.values.shape[2] // 24

    def row(title: str, figure: Callable[[Figures], float], form: str, of_real: bool = True) -> list[str]:
        shown = (of_real or each is not real for each in comparison.figures.values())
        return [
            title,
            *(f"{figure(x):{form}}" if s else "" for x, s in zip(comparison.figures.values(), shown, strict=True)),
        ]

    rows = [
        row(f"Energy score of a series, {unit}", lambda x: scale * x.energy_scores[:, 0].mean(), "#.4g", False),
        row(f"Energy score of their sum, {unit}", lambda x: scale * x.energy_scores[:, 1].mean(), "#.4g", False),
        row(f"Daily peak, mean, {unit}", lambda x: scale * x.daily_peaks.mean(), "#.3g"),
        row("Daily peak, error of the distribution", lambda x: x.distance(real, "daily_peaks"), ".1%", False),
        row(f"Ramp, 99th percentile, {unit}", lambda x: scale * np.quantile(x.ramps, 0.99), "#.3g"),
        row("Ramp, error of the distribution", lambda x: x.distance(real, "ramps"), ".1%", False),
        row("Autocorrelation at 1 h", lambda x: x.autocorrelation[hour], ".2f"),
        row("Autocorrelation at 6 h", lambda x: x.autocorrelation[6 * hour], ".2f"),
        row("Coincidence factor", lambda x: x.coincidence, ".2f"),
        row(f"Distance to the nearest training day, {unit}", lambda x: scale * x.nearest / np.sqrt(24 * hour), "#.3g"),
        row("Copies of training days", lambda x: x.copies, ".1%"),
    ]
    alone = records.values.shape[1] == 1 or records.target == "weather"
    return ["", *comparison.figures], [each for each in rows if not (alone and ("sum" in each[0] or "Coin" in each[0]))]


def verdict(comparison: Comparison) -> Iterator[str]:
    """How the model compares, and what to use."""
    for other in (NOISE, BOOTSTRAP):
        gain, error = comparison.gain(other)
        certainty = "from one week alone" if np.isnan(error) else f"standard error {error:.1%}"
        than = f"{abs(gain):.1%} {'better' if gain > 0 else 'worse'} than the {other}'s"
        yield f"The model's energy score is {than} ({certainty})."
    plain, records = comparison.plain, comparison.records
    if records.target == "load":
        tau_min = max(round(-1440 / records.values.shape[2] / np.log(plain.memory)), 1)
        keys = f"sigma: {plain.sigma:.2f}, tau: {tau_min}min, correlation: {plain.correlation:.2f}"
        yield f"The fitted noise is {{kind: load_noise, {keys}}}, on each customer's mean day."
    if comparison.gain(NOISE)[0] <= 0:
        instead = "that noise" if records.target == "load" else "the data themselves, under `profiles`"
        yield f"The model does not beat the fitted noise on these data. Prefer {instead}, or train on more data."
    if comparison.figures[LEARNED].copies > comparison.figures[HELD_OUT].copies + MAX_EXTRA_COPIES:
        yield "The model repeats days that it was trained on. Train it on more data, and do not pass it on."
