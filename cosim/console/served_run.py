"""Serves a run's page and the values that it requests, at full resolution and up to the run's latest step."""

import copy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cosim.console.growing_folder import GrowingFolder
from cosim.core.errors import InputError
from cosim.report.findings import WorstSteps, findings
from cosim.report.page import run_page, runs_of
from cosim.report.pages import TEMPLATES
from cosim.report.run_data import RunData
from cosim.results.retention import read_kept

STATIC = Path(__file__).with_name("static")
MIN_PAUSE_S, PAUSE_FACTOR = 0.1, 3.0
"""However many pages ask, work is repeated only after a pause of `PAUSE_FACTOR` times the CPU time that it took."""
DESCRIBED_STEPS = 4096
"""Up to this step, the run's quantities are listed anew each time that its length has doubled. The names of
logged signals come from this many of the latest steps."""


class Throttle:
    """Limits how often expensive work is repeated. `do` skips the work if it is called too soon."""

    def __init__(self) -> None:
        self._due_s = 0.0

    def do(self, work: Callable[[], None]) -> None:
        if time.monotonic() >= self._due_s:
            began_s = time.thread_time()
            work()
            self._due_s = time.monotonic() + max(MIN_PAUSE_S, PAUSE_FACTOR * (time.thread_time() - began_s))


class ServedRun:
    """One run, as the server reads it.

    Raises InputError. Only one thread may use it, but other threads may use a `snapshot` or a `findings_task`.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = GrowingFolder(folder)
        self._refreshing, self._finding = Throttle(), Throttle()
        self._findings: dict[str, Any] = {}
        self._worst_steps: WorstSteps = {}
        self._describe()

    def page(self) -> str:
        """The HTML of the run's page, which has no values in it."""
        self._refresh()
        self._describe(only_latest=self._folder.is_under_way)
        modules, styles = (sorted(STATIC.glob(pattern)) for pattern in ("*.js", "*.css"))
        return run_page(self._runs, "gridloop/served.js", modules, styles, live=self._folder.is_under_way)

    def snapshot(self, number: int) -> RunData:
        """A copy of a run's data that later steps do not change.

        `number` is 0 for the run itself, and higher for the runs of `--against`.
        """
        if number >= len(self._runs):
            raise InputError(f"this page has no run {number}")
        run = copy.copy(self._runs[number])
        run.result, run.recorded = copy.copy(run.result), copy.copy(run.recorded)
        run.recorded.stored = run.result
        return run

    def progress(self) -> dict[str, Any]:
        """What the run has recorded by now, and how it has ended if it has."""
        self._refreshing.do(self._refresh)
        summary, run = self._folder.summary, self._runs[0]
        ending = None if self._folder.is_under_way else {key: summary.get(key) for key in ("status", "error", "missed")}
        return {
            **self._description,
            "first": run.recorded.first,
            "steps": run.steps,
            "armed": summary.get("hardware", {}).get("armed"),
            "ending": ending,
        }

    def findings_task(self) -> Callable[[], dict[str, Any]]:
        """A function that gives the `findings` of the present steps, and the HTML of the summary's `cards`."""
        folder = copy.copy(self._folder)

        def find() -> None:
            cards = TEMPLATES.get_template("figures.html").module.cards(folder.summary)  # type: ignore[attr-defined]
            found = findings(RunData(folder), self._worst_steps)
            self._findings = {"steps": folder.summary["steps"], "findings": found, "cards": str(cards)}

        def task() -> dict[str, Any]:
            if not folder.is_under_way:
                find()
            elif self._findings.get("steps") != folder.summary["steps"]:
                self._finding.do(find)
            return self._findings

        return task

    def _refresh(self) -> None:
        if not (folder := self._folder).is_under_way:
            return
        folder.refresh()
        has_doubled = 2 * self._described_steps < folder.summary["steps"] and self._described_steps < DESCRIBED_STEPS
        if has_doubled or not folder.is_under_way or folder.tables != self._described_tables:
            self._describe()
        elif kept := read_kept(folder.folder):
            self._runs[0].recorded.first = kept.first_step

    def _describe(self, only_latest: bool = True) -> None:
        """Lists the run's quantities and views anew.

        They can change, as a controller may begin to log a signal at any step, and a table's elements are known only
        from its first step on.
        """
        self._runs = runs_of(self._folder)
        run = self._runs[0]
        if only_latest:
            end_ms = run.clock.start_ms + run.steps * run.clock.step_ms
            run.recorded.signal_span_ms = end_ms - DESCRIBED_STEPS * run.clock.step_ms, end_ms
        about = run.about_run()
        self._described_steps, self._described_tables = run.steps, self._folder.tables
        self._description = {"keys": about["keys"], "views": about["views"]}
