"""The episodes of a run folder that has no table `violations`, found in its voltages and loadings."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from agents.grid.arrays import Bools, Floats, Ints, Signals
from agents.grid.objective import BRANCHES, LOADING_TOLERANCE_PU, VOLTAGE_TOLERANCE_PU
from cosim.report.recorded import Recorded
from cosim.results.violations import DIVERGED, UNSERVED, WHOLE_GRID, Bound, EpisodeLog

_TOLERANCE = {"vm_pu": VOLTAGE_TOLERANCE_PU, "loading_percent": 100 * LOADING_TOLERANCE_PU}
_DEMAND = "load.p_demand_mw"


def derived_violations(recorded: Recorded, elements: Mapping[str, Any], steps: int) -> Iterator[pa.Table]:
    """Yields the table `violations`, part by part.

    `elements` comes from `diagram.elements`. Sources are not checked, as a run without that table had no limits on
    them.
    """
    buses = elements["bus"]
    limited = [Bound("bus", "vm_pu", 1, buses["max_vm_pu"]), Bound("bus", "vm_pu", -1, buses["min_vm_pu"])]
    limited += [
        Bound(table, "loading_percent", 1, np.array(elements[table]["max_loading_percent"], float))
        for table in BRANCHES
        if recorded.width(f"{table}.loading_percent")
    ]
    others = [Bound("bus", UNSERVED, 1, np.zeros(len(buses["index"]))), Bound("grid", DIVERGED, 1, np.full(1, np.nan))]
    named = {
        table: [(index, name or None) for index, name in zip(own["index"], own["name"], strict=True)]
        for table, own in elements.items()
    }
    log, done = EpisodeLog([*limited, *others], {**named, **WHOLE_GRID}, recorded.clock), 0
    keys = [key for key in dict.fromkeys([*(bound.key for bound in limited), _DEMAND]) if recorded.width(key)]
    # All tables are cut into parts at the same steps.
    for parts in zip(*(recorded.blocks([key], 0, steps) for key in keys), strict=False):
        values, broken = _compared_with_limits(
            {key: own[key] for key, (_, own) in zip(keys, parts, strict=True)}, limited, elements
        )
        done += len(values)
        yield log.add(partial(_of_steps, values, broken), np.asarray(broken.any(axis=1)), done >= steps)


def _of_steps(values: Floats, broken: Bools, steps: Ints) -> tuple[Floats, Bools]:
    return values[steps], broken[steps]


def _compared_with_limits(steps: Signals, limited: list[Bound], elements: Mapping[str, Any]) -> tuple[Floats, Bools]:
    """Each limited quantity, and whether it is beyond its limit, both as (steps, limits)."""
    dead = np.isnan(steps["bus.vm_pu"])
    diverged, demand_mw = np.asarray(dead.all(axis=1, keepdims=True)), np.zeros(dead.shape)
    if _DEMAND in steps:
        np.add.at(demand_mw.T, elements["load"]["buses"][:, 0], steps[_DEMAND].clip(min=0).T)
    values = [*(steps[bound.key] for bound in limited), demand_mw, np.full(diverged.shape, np.nan)]
    broken = [bound.sign * (steps[bound.key] - bound.limit) > _TOLERANCE[bound.quantity] for bound in limited]
    return np.hstack(values), np.hstack([*broken, dead & (demand_mw > 0) & ~diverged, diverged])
