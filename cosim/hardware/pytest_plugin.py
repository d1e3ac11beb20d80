"""The pytest plugin with which a lab writes acceptance tests as scenarios with `expect`."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from cosim.core.errors import InputError, RunFailed

if TYPE_CHECKING:
    from cosim.simulation.result import Result


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--hil-arm", action="store_true", help="let the hil_run fixture write to devices")


@pytest.fixture
def hil_run(request: pytest.FixtureRequest, tmp_path: Path) -> Callable[..., "Result"]:
    """`hil_run(scenario, overrides)` runs it with its hardware, and fails the test if it misses an `expect`."""
    # pytest loads this plugin in every project, so the simulator is imported only when the fixture is used.
    from cosim.hardware.realtime import run_resolved_hardware
    from cosim.simulation.loading import load_resolved

    numbers = count(1)

    def run(scenario: str | Path, overrides: Mapping[str, Any] | None = None) -> "Result":
        beside = request.path.parent / scenario
        try:
            resolved = load_resolved(beside if beside.is_file() else scenario, overrides, real_time=True)
            result = run_resolved_hardware(
                resolved, tmp_path / f"run-{next(numbers)}", arm=request.config.option.hil_arm
            )
        except InputError as error:
            problems = [str(error)]
        except RunFailed as error:
            problems = [f"The run failed {error}", f"Report: {error.result.folder / 'report.html'}"]
        else:
            if not result.missed:
                return result
            problems = [*result.missed, f"Report: {result.folder / 'report.html'}"]
        pytest.fail("\n".join(problems), pytrace=False)

    return run
