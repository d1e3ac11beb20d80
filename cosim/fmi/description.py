"""What an FMU says of itself in its `modelDescription.xml`. Reading it runs none of the FMU's code."""

import math
import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import fmpy

from cosim.fmi.archive import DESCRIPTION, FmuError, file_names
from cosim.fmi.variables import Variables


class Timing(NamedTuple):
    period_ms: int
    """The time between two exchanges of values: the run's step, or a multiple of it."""
    steps: int
    """The FMU's communication steps in that time."""


@dataclass(frozen=True)
class Description:
    version: int
    """2 or 3."""
    parsed: Any
    """FMPy's `ModelDescription`."""
    variables: Variables
    start_s: float
    tolerance: float | None
    preferred_step_s: float | None
    internal_step_s: float | None
    """The step of a fixed-step solver. Only FMI 3 declares it."""

    def timing(self, step_s: float | None, run_step_ms: int) -> Timing:
        """How the FMU is stepped. `step_s` is the user's choice, if there is one. Raises FmuError."""
        run_step_s, internal_s = run_step_ms / 1000, self.internal_step_s
        if step_s is None and internal_s:
            step_s = max(run_step_s, internal_s)
        elif step_s is None:
            varies = self.parsed.coSimulation.canHandleVariableCommunicationStepSize
            step_s = run_step_s if varies else self.preferred_step_s or run_step_s
        if internal_s and not _whole_ratio(step_s, internal_s):
            raise FmuError(
                f"{step_s:g} s is no multiple of the FMU's fixed step of {internal_s:g} s; change `step` or `time.step`"
            )
        if steps := _whole_ratio(run_step_s, step_s):
            return Timing(run_step_ms, steps)
        if run_steps := _whole_ratio(step_s, run_step_s):
            return Timing(run_steps * run_step_ms, 1)
        raise FmuError(
            f"the FMU's step of {step_s:g} s must divide the run's step of {run_step_s:g} s, or be a multiple of it; "
            "change `step` or `time.step`"
        )


def describe(path: str) -> Description:
    """Reads the description of an FMU that this machine can co-simulate. Raises FmuError for any other file."""
    status = os.stat(path) if os.path.isfile(path) else None
    return _describe(path, status and (status.st_mtime_ns, status.st_size))


@lru_cache(8)
def _describe(path: str, revision: object) -> Description:
    names = file_names(path)
    try:
        # Many exporters break the schema in ways that do not matter to a simulation.
        parsed = fmpy.read_model_description(path, validate=False)
        if parsed.fmiVersion == "1.0" or parsed.coSimulation is None:
            raise FmuError("is not for co-simulation with FMI 2 or 3; export it so, and not for model exchange")
        experiment = parsed.defaultExperiment
        description = Description(
            int(parsed.fmiVersion[0]),
            parsed,
            Variables(parsed),
            _number(experiment, "startTime") or 0.0,
            _number(experiment, "tolerance"),
            _number(experiment, "stepSize"),
            _number(parsed.coSimulation, "fixedInternalStepSize"),
        )
    except FmuError:
        raise
    except Exception as error:  # FMPy has no class of its own for these.
        raise FmuError(f"its {DESCRIPTION} is not valid ({error!s:.200}); export the FMU again") from error
    _check_binary(description, names)
    return description


def _check_binary(description: Description, names: set[str]) -> None:
    platform = fmpy.platform if description.version == 2 else fmpy.platform_tuple
    binary = f"binaries/{platform}/{description.parsed.coSimulation.modelIdentifier}{fmpy.sharedLibraryExtension}"
    if binary not in names:
        others = sorted({name.split("/")[1] for name in names if name.startswith("binaries/")} - {"", platform})
        has = f", only binaries for {', '.join(others):.100}" if others else ""
        compiles = ", or run `fmpy compile` on it" if any(name.startswith("sources/") for name in names) else ""
        raise FmuError(f"has no {binary:.150}{has}; export it for this machine's platform{compiles}")


def _number(element: Any, key: str) -> float | None:
    """An attribute's value. None if it is absent or 0, which exporters write for a step that they do not know."""
    if not math.isfinite(value := float(getattr(element, key, None) or 0)):
        raise ValueError(f"{key} is {value}")
    return value or None


def _whole_ratio(long_s: float, short_s: float) -> int:
    """How often `short_s` fits into `long_s`, or 0 if that is not a whole number from 1 on."""
    ratio = long_s / short_s
    return round(ratio) if 0.5 < ratio < 1e15 and math.isclose(ratio, round(ratio), rel_tol=1e-9) else 0
