"""A study's plots."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cosim.batch import statistics
from cosim.batch.tables import Tables
from cosim.report.style import GREY, PALETTE

MOST_LEVELS, BINS, MOST_DOTS = 12, 6, 400
MARKERS = "osD^vP<X>"
COLOURS = (GREY, *PALETTE[:6], "black", "#8c6d31")


def draw_study(tables: Tables, keys: Sequence[str], sampled: Sequence[str]) -> Iterator[tuple[str, Figure]]:
    """The figures by name: one that compares the controllers, and one for each of the varied `keys`."""
    if tables.primary.metric not in tables.metrics:
        return
    yield "controllers", _controllers(tables)
    for key in keys:
        if tables.rows[key].nunique(dropna=False) > 1:
            yield key, _by_key(tables, key, key in sampled)


def _style(number: int) -> dict[str, object]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)], "markersize": 5}


def _name(tables: Tables, label: str) -> str:
    """A controller's name in a plot, with the number of its runs that the plot leaves out."""
    rows = tables.groups[label]
    own = (statistics.by_case_and_seed(rows, metric) for metric in (tables.primary.metric, tables.primary.risk))
    lacking = max(int(values.isna().sum()) for values in (*own, _cost(tables, rows, tables.rows)))
    return label[:40] + (f"\n({statistics.without(lacking)})" if lacking else "")


def _bars(estimates: Sequence[statistics.Estimate], factor: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    mean, low, high = factor * np.array([[each.mean, each.low, each.high] for each in estimates]).T
    return mean, np.nan_to_num([mean - low, high - mean]).clip(min=0)


def _cost(tables: Tables, rows: pd.DataFrame, among: pd.DataFrame) -> pd.Series:
    """Each run's primary metric, minus the baseline's where runs can be paired, which removes common variation."""
    if _is_paired(tables):
        return statistics.differences(rows, among[among.label == tables.baseline], tables.primary.metric)
    return statistics.by_case_and_seed(rows, tables.primary.metric)


def _is_paired(tables: Tables) -> bool:
    settings = set(tables.groups[tables.baseline].setting)
    return len(tables.groups) > 1 and all(settings.intersection(rows.setting) for rows in tables.groups.values())


def _cost_title(tables: Tables) -> str:
    less = f" less that of {tables.baseline[:24]}" * _is_paired(tables)
    return f"{tables.primary.name}{less}, {tables.primary.unit}"


def _controllers(tables: Tables) -> Figure:
    figure = Figure(figsize=(11.5, 1.2 + 0.36 * len(tables.groups)), layout="constrained")
    each, paired, risk = figure.subplots(1, 3, sharey=True)
    for row, rows in enumerate(tables.groups.values()):
        cost, style = statistics.by_case_and_seed(rows, tables.primary.metric), _style(row)
        # Evenly spaced ranks stand for all runs, the extremes among them.
        ranked = np.sort(cost.dropna().to_numpy())
        dots = ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_DOTS)).round().astype(int)]
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(dots))
        each.plot(dots, row + jitter, ".", color=style["color"], alpha=0.5, markersize=4, markeredgewidth=0)
        chance = statistics.probability(statistics.by_case_and_seed(rows, tables.primary.risk))
        for ax, bars in (
            (paired, _bars([statistics.mean(_cost(tables, rows, tables.rows))])),
            (risk, _bars([chance], 100)),
        ):
            ax.errorbar(bars[0], [row], xerr=bars[1], capsize=3, **style)
    each.set_yticks(range(len(tables.groups)), [_name(tables, label) for label in tables.groups])
    each.set(title=f"{tables.primary.name} of each run, {tables.primary.unit}", ylim=(len(tables.groups) - 0.5, -0.5))
    paired.set(title=_cost_title(tables))
    risk.set(title=f"Chance of {tables.primary.event} in a run, %", xlim=(-3, 103))
    return figure


def _by_key(tables: Tables, key: str, is_sampled: bool) -> Figure:
    rows, figure = tables.rows, Figure(figsize=(11.5, 3.5), layout="constrained")
    numeric = pd.api.types.is_numeric_dtype(rows[key]) and not pd.api.types.is_bool_dtype(rows[key])
    numeric = numeric and rows[key].notna().all()
    levels = rows[key] if numeric else rows[key].astype(str)
    if numeric and levels.nunique() > (BINS if is_sampled else MOST_LEVELS):
        levels = levels.groupby(pd.qcut(levels, BINS, duplicates="drop"), observed=True).transform("mean")
    parts = list(rows.groupby(levels, sort=numeric))[: 3 * MOST_LEVELS]
    shown = f" (the first {len(parts)} of {levels.nunique()} values)" if len(parts) < levels.nunique() else ""
    places = np.array([level for level, _ in parts] if numeric else range(len(parts)), float)
    width = 0.6 * np.diff(places).min(initial=np.ptp(places) or 1) / (4 if numeric else 1)
    cost, violations = axes = figure.subplots(1, 2)
    for number, label in enumerate(tables.groups):
        own = [(part[part.label == label], part) for _, part in parts]
        shares = [statistics.mean(statistics.by_case_and_seed(mine, tables.primary.risk)) for mine, _ in own]
        costs = [statistics.mean(_cost(tables, mine, part)) for mine, part in own]
        x = places + width * ((number + 0.5) / len(tables.groups) - 0.5)
        for ax, (mean, errors) in ((cost, _bars(costs)), (violations, _bars(shares, 100))):
            ax.errorbar(
                x,
                mean,
                errors,
                linestyle="-" if numeric else "",
                capsize=2,
                label=_name(tables, label),
                **_style(number),
            )
    for ax, title in zip(axes, (_cost_title(tables), f"{tables.primary.share}, %"), strict=True):
        ax.set(title=title, xlabel=key + shown)
        if not numeric:
            _name_levels(ax, [str(level)[:24] for level, _ in parts])
    figure.legend(*cost.get_legend_handles_labels(), loc="outside right upper")
    return figure


def _name_levels(ax: Axes, names: Sequence[str]) -> None:
    crowded = len(names) * max(map(len, names)) > 60
    ax.set_xticks(range(len(names)), names, rotation=30 * crowded, ha="right" if crowded else "center")
    ax.grid(False, axis="x")
