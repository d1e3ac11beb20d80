"""The run's own safety step, for single trajectories of a training batch."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.limits import make_safe
from agents.powerflow.flow import flows_by_topology

SETPOINTS = ("sgen.p_mw", "sgen.q_mvar", "storage.p_mw", "storage.q_mvar", "charger.p_mw", "heat_pump.p_mw", "gen.p_mw")


class SafetyStep:
    """Calls `make_safe` for a trajectory. `point` has the grid's signals that the trajectory does not set."""

    def __init__(self, area: Area, point: Signals) -> None:
        self._area, self._point, self._flows = area, point, flows_by_topology(area.grid)

    def __call__(
        self, own: Any, seen: Mapping[str, Tensor], planned: Mapping[str, Tensor], rows: Iterable[int]
    ) -> dict[str, Tensor]:
        """The `planned` set-points and taps, without gradients, with those of the trajectories `rows` made safe.

        `own` has each trajectory's ratings, and `seen` its state, with the heat pumps apart from the loads.
        """
        grid, safe = self._area.grid, {key: values.detach().clone() for key, values in planned.items()}
        for row in rows:
            plan = {**self._point, **{key: _floats(seen[key][row]) for key in self._point if key in seen}}
            plan |= {key: _floats(values[row]) for key, values in planned.items()}
            plan["ext_grid.vm_pu"] = grid.ext_grid.vm_pu * float(seen["upstream"][row])
            tables = {name: _of_row(grid[name], getattr(own, name), row) for name in ("sgen", "storage")}
            area = replace(self._area, grid=replace(grid, **tables))
            for key, values in make_safe(area, self._flows, plan).items():
                if key in safe:
                    safe[key][row] = torch.tensor(np.where(np.isfinite(values), values, plan[key]))
        return safe


def _floats(values: Tensor) -> Floats:
    return values.detach().cpu().numpy().astype(float)


def _of_row(table: Any, batched: Any, row: int) -> Any:
    """`table` with one trajectory's values in the columns that have a batch."""
    columns = {field.name: getattr(batched, field.name) for field in fields(table)}
    own = {name: _floats(values[row]) for name, values in columns.items() if values.ndim > getattr(table, name).ndim}
    return replace(table, **own)
