"""One run of a study, from its job to the files that go back."""

import json
import math
import os
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from agents.interface.registry import format_exception, load_function
from cosim.batch.job import Job, JobResult
from cosim.core.errors import InputError, RunFailed, full_disk_advice
from cosim.hooks.standard import standard_hooks
from cosim.results.libraries import OPTIONAL
from cosim.running.runner import execute
from cosim.scenario.model import Scenario
from cosim.scenario.paths import unpacked, with_paths
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.result import Result
from cosim.simulation.run import Simulation

_KEPT_WITHOUT_TABLES = ("summary.json", "traceback.txt", "events")


@lru_cache(4)
def _prepared(scenario: str, root: Path) -> ResolvedScenario:
    """A case's resolved scenario, with this worker's copies of its files."""
    data = json.loads(scenario)
    here = with_paths(
        data, lambda path: str(moved) if (moved := unpacked(root, path)).exists() and path != "/" else path
    )
    return resolve_scenario(Scenario.model_validate(here))


def try_run(job: Job, root: Path, out: Path) -> JobResult:
    """Runs a job into `out`, with its files under `root`. Any failure becomes the result's `error`."""
    try:
        done = perform(job, root, out)
    except Exception as error:
        words = str(error) if isinstance(error, InputError | OSError) else format_exception(error)
        done = JobResult(error=words.replace(str(root), ""), stop=bool(full_disk_advice(error)))
    # An optional library must be the user's version only if a run has imported it.
    return job.check_versions(sys.modules.keys() & set(OPTIONAL)) or done


def perform(job: Job, root: Path, out: Path) -> JobResult:
    """Runs a job in this process, and returns the files of the run's folder that the study keeps."""
    began = time.perf_counter()
    os.chdir(unpacked(root, job.folder))
    if any(path.endswith(".py") for path in job.paths):
        _forget_modules(root)
    resolved = _prepared(job.scenario, root)
    resolved = replace(resolved, scenario=resolved.scenario.model_copy(update={"seed": job.seed}))
    if job.task:
        return JobResult(load_function(job.task)(resolved, out, job.task_input))
    try:
        simulation = Simulation(
            resolved, out, standard_hooks(resolved), tables=job.tables or bool(job.metrics), standalone=False
        )
        result = execute(simulation, began, report=False)
    except RunFailed as failure:
        if full_disk_advice(failure.__cause__):
            raise failure.__cause__ or failure from None
        result = failure.result
    summary = result.summary | {"controller": json.loads(job.scenario)["controller"]["kind"]}
    if job.metrics and summary["status"] == "ok":
        summary |= _metrics(with_paths(job.metrics, lambda path: str(unpacked(root, path))), result)
    paths = (path for path in out.rglob("*") if path.is_file())
    files = {path.relative_to(out).as_posix(): path for path in paths}
    kept = {
        name: path.read_bytes() for name, path in files.items() if job.tables or name.startswith(_KEPT_WITHOUT_TABLES)
    }
    written = json.dumps(summary, indent=2, allow_nan=False).replace(json.dumps(str(root))[1:-1], "") + "\n"
    return JobResult(kept | {"summary.json": written.encode()})


def _forget_modules(root: Path) -> None:
    """The user's files are read anew, so that nothing which they keep passes from one run to the next."""
    _prepared.cache_clear()
    ours = str(root.parent)
    sys.path[:] = [folder for folder in sys.path if not folder.startswith(ours)]
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(ours):
            del sys.modules[name]


def _metrics(references: list[str], result: Result) -> dict[str, Any]:
    def number(value: Any) -> float | None:
        return float(value) if value is not None and math.isfinite(value) else None

    metrics: dict[str, Any] = {}
    for reference in references:
        name = reference.rpartition(":")[2]
        try:
            value = load_function(reference)(result)
            metrics[name] = (
                {str(k): number(v) for k, v in value.items()} if isinstance(value, Mapping) else number(value)
            )
        except Exception as error:
            return {"status": "failed", "error": f"the metric {name} failed: {format_exception(error)}"}
    return {"metrics": metrics}
