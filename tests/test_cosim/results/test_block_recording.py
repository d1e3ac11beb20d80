"""Steps that are recorded in blocks, against the same steps recorded one by one."""

import hashlib
import itertools
from collections import deque

import numpy as np
import pandas as pd
import pytest
from support import scenario

from agents.grid.signals import BRANCH_FLOWS
from cosim.communication.counts import COLUMNS
from cosim.core.step import CommandBlock, Commands, StepBlock
from cosim.results import batches, journal, setpoints, writer
from cosim.results.tables import recorder_for
from cosim.simulation.build import resolve_scenario
from cosim.simulation.environment import Environment
from cosim.simulation.stepper import Stepper

TROUBLE = {
    "grid": "simbench:1-LV-rural1--2-sw",
    "time": {"start": "2016-06-08", "duration": "6h", "step": "4min"},
    "objective": {"vm_pu": [0.99, 1.02]},
    "disturbances": [
        {"kind": "outage", "target": "line", "index": 3, "at": "1h", "duration": "1h"},
        {"kind": "step", "target": "load", "scale": 500, "at": "4h", "duration": "20min"},
    ],
}


@pytest.fixture(scope="module")
def resolved():
    return resolve_scenario(scenario(**TROUBLE))


@pytest.fixture(scope="module")
def outcomes(resolved):
    return list(Stepper(resolved).steps(lambda conditions, readings: Commands()))


def written(resolved, outcomes, folder, lengths):
    """A writer that has got all steps, in blocks of these lengths in turn. The length 0 stands for a single step."""
    folder.mkdir()
    header, queue = journal.Header(resolved.recorded_columns(), [setpoints.TABLE], {}), deque()
    recorder, log = recorder_for(resolved.grid_context, resolved.metrics(), header), journal.Journal(folder)
    into = writer.Writer(recorder, folder, {setpoints.TABLE: queue}, log, None)
    log.open()
    log.describe(header)
    into.begin({})
    given = np.random.default_rng(0).choice([np.nan, 0.001, 0.002], (len(outcomes), len(resolved.grid.sgen)))
    traffic = np.arange(len(outcomes) * len(COLUMNS)).reshape(len(outcomes), -1).tolist()
    for length in itertools.cycle(lengths):
        if (first := into.steps) == len(outcomes):
            break
        if not length:
            queue.append(setpoints.row_of(first, Commands({"sgen.p_mw": given[first]})))
            into.record(outcomes[first], traffic[first], {})
            continue
        steps = outcomes[part := slice(first, first + length)]
        values = {key: np.array([each.values[key] for each in steps]) for key in recorder.layout.sizes}
        events = {first + k: each.events for k, each in enumerate(steps) if each.events}
        queue.extend(setpoints.rows_of(first, CommandBlock({"sgen.p_mw": given[part]}, {})))
        into.record_block(StepBlock(first, len(steps), values, events), traffic[part], {})
    return into, recorder


@pytest.mark.parametrize("lengths", [[90], [7], [0, 0, 13, 1, 0, 40]])
def test_tables_summary_and_digest_do_not_depend_on_the_blocks(resolved, outcomes, tmp_path, monkeypatch, lengths):
    single, expected = written(resolved, outcomes, tmp_path / "single", [0])
    single.close()
    monkeypatch.setattr(writer, "FLUSH_STEPS", 20)
    monkeypatch.setattr(batches, "CACHED_VALUES", 100)
    blocks, recorder = written(resolved, outcomes, tmp_path / "blocks", lengths)
    blocks.close()
    summary = recorder.metrics.summary()
    assert (recorder.digest, summary) == (expected.digest, expected.metrics.summary())
    assert summary["steps_diverged"] and summary["steps_cut_off"]
    names = {path.parent.name for path in (tmp_path / "single").glob("*/*.parquet")}
    assert names >= {"bus", "bill", "violations", "events", "network", "setpoint"}
    for name in names:
        tables = (pd.read_parquet(tmp_path / way / name) for way in ("blocks", "single"))
        pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_the_digest_is_the_hash_of_one_step_after_another(resolved, outcomes, tmp_path):
    into, recorder = written(resolved, outcomes, tmp_path / "run", [32])
    into.close()
    keys = [key for key in recorder.layout.sizes if key not in (*BRANCH_FLOWS, "storage.q_mvar")]
    values = np.concatenate([each.values[key] for each in outcomes for key in keys]) + 0.0
    assert recorder.digest == hashlib.sha256(np.where(np.isnan(values), np.nan, values).tobytes()).hexdigest()


def test_each_finished_block_is_in_the_tables_or_in_the_journal(resolved, outcomes, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_STEPS", 50)
    monkeypatch.setattr(writer, "FLUSH_S", 1e6)
    _, recorder = written(resolved, outcomes, tmp_path / "run", [25, 0])
    _, batch, records = journal.read(tmp_path / "run")
    stored = pd.read_parquet(tmp_path / "run/bus").vm_pu.to_numpy()
    journalled = recorder.layout.unpack(records)["bus.vm_pu"]
    assert (batch, len(journalled), records[-1].steps) == (1, 39, 90)
    np.testing.assert_array_equal(np.append(stored, journalled), np.ravel([x.values["bus.vm_pu"] for x in outcomes]))


def test_blocks_of_conditions_are_the_conditions_of_their_steps(resolved, monkeypatch):
    monkeypatch.setattr("cosim.simulation.environment.MAX_BLOCK_STEPS", 16)
    by_step, by_block, step, events = Environment(resolved), Environment(resolved), 0, 0
    while step < resolved.clock.steps:
        block = by_block.block(step, 11)
        assert block.count == min(11, 16 - step % 16)
        for got in (*map(block.conditions, range(step, step + block.count)), by_block.conditions(step + block.count)):
            expected = by_step.conditions(got.step)
            np.testing.assert_equal(got.values, expected.values)
            assert got.events == expected.events
            events += len(got.events)
        step += block.count + 1
    assert events == 2
