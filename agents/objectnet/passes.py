"""The passes of the network over one area, with the values that the areas exchange between two passes.

The *field* is the hidden states of the buses. An area's *border* is its buses that have a wire to another area.
"""

from collections.abc import Mapping

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.objectnet.area_policy import AreaPolicy, Pass
from agents.objectnet.features import SIZES

_INPUTS = {kind: f"pass.inputs.{kind}" for kind in SIZES}
_FIELD = "pass.y"


class AreaPasses:
    """Runs an area's passes in different rounds. It keeps the inputs and the field in the agent's `state`, in place."""

    def __init__(self, policy: AreaPolicy) -> None:
        self._policy, area, graph = policy, policy.area, policy.graph
        far_owner, far_bus = area.owner[graph.wire_far], area.grid.bus.index[graph.wire_far]
        near_bus, buses = area.own.bus.index[graph.wire_at], len(area.own.bus)
        self._borders = {}
        """For each area at the far end of a wire, the own buses at those wires, in the order of their indices."""
        self._far = np.zeros(len(far_bus), np.int64)
        """Each wire's far end among the own buses, followed by the borders of the others."""
        for other in np.unique(far_owner).tolist():
            wires = far_owner == other
            if other == area.number:
                self._far[wires] = area.own.bus.rows(far_bus[wires])
                continue
            self._borders[other] = area.own.bus.rows(np.unique(near_bus[wires]))
            theirs, position = np.unique(far_bus[wires], return_inverse=True)
            self._far[wires], buses = buses + position, buses + len(theirs)
        self._sizes = {other: len(np.unique(far_bus[far_owner == other])) for other in self._borders}

    def first(self, state: dict[str, Floats], inputs: Signals) -> Pass:
        """The first pass of a period, from `AreaPolicy.inputs`."""
        state |= {_INPUTS[kind]: values for kind, values in inputs.items()}
        result = self._policy.one_pass(inputs)
        state[_FIELD] = result.y
        return result

    def borders(self, result: Pass) -> dict[int, Floats]:
        """The field at this area's border, for each area that reads it."""
        return {other: result.y[rows].ravel() for other, rows in self._borders.items()}

    def mirrored(self, state: Signals) -> dict[int, Floats]:
        """A stand-in for each other area's border: this area's own field at the wires to it."""
        y = state[_FIELD]
        return {other: y[np.resize(rows, self._sizes[other])].ravel() for other, rows in self._borders.items()}

    def next(self, state: dict[str, Floats], pooled: Floats, borders: Mapping[int, Floats]) -> Pass:
        """A further pass, from the sum of all areas' `pooled` and the others' `borders`. A missing one counts as 0."""
        y = state[_FIELD]
        theirs = [borders[k] if k in borders else np.zeros(size * y.shape[1]) for k, size in self._sizes.items()]
        known = np.concatenate([y.ravel(), *theirs], dtype=np.float32).reshape(-1, y.shape[1])
        inputs = {kind: state[key] for kind, key in _INPUTS.items() if key in state}
        result = self._policy.one_pass(inputs, {"y": y, "y_far": known[self._far], "pooled": pooled.astype(np.float32)})
        state[_FIELD] = result.y
        return result


def whole_grid_passes(policy: AreaPolicy, inputs: Signals) -> Pass:
    """The last of all passes, for a policy whose area is the whole grid."""
    result = policy.one_pass(inputs)
    for _ in range(policy.model.passes - 1):
        field = {"y": result.y, "y_far": result.y[policy.graph.wire_far], "pooled": result.pooled}
        result = policy.one_pass(inputs, field)
    return result
