"""Builds and writes a run's `summary.json`, and checks the scenario's `expect:` against it."""

import json
import platform
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

from cosim.core.atomic import write_whole
from cosim.results.folder import VERSION, flatten
from cosim.results.libraries import library_versions
from cosim.results.recorder import Recorder
from cosim.scenario import realtime
from cosim.scenario.model import Bounds, Scenario
from cosim.scenario.object_files import short_name


@cache
def versions() -> dict[str, str]:
    """The versions of Python, gridloop and the libraries that affect a result, and NumPy's BLAS kernels."""
    libraries = {"gridloop": version("gridloop")} | library_versions()
    return {"python": platform.python_version(), **libraries, "kernels": numpy_kernels(threadpool_info())}


def numpy_kernels(pools: list[dict[str, Any]]) -> str:
    """The names of the BLAS kernels that NumPy uses, from threadpoolctl's list of `pools`.

    Other packages load older copies of OpenBLAS, which may not know the processor and choose other kernels.
    """
    blas = [pool for pool in pools if pool["user_api"] == "blas"]
    own = [pool for pool in blas if Path(pool["filepath"]).parent.name.startswith("numpy")]
    return ", ".join(sorted({str(pool.get("architecture") or pool["internal_api"]) for pool in own or blas}))


def about_run(scenario: Scenario, notes: list[str]) -> dict[str, Any]:
    """The summary's keys that do not depend on the steps."""
    controller = short_name(scenario.controller.kind)
    return {
        "notes": notes,
        "name": scenario.name,
        "controller": controller,
        "seed": scenario.seed,
        "versions": versions(),
    }


def summary_of(
    ending: dict[str, Any],
    about: dict[str, Any],
    recorder: Recorder,
    figures: dict[str, Any],
    expect: Mapping[str, Bounds],
) -> dict[str, Any]:
    """The content of `summary.json`. `ending` has the `status`, and the `error` of a run that failed."""
    summary = {
        "version": VERSION,
        **ending,
        **about,
        **recorder.metrics.summary(),
        "digest": recorder.digest,
        **figures,
    }
    summary["versions"] = summary.pop("versions")
    summary["missed"] = list(_missed(expect, flatten(summary))) if ending["status"] == "ok" else []
    return summary


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    write_whole(folder / "summary.json", (json.dumps(summary, indent=2, allow_nan=False) + "\n").encode())


def _missed(expect: Mapping[str, Bounds], numbers: dict[str, Any]) -> Iterator[str]:
    for key, bounds in expect.items():
        if key in realtime.NUMBERS and "hardware.armed" not in numbers:
            continue
        if (value := numbers.get(key)) is None:
            yield f"{key} has no value{_why_no_value(key, numbers)}"
        elif bounds.min is not None and value < bounds.min:
            yield f"{key} is {value:.6g}, below the expected {bounds.min:g}"
        elif bounds.max is not None and value > bounds.max:
            yield f"{key} is {value:.6g}, above the expected {bounds.max:g}"


def _why_no_value(key: str, numbers: dict[str, Any]) -> str:
    if diverged := numbers["steps_diverged"]:
        return f", as {diverged:,} of the steps diverged"
    return ", as load was cut off" if key.startswith("en50160.") and numbers.get("steps_cut_off") else ""
