"""Whether a scenario's `phases`, and its keys that need phases, fit its grid."""

from collections.abc import Iterator

from cosim.core.errors import Key, Problem
from cosim.models.base import GridModel
from cosim.scenario.figures import THREE_PHASE_NUMBERS
from cosim.scenario.model import Scenario


def check_phases(scenario: Scenario, kind: type[GridModel]) -> Iterator[Problem]:
    """The problems of these keys on this kind of grid model."""
    if kind.has_phases:
        if scenario.phases == 1:
            yield Problem(("phases",), "an OpenDSS feeder always has three; remove it")
        return
    if scenario.phases == 3:
        yield Problem(("phases",), f"{kind.title} is always balanced; remove it, or use a steady-state grid")
        return
    given: dict[Key, object] = {
        ("phase_seed",): scenario.phase_seed,
        ("objective", "max_unbalance_percent"): scenario.objective.max_unbalance_percent,
        **{("expect", key): True for key in scenario.expect if key in THREE_PHASE_NUMBERS},
    }
    for name in ("add", "devices"):
        given |= {(name, number, "phase"): entry.phase for number, entry in enumerate(getattr(scenario, name))}
    for key in filter(given.get, given):
        yield Problem(key, "the grid is solved as balanced; set `phases: 3`, or remove it")
