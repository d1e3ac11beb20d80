"""`gridloop train --method reconfigure`: the network that proposes switching states, on random loadings and outages."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents.grid.arrays import Floats
from agents.grid.signals import PRICES
from agents.grid.state import default_state
from agents.powerflow.models import flows_of
from agents.reconfigure.controller import PAYBACK_H
from agents.reconfigure.graph import Elements, SwitchingGraph
from agents.reconfigure.operating_point import loss_eur_per_kwh, operating_point, slacks
from agents.reconfigure.problem import Prices, Problem
from agents.reconfigure.proposal import KIND
from agents.reconfigure.tree import Tree
from cosim.core.errors import InputError
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.environment import whole_run
from cosim.simulation.loading import load_resolved
from cosim.training.driver import training_into

PROFILED = ("load.p_mw", "load.q_mvar", "sgen.p_available_mw", "gen.p_mw", *PRICES)
SCALING = 0.6, 1.3
"""The range of a factor on all loads, and of another on all inverters."""
SPREAD = 0.35
"""The standard deviation of the logarithm of each element's own factor."""
OUTAGES = 0.5, 0.4, 0.1
"""The probabilities that 0, 1 and 2 lines have failed."""


class RandomProblems:
    """Draws problems on a scenario's grid: one of its steps with scaled powers, failed lines, and a present state.

    The present state is the grid's own in half of them, and otherwise a few random branch exchanges away from it.
    """

    def __init__(self, resolved: ResolvedScenario) -> None:
        self.grid, self._objective, settings = resolved.grid, resolved.objective, resolved.scenario.controller
        self._params = settings.params if settings.kind == KIND else {}
        self._elements, self._flows = Elements(self.grid, self._params.get("lines", "switched")), flows_of(self.grid)
        self._steps = {key: rows for key, rows in whole_run(resolved).items() if key in PROFILED}
        self._defaults = default_state(self.grid) | {"sgen.q_mvar": self.grid.sgen.q_mvar}
        self._defaults["storage.p_mw"] = np.zeros(len(self.grid.storage))
        self.normal = self._graph(self._elements.own, [])

    def _graph(self, positions: np.ndarray, failed: Sequence[int]) -> SwitchingGraph:
        locked = np.isin(np.arange(len(positions)), failed)
        return SwitchingGraph(self._elements, positions & ~locked, locked, slacks(self.grid, self._defaults)[0])

    def problem(self, point: dict[str, Floats], positions: np.ndarray, failed: Sequence[int]) -> Problem:
        """The problem at a `point`, from these positions, with the lines in the rows `failed` out of service."""
        operation = self._objective.switch_eur_per_operation / self._params.get("payback_h", PAYBACK_H)
        prices = Prices(loss_eur_per_kwh(self.grid, point), self._objective.unserved_eur_per_kwh, operation)
        return Problem(self._graph(positions, failed), self._flows, point, prices)

    def point(self, random: np.random.Generator) -> dict[str, Floats]:
        """A random operating point."""
        step = random.integers(len(self._steps[PROFILED[0]]))
        point = self._defaults | {key: rows[step] for key, rows in self._steps.items()}
        for keys in (PROFILED[:2], PROFILED[2:3]):
            factors = random.uniform(*SCALING) * random.lognormal(-(SPREAD**2) / 2, SPREAD, len(point[keys[0]]))
            point |= {key: point[key] * factors for key in keys}
        return operating_point(point)

    def __call__(self, random: np.random.Generator) -> Problem:
        """A problem that has more than one radial state."""
        graph, state = self.normal, self.normal.nearest_tree()
        for _ in range(random.integers(1, 4) * random.integers(2)):
            tree = Tree(graph, state)
            loop, place = random.choice(np.argwhere(tree.loops * graph.free[tree.edge]))
            state = tree.exchanged(tree.open[loop], tree.edge[place])
        while True:
            failed = random.choice(len(self.grid.line), random.choice(len(OUTAGES), p=OUTAGES))
            problem = self.problem(self.point(random), graph.positions(state), failed.tolist())
            if not problem.graph.nearest_tree().all():
                return problem


def train(
    scenarios: Sequence[str],
    out: Path,
    overrides: Mapping[str, Any],
    seed: int,
    updates: int | None,
    progress: Callable[[int, int], None],
) -> None:
    """Writes the model to the new file `out`. `progress` gets how many updates are done, and of how many."""
    with training_into(out, suffix=".onnx") as save:
        from agents.learning.reconfigure import training

        problems, grids = [], []
        for scenario in scenarios:
            resolved = load_resolved(scenario, overrides)
            if resolved.model.machines is not None or (each := RandomProblems(resolved)).normal.nearest_tree().all():
                raise InputError(f"{scenario}: its grid has no choice of radial states; use a feeder with a tie line")
            problems.append(each)
            grids.append(Path(resolved.scenario.grid).name)
        updates = updates or training.UPDATES
        recipe = {"method": KIND, "grids": grids, "seed": seed, "updates": updates}
        save(training.export(training.train(problems, seed, updates, progress), recipe))
