"""Completes the tables and the summary of a run that did not end, from its journal."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.grid.arrays import Signals
from agents.grid.tables import CustomTable
from cosim.core.errors import InputError
from cosim.results import journal
from cosim.results.checkpoint import load_sums
from cosim.results.folder import Recovered, part_number, part_path, part_paths, read_part
from cosim.results.recorder import Recorder
from cosim.results.retention import deletion_notes
from cosim.results.summary import summary_of, write_summary
from cosim.results.tables import recorder_for
from cosim.results.writer import write_parts
from cosim.scenario.loading import read_draft
from cosim.simulation.build import resolve_scenario

_WITHOUT_USER_CODE: dict[str, Any] = {
    "controller": {},
    "disturbances": [],
    "simulators": [],
    "hardware": [],
    "network": {},
    "diagnosis": None,
    "identification": None,
    "live": None,
}
"""The metrics need none of these, and opening a folder must not import the classes that its scenario names."""


def recover(folder: Path) -> Recovered | None:
    """The summary and the last rows of an unfinished run, from its journal. None if the run has ended.

    The folder is completed too, unless its run is under way or it cannot be written.
    """
    if (folder / "summary.json").exists():
        return None
    with ExitStack() as stack:
        locked = under_way = False
        try:
            locked = bool(stack.enter_context(journal.lock_of(folder)))
        except OSError as error:
            under_way = isinstance(error, TimeoutError)
        recovered = JournalReader(folder).read(under_way)
        if not locked:
            return recovered
        try:
            _save(folder, recovered)
        except OSError:
            return recovered
    journal.remove(folder)
    return recovered


class JournalReader:
    """Reads an unfinished run, also again and again while it goes on. Each complete batch is booked only once."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._batch = folder, 0
        self._recorder: Recorder | None = None
        """It has booked all steps before `_batch`."""

    def read(self, under_way: bool) -> Recovered:
        """The summary and the last rows, as they are now. Raises InputError."""
        folder = self._folder
        try:
            header, batch, records = journal.read(folder)
        except (OSError, ValueError) as error:
            raise InputError(f"{folder / journal.FOLDER}: is damaged ({error}); run the scenario again") from error
        count = records[-1].steps
        state = (
            "is still under way" if under_way else "did not end: its process was killed, or could not write its folder"
        )
        note = f"The run {state}. These are its {count:,} finished steps."
        about = header.about | {"notes": [note, *header.about["notes"], *deletion_notes(folder)]}
        try:
            with self._recorder_at(header, batch).provisionally() as recorder:
                tables, steps = recorder.tables(records, last=True), recorder.metrics.steps
                summary = summary_of({"status": "unfinished"}, about, recorder, records[-1].figures, {})
        except ValueError as error:
            raise InputError(f"{folder}: its steps do not fit its grid, which has changed since the run") from error
        if steps != count:
            raise InputError(f"{folder}: has {steps:,} of its {count:,} steps; run the scenario again")
        return Recovered(summary, batch, tables)

    def _recorder_at(self, header: journal.Header, batch: int) -> Recorder:
        recorder = self._recorder = self._recorder or _recorder(self._folder, header)
        if batch > self._batch and (sums := journal.read_sums(self._folder, batch)) is not None:
            load_sums(recorder, sums)
            self._batch = batch
        while self._batch < batch:
            recorder.book(_stored_steps(self._folder, self._batch, recorder))
            self._batch += 1
        return recorder


def _recorder(folder: Path, header: journal.Header) -> Recorder:
    """A recorder like the run's. Of a user's device kind it needs only the loads, and the number of devices."""
    draft = read_draft(folder / "scenario.yaml", _WITHOUT_USER_CODE)
    if draft.scenario is None or draft.problems:
        raise draft.error()
    add = [entry.as_loads() if entry.is_custom else entry for entry in draft.scenario.add]
    try:
        resolved = resolve_scenario(draft.scenario.model_copy(update={"add": add}), real_time=True)
    except InputError as error:
        raise draft.error(error.problems) from None
    custom = {name: CustomTable(np.arange(count), *np.zeros((4, count))) for name, count in header.custom.items()}
    return recorder_for(
        replace(resolved.grid_context, grid=replace(resolved.grid, custom=custom)), resolved.metrics(), header
    )


def _stored_steps(folder: Path, number: int, recorder: Recorder) -> Signals:
    """The (steps, elements) values of one complete batch, as the recorder was given them."""
    sizes = recorder.layout.sizes
    keys = [key.split(".") for key, size in sizes.items() if size]
    parts = {table: read_part(part_path(folder, table, number)) for table in {table for table, _ in keys}}
    buffer = np.concatenate([parts[table][column].to_numpy() for table, column in keys], dtype=float)
    if len(buffer) != parts["price"].num_rows * recorder.layout.total:
        raise ValueError("the tables have other elements than the grid")
    return recorder.layout.columns(buffer)


def _save(folder: Path, recovered: Recovered) -> None:
    journal.free_reserve(folder)
    incomplete = [path for path in part_paths(folder, "*") if part_number(path) >= recovered.batch]
    for path in (*incomplete, *folder.glob("*/.writing-*")):
        path.unlink()
    write_parts(folder, recovered.batch, recovered.tables)
    write_summary(folder, recovered.summary)
