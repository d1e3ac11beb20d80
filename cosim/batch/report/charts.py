"""A study's charts."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from agents.grid.arrays import Floats
from cosim.batch import statistics
from cosim.batch.tables import Tables, figure
from cosim.report.charts import Chart, Marks

MAX_LEVELS, BINS, MAX_DOTS = 12, 6, 400


def study_charts(tables: Tables, keys: Sequence[str], sampled: Sequence[str]) -> Iterator[tuple[str, list[Chart]]]:
    """Rows of charts by name: one that compares the controllers, and one for each of the varied `keys`."""
    if tables.primary.metric not in tables.metrics:
        return
    yield "controllers", _controllers(tables, keys)
    for key in keys:
        if tables.rows[key].nunique(dropna=False) > 1:
            yield key, _by_key(tables, key, key in sampled)


def representatives(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The runs that get a dot. Evenly spaced ranks stand for all runs that ended well, the extremes among them."""
    ranked = rows[(rows.status == "ok") & rows[metric].notna()].sort_values(metric)
    return ranked.iloc[np.linspace(0, len(ranked) - 1, min(len(ranked), MAX_DOTS)).round().astype(int)]


def _name(tables: Tables, label: str) -> str:
    """A controller's name in a plot, with the number of its runs that the plot leaves out."""
    rows = tables.groups[label]
    own = (statistics.by_case_and_seed(rows, metric) for metric in (tables.primary.metric, tables.primary.risk))
    lacking = max(int(values.isna().sum()) for values in (*own, _cost(tables, rows, tables.rows)))
    return label[:40] + (f"\n({statistics.without(lacking)})" if lacking else "")


def _bars(estimates: Sequence[statistics.Estimate], factor: float = 1.0) -> tuple[Floats, Floats, list[str]]:
    """The means, their intervals as (2, estimates), and both in words."""
    values = factor * np.array([[each.mean, each.low, each.high] for each in estimates])
    words = [figure(mean) + (f" ({figure(low)} to {figure(high)})" if low < high else "") for mean, low, high in values]
    return values[:, 0], values[:, 1:].T, words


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


def _controllers(tables: Tables, keys: Sequence[str]) -> list[Chart]:
    primary, each, paired, risk = tables.primary, list[Marks](), list[Marks](), list[Marks]()
    for row, (label, rows) in enumerate(tables.groups.items()):
        dots = representatives(rows, primary.metric)
        texts = [
            f"{label}, {', '.join(f'{key} {run[key]}' for key in (*keys, 'seed'))}: {figure(run[primary.metric])}"
            for run in dots.to_dict("records")
        ]
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(dots))
        each.append(Marks("dots", dots[primary.metric], row + jitter, row, texts=texts, links=dots.run.tolist()))
        chance = statistics.probability(statistics.by_case_and_seed(rows, primary.risk))
        cost = statistics.mean(_cost(tables, rows, tables.rows))
        for marks, (mean, ends, words) in ((paired, _bars([cost])), (risk, _bars([chance], 100))):
            marks.append(Marks("dots", mean, [row], row, texts=[f"{label}: {words[0]}"], x_range=ends))
    names = [_name(tables, label) for label in tables.groups]
    return [
        Chart(f"{primary.name} of each run, {primary.unit}", each, y_names=names),
        Chart(_cost_title(tables), paired, y_names=names),
        Chart(f"Chance of {primary.event} in a run, %", risk, y_names=names, x_span=(-3, 103)),
    ]


def _by_key(tables: Tables, key: str, is_sampled: bool) -> list[Chart]:
    rows = tables.rows
    numeric = pd.api.types.is_numeric_dtype(rows[key]) and not pd.api.types.is_bool_dtype(rows[key])
    numeric = numeric and rows[key].notna().all()
    levels = rows[key] if numeric else rows[key].astype(str)
    if numeric and levels.nunique() > (BINS if is_sampled else MAX_LEVELS):
        levels = levels.groupby(pd.qcut(levels, BINS, duplicates="drop"), observed=True).transform("mean")
    parts = list(rows.groupby(levels, sort=numeric))[: 3 * MAX_LEVELS]
    shown = f" (the first {len(parts)} of {levels.nunique()} values)" if len(parts) < levels.nunique() else ""
    places = np.array([level for level, _ in parts] if numeric else range(len(parts)), float)
    width = 0.6 * np.diff(places).min(initial=np.ptp(places) or 1) / (4 if numeric else 1)
    cost, violations = list[Marks](), list[Marks]()
    for number, label in enumerate(tables.groups):
        own = [(part[part.label == label], part) for _, part in parts]
        shares = [statistics.mean(statistics.by_case_and_seed(mine, tables.primary.risk)) for mine, _ in own]
        costs = [statistics.mean(_cost(tables, mine, part)) for mine, part in own]
        x = places + width * ((number + 0.5) / len(tables.groups) - 0.5)
        for marks, (mean, ends, words) in ((cost, _bars(costs)), (violations, _bars(shares, 100))):
            texts = [f"{label}: {each}" for each in words]
            marks.append(Marks("dots", x, mean, number, _name(tables, label), texts, y_range=ends))
            marks += [Marks("line", x, mean, number)] if numeric else []
    names = [] if numeric else [str(level)[:24] for level, _ in parts]
    titled = (_cost_title(tables), cost), (f"{tables.primary.share}, %", violations)
    return [Chart(title, marks, key + shown, x_names=names) for title, marks in titled]
