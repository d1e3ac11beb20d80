"""`summary.json`."""

import json
import platform
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

from cosim.hardware import settings as realtime
from cosim.results.folder import VERSION, flatten
from cosim.results.libraries import library_versions
from cosim.results.recorder import Recorder
from cosim.scenario.model import Scenario


@cache
def versions() -> dict[str, str]:
    libraries = {"gridloop": version("gridloop")} | library_versions()
    return {"python": platform.python_version(), **libraries, "kernels": numpy_kernels(threadpool_info())}


def numpy_kernels(pools: list[dict[str, Any]]) -> str:
    """Other packages load older copies of OpenBLAS, which may not know the processor and choose other kernels."""
    blas = [pool for pool in pools if pool["user_api"] == "blas"]
    own = [pool for pool in blas if Path(pool["filepath"]).parent.name.startswith("numpy")]
    return ", ".join(sorted({str(pool.get("architecture") or pool["internal_api"]) for pool in own or blas}))


def write_summary(
    folder: Path, scenario: Scenario, ending: dict[str, Any], recorder: Recorder, more: dict[str, Any]
) -> None:
    summary = {
        "version": VERSION,
        **ending,
        "name": scenario.name,
        "controller": scenario.controller.kind,
        "seed": scenario.seed,
        **recorder.ledger.summary(),
        "digest": recorder.digest,
        **more,
        "versions": versions(),
    }
    summary["missed"] = list(_missed(scenario, flatten(summary))) if ending["status"] == "ok" else []
    (folder / ".summary").write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", "utf-8")
    (folder / ".summary").replace(folder / "summary.json")


def _missed(scenario: Scenario, numbers: dict[str, Any]) -> Iterator[str]:
    for key, bounds in scenario.expect.items():
        if key in realtime.NUMBERS and "hardware.armed" not in numbers:
            continue
        if (value := numbers.get(key)) is None:
            yield f"{key} has no value"
        elif bounds.min is not None and value < bounds.min:
            yield f"{key} is {value:.6g}, below the expected {bounds.min:g}"
        elif bounds.max is not None and value > bounds.max:
            yield f"{key} is {value:.6g}, above the expected {bounds.max:g}"
