"""Loads a scenario and checks it against its grid. Every problem is reported at once, each with its line."""

from collections.abc import Callable, Mapping
from typing import Any

from cosim.core.errors import InputError
from cosim.scenario.loading import Source, read_draft
from cosim.scenario.model import Scenario
from cosim.simulation.build import ResolvedScenario, resolve_scenario


def load_scenario(source: Source, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Read a scenario and check it against its grid. `source` is a file, an example's name, a dict or a `Scenario`.

    In a dict, `grid` may be a pandapower network, a profile's `data` a Series or a DataFrame, and `controller` a class.
    They are copied as they are now. `overrides` are values by dotted key, as with `--set`. Raises InputError with
    every problem.
    """
    return load_resolved(source, overrides, real_time=True).given


def load_resolved(
    source: Source,
    overrides: Mapping[str, Any] | None = None,
    adapt: Callable[[Scenario], Scenario] | None = None,
    real_time: bool = False,
) -> ResolvedScenario:
    """As `load_scenario`, with the grid, the profiles and the clock that the check has made, for a run to use.

    `adapt` returns a changed copy of the file's scenario, which is checked and resolved in its place.
    `real_time` is as for `resolve_scenario`.
    """
    draft = read_draft(source, overrides)
    if (scenario := draft.scenario) is None:
        raise draft.error()
    if adapt is not None:
        scenario = adapt(scenario)
    try:
        resolved = resolve_scenario(scenario, real_time)
    except InputError as error:
        raise draft.error(error.problems) from None
    if draft.problems:
        raise draft.error()
    scenario._document = resolved.scenario._document = draft.document
    return resolved
