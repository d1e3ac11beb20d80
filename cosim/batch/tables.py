"""A study's statistics as tables, by controller."""

import math
from dataclasses import asdict
from typing import NamedTuple

import pandas as pd

from cosim.batch import statistics
from cosim.batch.results import StudyResult

COST, VIOLATIONS, DEVIATION = "cost_eur.total", "violation_share", "energy_kwh.deviation"
METRICS = {
    COST: "Total cost, EUR",
    VIOLATIONS: "Share of steps in violation",
    "vm_pu.min": "Lowest voltage, pu",
    "vm_pu.max": "Highest voltage, pu",
    "violation.depth_pu": "Deepest voltage violation, pu",
    "violation.pu_hours": "Voltage violations, pu·h",
    "loading_percent.max": "Highest loading, %",
    "violation.source_mva": "Source limit exceeded, MW or Mvar",
    "steps_cut_off": "Steps with load cut off",
    "energy_kwh.losses": "Losses, kWh",
    "energy_kwh.curtailed": "Curtailed, kWh",
    DEVIATION: "Off the schedule, kWh",
    "curtailment_fairness": "Fairness of curtailment",
    "reactive_kvarh": "Reactive energy, kvarh",
}
DYNAMIC_METRICS = {
    "dynamics.swing_hz2_s": "Swing, Hz²·s",
    "dynamics.synchronism_lost": "Share that lost synchronism",
    "dynamics.voltage_error_pu2_s": "Voltage error, pu²·s",
    "dynamics.nadir_hz": "Frequency nadir, Hz",
    "dynamics.settling_s": "Settling time, s",
    "dynamics.damping_percent": "Damping, %",
    "dynamics.angle_spread_degree": "Rotors apart at most, °",
}
EXTREMES = (
    "vm_pu.min",
    "vm_pu.max",
    "violation.depth_pu",
    "loading_percent.max",
    "violation.source_mva",
    "dynamics.nadir_hz",
    "dynamics.angle_spread_degree",
)
"""The metrics that are a run's worst value. A study shows the worst of its runs for these, and the mean for others."""


class PrimaryMetric(NamedTuple):
    """The metric that a study is judged by, with its name and unit.

    `risk` is the metric that is above 0 in a run with the unwanted `event`, and `share` is its title.
    """

    metric: str
    name: str
    unit: str
    risk: str
    event: str
    share: str


STEADY = PrimaryMetric(COST, "Cost", "EUR", VIOLATIONS, "a violation", "Steps in violation")
DYNAMIC = PrimaryMetric(
    "dynamics.swing_hz2_s",
    "Swing",
    "Hz²·s",
    "dynamics.synchronism_lost",
    "lost synchronism",
    "Runs that lost synchronism",
)


