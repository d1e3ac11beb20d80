"""Refuses training on a three-phase grid, because the training models know only a balanced approximation of it."""

from cosim.core.errors import InputError
from cosim.simulation.build import ResolvedScenario


def require_balanced(resolved: ResolvedScenario, what: str) -> None:
    """Raises InputError, which names `what`, if the scenario's grid is three-phase."""
    if resolved.grid.phases:
        remedy = "use a balanced one, such as a pandapower grid with `phases: 1`"
        raise InputError(f"{resolved.given.grid}: {what} does not work on a three-phase grid; {remedy}")
