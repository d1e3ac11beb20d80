"""The disturbance `short_circuit`: a three-phase fault at a bus of a dynamic grid."""

import numpy as np
from pydantic import Field

from agents.config.base import Seconds, written
from agents.grid.arrays import Ints
from cosim.core.random_streams import Stream
from cosim.disturbances.base import Block, Disturbance, Episode

KEYS = ("bus.fault_from_s", "bus.fault_until_s", "bus.fault_g_pu", "bus.fault_b_pu")
"""When in the step a bus is short-circuited, and through which admittance."""


class ShortCircuit(Disturbance):
    """A three-phase fault on a dynamic grid, timed to the millisecond. It is at one random bus of `index`."""

    targets = ("bus",)

    duration: Seconds | None = Field(written("100ms"), gt=0)
    """The time until it is cleared."""
    r_pu: float = Field(0.0, ge=0, le=1e3)
    """The fault resistance, in per unit on the system base."""
    x_pu: float = Field(1e-4, ge=1e-5, le=1e3)
    """The fault reactance, on the same base."""

    def affected_rows(self, rows: Ints, stream: Stream, start_ms: int) -> Ints:
        return rows[[int(stream.child("bus").uniform(start_ms) * len(rows))]]

    def apply(self, block: Block, episode: Episode) -> None:
        firsts, step_ms = block.edges_ms[:-1], block.grid_context.clock.step_ms
        begins, ends = ((time - firsts).clip(0, step_ms) / 1000 for time in (episode.start_ms, episode.end_ms))
        hit, row = ends > begins, episode.rows[0]
        from_s, until_s, g_pu, b_pu = (block.extra(key, "bus")[:, row] for key in KEYS)
        # Two faults at one bus within a step count as one, from the first's start to the last's end.
        from_s[hit] = np.where(until_s > from_s, np.minimum(from_s, begins), begins)[hit]
        until_s[hit] = np.maximum(until_s, ends)[hit]
        admittance = 1 / complex(self.r_pu, self.x_pu)
        g_pu[hit], b_pu[hit] = admittance.real, admittance.imag
