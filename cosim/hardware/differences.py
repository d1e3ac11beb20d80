"""Why the replay of a recording can differ from it: corrections in later releases, and other libraries."""

from collections.abc import Callable
from typing import Any, NamedTuple

from packaging.version import Version

from agents.grid.objective import pays_tariff
from agents.grid.tables import FIXED_LOADS
from cosim.results.summary import versions
from cosim.simulation.build import ResolvedScenario
from cosim.timeseries.alignment import MovedSeries


class Correction(NamedTuple):
    """A change in a release that can give the replay of an older recording another digest."""

    applies: Callable[[ResolvedScenario], object]
    """Whether it can change the steps of this scenario."""
    change: str


def _kind(resolved: ResolvedScenario, *kinds: str) -> bool:
    return resolved.scenario.controller.kind in kinds


def _grid_file(resolved: ResolvedScenario, *suffixes: str) -> bool:
    return resolved.scenario.grid.lower().endswith(suffixes)


def _is_steady_state(resolved: ResolvedScenario) -> bool:
    return resolved.model.machines is None


def _is_users_grid(resolved: ResolvedScenario) -> bool:
    """Whether it is a steady-state grid that is not SimBench's, whose treatment has not changed."""
    return _is_steady_state(resolved) and not resolved.scenario.grid.startswith("simbench:")


def _has_switching(resolved: ResolvedScenario) -> bool:
    return any(each.kind in ("outage", "switch") for each in resolved.scenario.disturbances)


def _has_moved_profiles(resolved: ResolvedScenario) -> bool:
    return any(isinstance(each.series, MovedSeries) for some in resolved.profiles.bindings.values() for each in some)


CORRECTIONS = {
    "0.4.0": (
        Correction(
            lambda w: _kind(w, "balance", "objectnet", "neural_mpc", "experience", "mpc", "oracle"),
            "the safety step is a constrained optimisation over all controls",
        ),
        Correction(
            lambda w: _kind(w, "opf", "mpc", "oracle"),
            "the optimisers hold the grid's own limits, and do not dispatch a generator that has no cost",
        ),
        Correction(
            lambda w: _kind(w, "objectnet", "neural_mpc", "experience") and w.has_imperfect_network,
            "controllers send one copy of a packet, not three, unless `network.copies` says otherwise",
        ),
        Correction(
            lambda w: (
                _kind(w, "balance", "objectnet", "experience", "opf", "mpc")
                and (w.period_steps > 1 or w.scenario.network.lossy)
            ),
            "set-points that must last for several steps, or may be lost, have caps, a droop and a schedule",
        ),
        Correction(
            lambda w: _kind(w, "objectnet", "experience"),
            "the ObjectNet agents talk along a tree, and one coordinator decides for all",
        ),
        Correction(lambda w: _kind(w, "none") and w.has_imperfect_network, "`none` does not use the network"),
        Correction(
            lambda w: _is_users_grid(w) and (len(w.grid.sgen) or len(w.grid.gen) or w.grid.trafo.controllable.any()),
            "the grid's own limits of inverters and generators bind, and its tap controllers act",
        ),
        Correction(
            lambda w: _is_users_grid(w) and len(w.grid.storage),
            "a battery has the grid's own charge, set-points and limits",
        ),
        Correction(
            lambda w: _is_steady_state(w) and not pays_tariff(w.grid),
            "the price is the grid's marginal cost where its slack has a cost",
        ),
        Correction(
            lambda w: _is_steady_state(w) and any(len(w.grid[name]) for name in (*FIXED_LOADS, "dcline")),
            "motors, wards, shunts and DC lines are recorded, and so are part of the digest",
        ),
        Correction(
            lambda w: _has_switching(w) and (len(w.grid.charger) or w.grid.trafo.controllable.any()),
            "a charger on a dead bus waits, and the taps of a transformer that is out stay",
        ),
        Correction(
            lambda w: _grid_file(w, ".m", ".mat"),
            "MATPOWER's shunts, transformer charging, DC lines and generators at PQ buses are read correctly",
        ),
        Correction(
            lambda w: w.scenario.profiles,
            "profiles with counters, typical years or marks for missing values, such as -999, are read correctly",
        ),
        Correction(_has_moved_profiles, "standard profiles follow the local time and the season of `time.zone`"),
        Correction(
            lambda w: w.scenario.diagnosis,
            "the diagnoser, which can correct the controller's readings, finds islands from fewer sensors",
        ),
        Correction(
            lambda w: _grid_file(w, ".raw"),
            "a PSS/E file's base frequency, winding ratios and line-end shunts are applied",
        ),
        Correction(
            lambda w: not _is_steady_state(w),
            "ANDES's equations of line-end shunts and of the IEEEG1, HYGOV, ESDC and EXAC models are corrected",
        ),
        Correction(lambda w: _kind(w, "dhp"), "the shipped model of `dhp` has a gain schedule"),
        Correction(
            _is_steady_state,
            "a step is solved by compiled code, which rounds differently; that alone moves a voltage by under 1e-6 pu",
        ),
    ),
}
"""By release: each change that can give a recording of an earlier release another digest."""


def why_it_differs(recorded: dict[str, Any], resolved: ResolvedScenario) -> list[str]:
    """Notes for a replay whose digest is not the one in the summary `recorded`."""
    then, now = recorded["versions"], versions()
    notes = [
        f"The recording is of gridloop {then['gridloop']}. Since {release}, {each.change}."
        for release, corrections in CORRECTIONS.items()
        for each in corrections
        if Version(then["gridloop"]) < Version(release) and each.applies(resolved)
    ]
    if other := [f"{name} {then[name]} (here {now[name]})" for name in then if now.get(name, then[name]) != then[name]]:
        notes.append(f"The recording was made with {', '.join(other)}. Install those for an exact replay.")
    if not notes and not resolved.scenario._document.notes:
        notes.append(
            "No version has changed, and no input is known to have. Check whether scenario.yaml was edited, and "
            "whether the controller reads a clock, a file or random numbers of its own."
        )
    return notes
