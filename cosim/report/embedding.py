"""Packs a run's values into its page, within a bounded size. `static/embedded.js` unpacks them.

A run that is too large is downsampled into *buckets*: spans of steps, of which the lowest and the highest value are
kept. An `Envelope` holds these values. The steps around its worst violations keep their full resolution.
"""

import base64
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from agents.grid.arrays import Ints
from cosim.report.downsample import BUCKETS, Envelope, bucket_edges
from cosim.report.findings import VIOLATION
from cosim.report.panels import curves_of
from cosim.report.recorded import SETPOINT, table_of
from cosim.report.run_data import RunData

MAX_VALUES = 4_500_000
"""The most values that a page holds of one run. Each takes at most 2.7 bytes of the page."""
MAX_STEPS = 6000
"""The most steps that a run may have without being downsampled."""
MIN_BUCKETS, ATTEMPTS = 8, 5
AROUND_STEPS = 48
"""How many steps on either side of a worst violation keep their full resolution, if there is room."""
_DETAILS = ("_degree", ".pl_mw", ".i_ka")
"""The quantities that a page leaves out before it downsamples. A machine's rotor angle stays."""
_NO_VALUE = 2**16 - 1


def embedded_runs(runs: Sequence[RunData], found: Sequence[Mapping[str, Any]], most_bytes: int) -> list[dict[str, Any]]:
    """For each run, what `embedded` gives. `found` has each run's findings.

    The runs share `most_bytes` equally, and are downsampled further until they fit.
    """
    most_values, fewest_buckets = MAX_VALUES, max(MIN_BUCKETS // len(runs), 1)
    for _ in range(ATTEMPTS):
        packed = [_embedded_run(run, found, most_values, fewest_buckets) for run in runs]
        if (size := len(msgspec.json.encode(packed))) <= most_bytes:
            break
        held = max(min(run.steps, MAX_STEPS) * _values_per_step(run, run.keys) for run in runs)
        most_values = int(0.85 * min(most_values, held) * max(most_bytes, 0) / size)
    return packed


def _embedded_run(
    run: RunData, found: Sequence[Mapping[str, Any]], most_values: int, fewest_buckets: int
) -> dict[str, Any]:
    keys, first, end = run.keys, run.recorded.first, run.steps
    if (end - first) * _values_per_step(run, keys) > most_values:
        keys = [key for key in keys if key.startswith("gen.") or not key.endswith(_DETAILS)]
    room = min(most_values // max(_values_per_step(run, keys), 1), MAX_STEPS)
    single = [] if end - first <= room else _important_steps(found, room // 3)
    # A bucket of several steps holds two values, and a single step cuts one such bucket in two.
    buckets = end - first if end - first <= room else max((room - _cost(single)) // 2, fewest_buckets)
    edges = bucket_edges(first, end, run.clock.step_ms, max(buckets, 1), single)
    curves = curves_of(panel for view in run.views for panel in view.panels)
    if buckets >= min(end - first, BUCKETS // 2):
        return embedded(edges, run.reduce(edges, [*keys, *curves]) if first < end else {})
    # The curves of the whole grid take little room, however many elements it has.
    finer = bucket_edges(first, end, run.clock.step_ms, BUCKETS, single)
    of_elements, of_grid = embedded(edges, run.reduce(edges, keys)), embedded(finer, run.reduce(finer, curves))
    return of_elements | {"packs": of_elements["packs"] | of_grid["packs"], "curve_edges": of_grid["edges"]}


def embedded(edges: Ints, envelopes: Mapping[str, Envelope]) -> dict[str, Any]:
    """The buckets' `edges`, and by key the `packs` of those envelopes that have values."""
    return {"edges": edges.tolist(), "packs": {key: _packed(each) for key, each in envelopes.items() if each.exists}}


def _values_per_step(run: RunData, keys: Sequence[str]) -> int:
    """How many values of one step count towards the page's size.

    Switch states are not counted, as they compress to almost nothing. Neither are the set-points of a run that has
    none.
    """
    stored = run.result
    has_setpoints = SETPOINT in stored.tables and any(part.num_rows for part in stored.parts(SETPOINT, ["index"]))
    counted = (key for key in keys if not key.endswith((".in_service", ".closed")))
    return sum(run.recorded.width(key) for key in counted if has_setpoints or table_of(key) != SETPOINT)


def _cost(single: Sequence[int]) -> int:
    return len(single) + 2 * int((np.diff(sorted(single), prepend=-2) > 1).sum())


def _important_steps(found: Sequence[Mapping[str, Any]], room: int) -> list[int]:
    """The steps that keep their full resolution, as many as fit into `room` values of each quantity."""
    single: set[int] = set()
    for wanted in _wanted_steps(found, min(AROUND_STEPS, room // 8)):
        if not single.issuperset(wanted):
            if _cost([*single.union(wanted)]) > room:
                break
            single.update(wanted)
    return sorted(single)


def _wanted_steps(found: Sequence[Mapping[str, Any]], around: int) -> Iterator[range]:
    """The most important first: the time around each run's worst violation, then each limit's worst step, then more."""
    worst = [[item["step"] for item in each["items"] if item.get("episodes")] for each in found]
    yield from (range(steps[0] - around, steps[0] + around + 1) for steps in worst if steps)
    yield from (range(step, step + 1) for steps in worst for step in steps[:50])
    events = [item["step"] for item in found[0]["items"] if item["group"] in ("alarm", "action")]
    yield from (range(step, step + 1) for step in events[:20])
    yield from (range(step - around, step + around + 1) for steps in worst for step in steps[1:4])
    yield from (range(item["step"], item["step"] + 1) for item in found[0]["items"] if item["group"] == VIOLATION)


def _packed(envelope: Envelope) -> dict[str, Any]:
    """Each row's lowest and highest value as 32-bit floats, and then its values as 16-bit shares of that range.

    A row has `low` for each bucket, and then `high` and any `mean` for the buckets of several steps, or for all
    buckets if they are `ranges`. The shares are stored as differences, with all high bytes first, and compressed.
    """
    is_single = np.diff(envelope.edges) == 1
    ranges = bool((envelope.low[is_single] < envelope.high[is_single]).any())
    wide = ~is_single | ranges
    more = [each[wide] for each in (envelope.high, envelope.mean) if each is not None]
    values = np.concatenate([envelope.low, *more]).clip(-1e30, 1e30).T
    ends = np.nan_to_num([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)]).astype("<f4")
    low, span = ends[0, :, None], (ends[1].astype(float) - ends[0])[:, None]
    shares = ((values - low) * ((_NO_VALUE - 1) / np.where(span > 0, span, np.inf))).round().clip(0, _NO_VALUE - 1)
    changes = np.diff(np.nan_to_num(shares, nan=_NO_VALUE).astype("<u2"), prepend=np.uint16(0)).ravel()
    content = ends.tobytes() + changes.view(np.uint8).reshape(-1, 2).T[::-1].tobytes()
    text = base64.b64encode(zlib.compress(content, 1)).decode()
    return {"rows": len(values), "ranges": ranges, "mean": len(more) > 1, "text": text}
