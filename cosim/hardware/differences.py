"""Why the replay of a recording can differ from it: corrections in later releases, and other libraries."""

from collections.abc import Callable
from typing import Any, NamedTuple

from packaging.version import Version

from cosim.network.traffic import is_imperfect
from cosim.results.summary import versions
from cosim.world import World


class Correction(NamedTuple):
    release: str
    applies: Callable[[World], bool]
    """Whether it can change the steps of this scenario."""
    change: str


def _kind(*kinds: str) -> Callable[[World], bool]:
    return lambda world: world.scenario.controller.kind in kinds


CORRECTIONS = (
    Correction(
        "0.4.0",
        _kind("balance", "consensus", "objectnet", "neural_mpc", "experience"),
        "the safety step is a constrained optimisation over all controls",
    ),
    Correction(
        "0.4.0",
        lambda world: is_imperfect(world) and _kind("objectnet", "neural_mpc", "experience")(world),
        "controllers send one copy of a packet, not three, unless `network.copies` says otherwise",
    ),
    Correction(
        "0.4.0",
        lambda world: is_imperfect(world) and _kind("none")(world),
        "`none` does not use the network, and so loses no set-point",
    ),
)


def why_it_differs(recorded: dict[str, Any], world: World) -> list[str]:
    """Notes for a replay whose digest is not the one in the summary `recorded`."""
    then, now = recorded["versions"], versions()
    notes = [
        f"The recording is of gridloop {then['gridloop']}. Since {each.release}, {each.change}."
        for each in CORRECTIONS
        if Version(then["gridloop"]) < Version(each.release) and each.applies(world)
    ]
    if other := [f"{name} {then[name]} (here {now[name]})" for name in then if now.get(name, then[name]) != then[name]]:
        notes.append(f"The recording was made with {', '.join(other)}. Install those for an exact replay.")
    if not notes and not world.scenario._document.notes:
        notes.append(
            "No version has changed, and no input is known to have. Check whether scenario.yaml was edited, and "
            "whether the controller reads a clock, a file or random numbers of its own."
        )
    return notes
