"""Diagnosis of a run that has ended."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from cosim.core.errors import InputError
from cosim.diagnosis.diagnosis_log import DiagnosisLog
from cosim.diagnosis.replay import recorded_steps, scenario_of_run
from cosim.report.diagnosis import write_diagnosis_report
from cosim.results import setpoints
from cosim.results.diagnosis_table import TABLE
from cosim.results.folder import claim_folder
from cosim.results.recorder import events_table
from cosim.scenario.diagnosis import DiagnosisSettings
from cosim.scenario.loading import Override, dump_scenario, open_document
from cosim.simulation.hooks import Progress
from cosim.simulation.result import Result


def diagnose(
    folder: str | Path,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    report: bool = True,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Diagnose the finished run in `folder`, into the new folder `out` (by default `diagnosed` inside the run's).

    Returns the diagnosis score, with `notes` and `folder`.
    `overrides` are keys of `diagnosis`, such as `diagnosis.calibration`. Raises InputError.
    """
    result = Result(folder)
    if result.tables == ["events"]:
        raise InputError(f"{folder}: its study kept no tables; run its scenario.yaml with --set diagnosis=true")
    if other := [key for key in overrides or {} if not key.startswith("diagnosis.")]:
        raise InputError(f"--set {other[0]}: the run is over, so only keys of `diagnosis` can be set")
    data = open_document(result.folder / "scenario.yaml")[0].data
    stored_settings = data.get("diagnosis") if isinstance(data, dict) else None
    resolved = scenario_of_run(
        result, {"diagnosis": Override(stored_settings or {}, str(folder), result.folder), **(overrides or {})}
    )
    diagnosis_log, events, steps = (
        DiagnosisLog(resolved, resolved.scenario.diagnosis or DiagnosisSettings()),
        [],
        result.summary["steps"],
    )
    if (target := Path(out or result.folder / "diagnosed")).is_dir() and any(target.iterdir()):
        claim_folder(target, "")  # Raises InputError now, before the slow part.
    with threadpool_limits(1):
        for step in recorded_steps(result, resolved):
            events += diagnosis_log.read(step.conditions, step.previous, step.seen)[1]
            diagnosis_log.settle(step.conditions.step, step.commands, step.outcome)
            if progress is not None:
                progress(step.conditions.step + 1, steps)

    claim_folder(target, "")
    (target / "scenario.yaml").write_text(dump_scenario(resolved.scenario), "utf-8")
    for name, table in ((TABLE, diagnosis_log.table()), ("events", events_table(events))):
        (target / name).mkdir()
        pq.write_table(table, target / name / "part-0000000.parquet")
    notes = [*resolved.scenario._document.notes, *diagnosis_log.notes()]
    if result.summary["status"] == "unfinished":
        notes.append(f"The run did not end; its {steps:,} finished steps were diagnosed.")
    if setpoints.TABLE not in result.tables and result.summary["controller"] != "local":
        notes.append("The run has no record of its set-points, so a device that obeyed one may be blamed for it.")
    diagnosis_log.write(target, resolved.scenario.name, notes)
    if report:
        write_diagnosis_report(target)
    return diagnosis_log.summary() | {"notes": notes, "folder": target}
