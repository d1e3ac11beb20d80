"""Gives a steady-state model its grid: from the cache if it is there, and otherwise through pandapower."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from cosim.core.errors import InputError, Problem
from cosim.grids.standard_profiles import StandardProfiles
from cosim.grids.version import content_key
from cosim.models.array_cache import cached
from cosim.models.steady_state.grid_arrays import GridArrays
from cosim.scenario.model import Scenario

if TYPE_CHECKING:
    from cosim.models.steady_state.opening import OpenedGrid

Value = TypeVar("Value")


class GridSource:
    """A scenario's grid with its `add` and `devices`. pandapower opens it when something is not in the cache."""

    _last_shapes: ClassVar[dict[str | None, StandardProfiles | None]] = {}

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._content = scenario, content_key(scenario.grid)
        self.problems: list[Problem] = []
        """The problems that were found in opening the grid. Nothing is cached of a grid that has any."""
        # The code of a user's device kind may change at any time.
        self._cacheable = self._content is not None and not any(entry.is_custom for entry in scenario.add)
        settings = scenario.add, scenario.devices, scenario.objective.vm_pu, scenario.objective.max_loading_percent
        self._key = self._content, repr(settings), scenario.phases, scenario.phase_seed

    @cached_property
    def opened(self) -> "OpenedGrid":
        """Raises InputError if the grid is unusable, or if its file has changed since this object was made."""
        opened = self._open()
        if content_key(self._scenario.grid) != self._content:
            raise InputError([Problem(("grid",), f"{self._scenario.grid} has changed while in use; start again")])
        return opened

    def _open(self) -> "OpenedGrid":
        from cosim.models.steady_state.opening import open_with_pandapower

        return open_with_pandapower(self._scenario, self.problems)

    def derived(self, key: object, kind: Any, make: Callable[[], Value]) -> Value:
        """`cached`, for a value that depends only on this grid and on `key`."""
        return cached((self._key, key), kind, make, lambda _: not self.problems) if self._cacheable else make()

    def arrays(self) -> GridArrays:
        return self.derived("arrays", GridArrays, lambda: self.opened.arrays)

    def shapes(self) -> StandardProfiles | None:
        """The profiles that come with the grid. They are large, so all scenarios on one grid share them."""
        if not self._cacheable:
            return self.opened.shapes
        if self._content not in self._last_shapes:
            shapes = cached(("shapes", self._content), StandardProfiles | None, lambda: self.opened.shapes)
            self._last_shapes.clear()
            self._last_shapes[self._content] = shapes
        return self._last_shapes[self._content]
