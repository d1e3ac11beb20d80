"""Which of a run's recorded values are a plant model's outputs Y, its controls u and its exogenous inputs X."""

from collections.abc import Mapping, Sequence

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.interface.controller import SIGNALS

Columns = Mapping[str, Sequence[str]]
"""The keys of "y", "u" and "x"."""

MEASURED = ("gen.speed_pu", "gen.delta_degree", "gen.vm_pu", "gen.p_mw", "gen.q_mvar")
EXOGENOUS = ("bus.short_circuit_share", "bus.faulted", "line.in_service", "trafo.in_service", "load.p_demand_mw")
STEADY: Columns = {
    "y": ("bus.vm_pu", "storage.soc_percent"),
    "u": ("sgen.p_mw", "sgen.q_mvar", "storage.p_mw"),
    "x": ("load.p_mw", "load.q_mvar", "gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu", "trafo.tap_pos", *EXOGENOUS[2:4]),
}
DYNAMIC: Columns = {"y": MEASURED, "u": SIGNALS, "x": EXOGENOUS}
STATES = ("gen.speed_pu", "gen.delta_degree", "storage.soc_percent")


def recorded_keys(columns: Columns) -> list[str]:
    """The keys that a run must have recorded. `bus.faulted` is computed from the others."""
    return [key for keys in columns.values() for key in keys if key != "bus.faulted"]


def exogenous_inputs(record: Signals, keys: Sequence[str] = EXOGENOUS) -> Floats:
    """The exogenous inputs (faults, outages, demand), (..., steps, columns), as deviations from the first step."""
    values = dict(record)
    if (share := values.get("bus.short_circuit_share")) is not None:
        goes_on = np.concatenate([share[..., 1:, :], 0 * share[..., :1, :]], axis=-2) > 0
        values["bus.faulted"] = 1.0 * ((share == 1) | ((share > 0) & goes_on))
    parts = [values[key] - values[key][..., :1, :] * (not key.startswith("bus.")) for key in keys if key in values]
    return np.concatenate(parts, axis=-1)


def series_of(run: Signals, columns: Columns) -> tuple[Floats, Floats, Floats]:
    """Y, u and X, (steps, columns) each, of a run's (steps, elements) values. An output that starts as NaN is zero."""
    y, u = (np.hstack([run[key] for key in columns[part]]) for part in "yu")
    y[:, np.isnan(y[0])] = 0.0
    return y, u if columns is DYNAMIC else u - u[0], exogenous_inputs(run, columns["x"])