class Tables:
    """The statistics of a study's results. `groups` has the rows by controller, and `metrics` the titles by metric."""

    def __init__(self, result: StudyResult) -> None:
        own = {name: name.removeprefix("metrics.") for name in result.columns if name.startswith("metrics.")}
        self.primary, known = (DYNAMIC, DYNAMIC_METRICS) if DYNAMIC.risk in result.columns else (STEADY, METRICS)
        self.metrics = {name: title for name, title in known.items() if name in result.columns} | own
        self.rows, self.baseline = result.rows(*self.metrics), result.about["baseline"]
        if DEVIATION in self.metrics and not self.rows[DEVIATION].any():
            del self.metrics[DEVIATION]
        self.groups = dict(iter(self.rows.groupby("label", sort=False)))
        self.extreme_metrics = [name for name in self.metrics if name in EXTREMES]

    def extremes(self) -> pd.DataFrame:
        """The worst value of any step of any run, and that run. The finished steps of a failed run count too."""
        records = []
        for label, rows in self.groups.items():
            for metric in self.extreme_metrics:
                values = rows[metric].astype(float).dropna()
                worst = values.sort_values(ascending=metric in statistics.HIGH_IS_GOOD, kind="stable").head(1)
                whole = int(statistics.by_case_and_seed(rows, metric).count())
                found = (worst.item(), rows.run[worst.index].item()) if len(worst) else (math.nan, None)
                records.append((label, metric, *found, whole, len(rows) - whole, steps_diverged(rows)))
        columns = ["controller", "metric", "worst", "run", "runs", "lacking", "steps_diverged"]
        return pd.DataFrame(records, columns=columns)

    def extremes_overview(self) -> pd.DataFrame:
        """The extremes in words, with a row for each controller."""
        records: dict[str, dict[str, str]] = {}
        for row in self.extremes().itertuples():
            record = records.setdefault(row.controller, {"Controller": row.controller})
            record[self.metrics[row.metric]] = _with_lacking(figure(row.worst, digits=5), row.lacking)
        return pd.DataFrame(records.values())

    def means(self) -> pd.DataFrame:
        """A row for each controller and metric, with the mean, its 95 % interval, and the mean of the worst 5 %."""
        records = []
        for label, rows in self.groups.items():
            for metric in self.metrics:
                values = statistics.by_case_and_seed(rows, metric)
                estimate = asdict(statistics.mean(values)) | {"worst_5_percent": statistics.cvar(values, metric)}
                records.append({"controller": label, "metric": metric, **estimate})
            chance = statistics.probability(statistics.by_case_and_seed(rows, self.primary.risk))
            records.append({"controller": label, "metric": "chance_of_violation", **asdict(chance)})
        return pd.DataFrame(records)

    def differences(self) -> pd.DataFrame:
        """Each controller less the baseline, over the runs that have the same setting and seed."""
        records = []
        for label, rows in self.groups.items():
            for metric in self.metrics if label != self.baseline else ():
                if len(values := statistics.differences(rows, self.groups[self.baseline], metric)):
                    estimate = asdict(statistics.mean(values)) | {"lower_in": (values.dropna() < 0).mean()}
                    records.append({"controller": label, "less": self.baseline, "metric": metric, **estimate})
        return pd.DataFrame(
            records, columns=["controller", "less", "metric", "mean", "low", "high", "runs", "lacking", "lower_in"]
        )

    def overview(self) -> pd.DataFrame:
        """The main figures, in words."""
        means, primary = self.means().set_index(["metric", "controller"]), self.primary
        paired, records = self.differences().query("metric == @primary.metric").set_index("controller"), []
        for label, rows in self.groups.items():
            good = int((rows.status == "ok").sum())
            record = {"Controller": label, "Runs": f"{good:,} of {len(rows):,}" if good < len(rows) else f"{good:,}"}
            if steps_diverged(self.rows):
                record["Steps diverged"] = f"{steps_diverged(rows):,}"
            if primary.metric in self.metrics:
                # The column "Runs" already tells of the runs that have not ended well.
                stated = len(rows) - good
                record[f"{primary.name}, {primary.unit}"] = interval(means.loc[primary.metric, label], stated)
                if len(paired):
                    record[f"Less {self.baseline}"] = (
                        interval(paired.loc[label], stated) if label in paired.index else ""
                    )
                record["Worst 5 %"] = figure(means.loc[primary.metric, label].worst_5_percent)
                chance = means.loc["chance_of_violation", label]
                words = "{:.0f} ({:.0f} to {:.0f})".format(*100 * chance[["mean", "low", "high"]])
                record[f"Chance of {primary.event}, %"] = _with_lacking(
                    words if chance.runs else "–", chance.lacking, stated
                )
            records.append(record)
        return pd.DataFrame(records)


def steps_diverged(rows: pd.DataFrame) -> int:
    """The number of steps in these runs whose power flow did not converge."""
    return int(rows.steps_diverged.sum()) if "steps_diverged" in rows else 0


def figure(value: float, places: int | None = None, digits: int = 4) -> str:
    """A number as text, to `places` decimals or else to `digits` significant digits. NaN is a dash."""
    if pd.isna(value):
        return "–"
    places = _places(value, digits) if places is None else places
    return f"{round(value, places) + 0.0:,.{places}f}"


def interval(estimate: pd.Series, stated: int = 0) -> str:
    """An `Estimate` as "mean ± half-width". It says how many runs have no value, if more than `stated`."""
    mean, half = estimate["mean"], estimate["high"] - estimate["mean"]
    places = min(_places(half, 2), _places(mean, 5) if mean else 5) if half > 0 else None
    words = figure(mean) if places is None else f"{figure(mean, places)} ± {figure(half, places)}"
    return _with_lacking(words, estimate["lacking"], stated)


def _with_lacking(words: str, lacking: int, stated: int = 0) -> str:
    return f"{words} ({statistics.without(int(lacking))})" if lacking > stated and words != "–" else words


def _places(size: float, digits: int) -> int:
    return min(max(digits - 1 - int(f"{size:e}".partition("e")[2]), 0), 5) if size else 0
