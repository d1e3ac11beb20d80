"""A run's broken limits as rows of text, for the terminal and the report."""

from collections.abc import Iterable
from datetime import tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from agents.config.base import show_seconds
from cosim.results.folder import RunFolder
from cosim.results.violations import DIVERGED, TABLE, UNBALANCE, UNSERVED
from cosim.scenario.document import parse_document

HEADER = ("Element", "Quantity", "Limit", "Worst", "Worst episode began", "Episodes", "In all")
LONGEST_NAME = 60
_QUANTITIES = {
    DIVERGED: ("no solution", ""),
    UNSERVED: ("load cut off, MW", ".4g"),
    "vm_pu": ("voltage, pu", ".4f"),
    UNBALANCE: ("voltage unbalance, %", ".2f"),
    "loading_percent": ("loading, %", ".1f"),
    "p_mw": ("power, MW", ".4g"),
    "q_mvar": ("reactive power, Mvar", ".4g"),
}
"""Each quantity's label and number format, in the order in which they are listed."""
_LIMIT = ["target", "index", "quantity", "limit"]


class WorstViolations(NamedTuple):
    """`rows` has the columns of `HEADER`. `total` is the number of broken limits, of which some may not be listed."""

    rows: list[list[str]]
    total: int

    @property
    def caption(self) -> str:
        listed = f"the worst {len(self.rows)} of {self.total:,}" if self.total > len(self.rows) else f"{self.total:,}"
        return f"Limits broken ({listed}). The table `{TABLE}` has every episode."


def worst_violations(result: RunFolder, most: int, parts: Iterable[pa.Table] | None = None) -> WorstViolations:
    """A row for each of at most `most` broken limits. Every kind of limit gets a row before any gets a second.

    `parts` stands in for the folder's own table.
    """
    limits = None
    for part in parts or (result.parts(TABLE) if TABLE in result.tables else ()):
        if len(episodes := part.to_pandas()):
            excess = (episodes.worst - episodes.limit).abs().fillna(0)
            episodes = episodes.assign(excess=excess, episodes=1, duration=episodes.end - episodes.start)
            limits = _worst_of_each(episodes if limits is None else pd.concat([limits, episodes], ignore_index=True))
    if limits is None:
        return WorstViolations([], 0)
    kind = [limits.target, limits.quantity, limits.worst > limits.limit]
    limits = limits.assign(rank=limits.groupby(kind).cumcount(), order=limits.quantity.map(list(_QUANTITIES).index))
    listed = limits.sort_values(["rank", "order"], kind="stable").head(most).sort_values(["order", "target", "rank"])
    zone = _zone_of(result)
    return WorstViolations([_row(limit, zone) for _, limit in listed.iterrows()], len(limits))


def _worst_of_each(episodes: pd.DataFrame) -> pd.DataFrame:
    """Each limit's worst episode, with the number and the duration of all. The largest excess comes first."""
    episodes = episodes.sort_values("excess", ascending=False, kind="stable")
    limit = [*_LIMIT, "phase"] if "phase" in episodes else _LIMIT
    totals = episodes.groupby(limit, dropna=False)[["episodes", "duration"]].transform("sum")
    return episodes.assign(**totals).drop_duplicates(limit)


def _zone_of(result: RunFolder) -> tzinfo:
    """The scenario is read as plain data, as loading it would import the classes that it names."""
    path = result.folder / "scenario.yaml"
    return ZoneInfo(parse_document(path.read_bytes(), str(path)).data["time"]["zone"])


def _row(limit: pd.Series, zone: tzinfo) -> list[str]:
    label, form = _QUANTITIES[limit["quantity"]]
    if isinstance(phase := limit.get("phase"), str):
        label = label.replace(",", " of the neutral," if phase == "n" else f" of phase {phase},")
    start = limit["start"].tz_convert(zone)
    timespec = "milliseconds" if start.microsecond else "seconds" if start.second else "minutes"
    return [
        element_label(limit["target"], limit["index"], limit["name"]),
        label,
        *("–" if np.isnan(value) else format(value, form) for value in (limit["limit"], limit["worst"])),
        start.tz_localize(None).isoformat(" ", timespec),
        f"{limit['episodes']:,}",
        _duration(limit["duration"].total_seconds()),
    ]


def _duration(seconds: float) -> str:
    """Such as "17h 45min"."""
    hours, rest_s = divmod(seconds, 3600)
    return " ".join(filter(None, [f"{hours:,.0f}h" if hours else "", show_seconds(round(rest_s, 3)) if rest_s else ""]))


def element_label(target: str, index: float | None, name: str | None) -> str:
    """Such as "bus 4 (Farm)". Characters that cannot be printed are escaped, so no control code reaches a terminal."""
    element = target if index is None or pd.isna(index) else f"{target} {int(index)}"
    if not isinstance(name, str):
        return element
    shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name[:LONGEST_NAME])
    return f"{element} ({shown}{'…' if len(name) > LONGEST_NAME else ''})"
