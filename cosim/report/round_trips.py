"""The chart of how long the real devices took to answer, against the wall clock."""

from collections import defaultdict

import numpy as np

from cosim.report.charts import Chart, Marks
from cosim.results.folder import RunFolder

SLICES = 300


def round_trip_charts(result: RunFolder) -> list[Chart]:
    """Each device's longest read in each slice of the run. It is empty if no device was read."""
    timing = result.summary.get("timing", {})
    if "exchanges" not in result.tables or "wall_start_ns" not in timing or not result.summary["steps"]:
        return []
    slice_s = result.summary["steps"] * timing["wall_step_ms"] / 1000 / SLICES
    longest_ms: dict[str, np.ndarray] = defaultdict(lambda: np.full(SLICES, np.nan))
    for part in result.parts("exchanges", ["wall_time", "device", "kind", "round_trip_ms"]):
        for name, rows in part.drop_null().to_pandas().query("kind == 'read'").groupby("device"):
            slices = ((rows.wall_time.astype("int64") - timing["wall_start_ns"]) / 1e9 / slice_s).to_numpy()
            during = (slices >= 0) & (slices < SLICES)
            np.fmax.at(longest_ms[name], slices[during].astype(int), rows.round_trip_ms.to_numpy()[during])
    middles_s = (np.arange(SLICES) + 0.5) * slice_s
    marks = [Marks("dots", middles_s, own, number + 1, name) for number, (name, own) in enumerate(longest_ms.items())]
    return [Chart("Round trips of reads", marks, "seconds on the wall clock", "ms")] if marks else []
