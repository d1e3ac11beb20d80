"""The page's list of violations, alarms, disturbances and actions, and the lanes that show them over time."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from agents.grid.arrays import Floats
from agents.grid.phases import PHASES
from agents.grid.signals import by_phase
from cosim.report.event_spans import OPERATOR, event_spans, in_words
from cosim.report.recorded import steps_of
from cosim.report.run_data import RunData
from cosim.results.violations import DIVERGED, UNBALANCE, UNSERVED

MAX_LISTED = 2000
"""The most entries that the list has in each group."""
MAX_LANES, LANE_SLICES = 16, 2000
VIOLATION, NO_SOLUTION, CUT_OFF = "violation", "no solution", "load cut off"
_SEVERITY_PER_UNIT = {"vm_pu": 10.0, "loading_percent": 0.01, UNBALANCE: 0.1}
"""So 0.01 pu beyond a limit ranks with 10 points of overload, as in the safety step."""
WorstSteps = dict[str, int]
"""By episode, the step of its worst value."""


def findings(run: RunData, known: WorstSteps | None = None, most: int = MAX_LISTED) -> dict[str, Any]:
    """`items` for the list, their `totals` by group, and `lanes`: by name, spans of steps.

    An item has its `group` and `kind`, its element as `target` and `index`, its steps from `first` up to `end`, and
    the `step` at which it was worst. Violations come first, from the worst on. `known` is kept between calls on a
    run that grows, so that its earlier steps are not read again. A group has at most `most` items.
    """
    episodes, events = _episodes(run), event_spans(run)
    events["rank"] = events.groupby(["group", "kind"]).cumcount(ascending=run.result.summary["status"] != "unfinished")
    listed = events.sort_values("rank", kind="stable").groupby("group").head(most).sort_index()
    # Each limit's worst episode is listed before any limit's second.
    worst = episodes.sort_values("episodes", key=lambda count: count == 0, kind="stable").head(most).sort_index()
    items = _records(worst.assign(group=VIOLATION, step=_remembered_steps(run, worst, {} if known is None else known)))
    items += _records(listed.drop(columns="rank").assign(step=listed["first"], detail=listed.detail.map(in_words)))
    totals = {VIOLATION: len(episodes), **events.group.value_counts().to_dict()}
    return {"items": items, "totals": totals, "lanes": _lanes(run, episodes, events)}


def _records(frame: pd.DataFrame) -> list[Any]:
    return frame.astype({"index": "Int64"}).astype(object).where(frame.notna(), None).to_dict("records")


def _episodes(run: RunData) -> pd.DataFrame:
    """The episodes of violation, the worst first.

    In the worst episode of each limit, the column `episodes` has the number of that limit's episodes. In the others it
    is 0.
    """
    columns = ["target", "index", "quantity", "phase", "limit", "worst", "first", "end"]
    if not (parts := run.violations()) or not len(table := pa.concat_tables(parts).to_pandas()):
        return pd.DataFrame(columns=[*columns, "episodes"])
    table = table.assign(first=steps_of(table.start, run.clock), end=steps_of(table.end, run.clock))
    table = table[table.end > run.recorded.first].reindex(columns=columns)
    excess = (table.worst - table.limit).abs().fillna(0)
    severity = excess * table.quantity.map(_SEVERITY_PER_UNIT).fillna(1 / table[["worst", "limit"]].abs().max(axis=1))
    rank = table.quantity.map({DIVERGED: 0, UNSERVED: 1}).fillna(2)
    table = table.iloc[np.lexsort((-severity.where(rank == 2, excess), rank))]
    # The worst of each kind comes first, so that one outage of many buses hides no overload.
    is_repeat = table.assign(is_above=table.worst > table.limit).duplicated(["target", "quantity", "is_above"])
    table = table.iloc[np.argsort(is_repeat, kind="stable")].reset_index(drop=True)
    same_limit = table.groupby(columns[:5], dropna=False)["first"]
    return table.assign(episodes=same_limit.transform("size").where(same_limit.cumcount() == 0, 0))


def _remembered_steps(run: RunData, episodes: pd.DataFrame, known: WorstSteps) -> list[int]:
    """`_worst_steps`, cached in `known`. An episode's worst step changes only when its worst value does."""
    columns = ["target", "index", "quantity", "phase", "first", "worst"]
    names = [str(row) for row in episodes[columns].itertuples(index=False, name=None)]
    new = [row for row, name in enumerate(names) if name not in known]
    steps = known | dict(zip((names[row] for row in new), _worst_steps(run, episodes.iloc[new]).tolist(), strict=True))
    known.clear()
    known.update({name: steps[name] for name in names})
    return [known[name] for name in names]


def _worst_steps(run: RunData, episodes: pd.DataFrame) -> Any:
    """The step in which each episode had its worst value. For one without a recorded quantity, that is its first."""
    steps = episodes["first"].to_numpy(int, copy=True)
    keys = [_key(*each) for each in zip(episodes.target, episodes.quantity, episodes.phase, strict=True)]
    for key, chosen in episodes.groupby(keys).indices.items() if keys else ():
        if not run.recorded.width(key := str(key)):
            continue
        own = episodes.iloc[chosen]
        rows = pd.Index(run.recorded.index[key.partition(".")[0]]).get_indexer(own["index"])
        firsts, ends, signs = own["first"].to_numpy(), own.end.to_numpy(), np.sign(own.worst - own.limit).to_numpy()
        best: Floats = np.full(len(own), -np.inf)
        for start, block in run.recorded.blocks([key], firsts.min(), ends.max()):
            for each in np.flatnonzero((firsts < start + len(block[key])) & (ends > start)):
                skipped = max(firsts[each] - start, 0)
                values = signs[each] * block[key][skipped : ends[each] - start, rows[each]]
                if values[at := values.argmax()] > best[each]:
                    best[each], steps[chosen[each]] = values[at], start + skipped + at
    return steps


def _key(target: str, quantity: str, phase: object) -> str:
    key = f"{target}.{quantity}"
    return dict(zip(PHASES, by_phase(key), strict=True)).get(str(phase), key)


def _lanes(run: RunData, episodes: pd.DataFrame, events: pd.DataFrame) -> dict[str, list[list[int]]]:
    spans: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for source, kind, first, end in zip(events.source, events.kind, events["first"], events.end, strict=True):
        if source == OPERATOR:
            spans[OPERATOR].append((first, end))
        elif kind not in ("cut_off", "diverged") or not len(episodes):
            spans[kind.rpartition(":")[2][:24].replace("_", " ")].append((first, end))
    if len(spans) > MAX_LANES:
        others = [spans.pop(kind) for kind in list(spans)[MAX_LANES - 1 :]]
        spans[f"{len(others)} other kinds"] = [span for own in others for span in own]
    names = episodes.quantity.map(lambda quantity: {DIVERGED: NO_SOLUTION, UNSERVED: CUT_OFF}.get(quantity, VIOLATION))
    lanes = {str(name): own[["first", "end"]].to_numpy(int) for name, own in episodes.groupby(names)}
    gap = (run.steps - run.recorded.first) // LANE_SLICES
    return {name: _merged(np.array(own, int), gap) for name, own in (spans | lanes).items()}


def _merged(spans: Any, gap: int) -> list[list[int]]:
    """Joins (spans, 2) that overlap, or that are at most `gap` steps apart."""
    firsts, ends = spans[np.argsort(spans[:, 0])].T
    ends = np.maximum.accumulate(ends)
    apart = firsts[1:] > ends[:-1] + gap
    return np.column_stack([firsts[np.append(True, apart)], ends[np.append(apart, True)]]).tolist()
