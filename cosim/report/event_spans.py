"""A run's events as the page lists them: each with its group, and the steps for which it lasted."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cosim.report.recorded import steps_of
from cosim.report.run_data import RunData

MAX_LISTED_SINGLY = 4
"""A disturbance that affects up to this many elements has an entry for each. A larger one has a single entry."""
OPERATOR = "operator"
_ENDS = {"clear": "alarm", "warning_over": "warning", "restored": "cut_off", "resumed": "fallback"}
_ENDS |= {"reset": "tripped", "connected": "disconnected", "fresh": "stale"}
"""The kinds of event that end an earlier one on the same element."""
_LASTING = {"trip": "trip", "override": "set", "switch": "set", "tap": "set"}
_UNDOING = {"restore": "trip", "release": "set"}
"""An operator's action lasts until the next one of the same family on the same quantity."""
_GROUPS = {"disturbance": "disturbance", OPERATOR: "action", "agent": "action"}
_NOT_ALARMS = ("opened", "closed", "calibrated", "recalibrated")


def event_spans(run: RunData) -> pd.DataFrame:
    """The events with their `group`, and their steps from `first` up to `end`."""
    table = _joined(pa.concat_tables(run.result.parts("events")))
    first = steps_of(table.time, run.clock).clip(0, max(run.steps - 1, 0))
    end, merged, began = first + 1, np.zeros(len(table), bool), dict[tuple[object, ...], int]()
    columns = (table[name].tolist() for name in ("source", "kind", "target", "detail"))
    for row, (source, kind, target, detail, index) in enumerate(zip(*columns, table["index"].fillna(-1), strict=True)):
        if kind in ("stale", "fresh"):  # The target is the device, and the detail begins with its point.
            index = detail.partition(" is ")[0]
        if source == "disturbance":
            lasts_s = json.loads(detail).get("duration_s")
            end[row] = run.steps if lasts_s is None else first[row] + max(-(-1000 * lasts_s // run.clock.step_ms), 1)
        elif source == OPERATOR:
            family = (_LASTING | _UNDOING).get(kind)
            quantity = (
                json.loads(detail).get("quantity", "").rpartition(".")[2] if target not in ("switch", "trafo") else ""
            )
            if (earlier := began.pop((family, quantity, target, index), None)) is not None:
                end[earlier] = max(first[row], first[earlier] + 1)
            if kind in _LASTING:
                began[family, quantity, target, index], end[row] = row, run.steps
        elif (earlier := began.pop((source, _ENDS.get(kind), target, index), None)) is not None:
            # An event that only ends another is not listed.
            end[earlier], merged[row] = max(first[row], first[earlier] + 1), True
        elif kind in _ENDS.values() and source != "agent":
            began[source, kind, target, index] = row
            end[row] = end[row] if source == "grid" else run.steps
    group = table.source.map(lambda source: _GROUPS.get(source, "alarm")).mask(table.kind.isin(_NOT_ALARMS), "action")
    table = table.assign(group=group, first=first, end=end.clip(max=max(run.steps, 1)))
    return table[~merged & (end > run.recorded.first)].drop(columns="time")


def _joined(events: pa.Table) -> pd.DataFrame:
    """A disturbance that hits many elements at once becomes one row, with their `count` and no index."""
    events, same = events.append_column("row", [np.arange(len(events))]), ["time", "source", "kind", "target", "detail"]
    groups = events.group_by(same, use_threads=False).aggregate([("row", "list"), ("row", "min"), ("row", "count")])
    is_joined = pc.and_(pc.equal(groups["source"], "disturbance"), pc.greater(groups["row_count"], MAX_LISTED_SINGLY))
    joined, apart = groups.filter(is_joined), groups.filter(pc.invert(is_joined))
    rows = np.concatenate([joined["row_min"].to_numpy(), pc.list_flatten(apart["row_list"]).to_numpy()])
    counts = np.concatenate([joined["row_count"].to_numpy(), np.ones(len(rows) - len(joined), int)])
    frame = events.take(rows).to_pandas().assign(count=counts).sort_values("row", ignore_index=True)
    return frame.assign(index=frame["index"].where(frame["count"] == 1)).drop(columns="row")


def in_words(detail: str) -> str:
    """A detail that is JSON, as `depth 0.7, direction 270`. What the list shows anyway is left out."""
    try:
        values = dict(json.loads(detail)) if detail.startswith("{") else None
    except ValueError:
        values = None
    if values is None:
        return detail[:300]
    words = (
        key if value is True else f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in values.items()
        if key not in ("name", "duration_s", "action", "target", "index") and value not in (None, [], "")
    )
    return ", ".join(words).replace(" False", ": no")[:300]
