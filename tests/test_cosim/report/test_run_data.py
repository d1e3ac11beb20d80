"""The values behind the page: downsampling, the answers at full resolution, and the figures for papers."""

import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import wide

import cosim
from cosim.cli import main
from cosim.core.events import RunEvent
from cosim.operation import actions
from cosim.report import embedding
from cosim.report.downsample import Envelope, bucket_edges
from cosim.report.findings import findings
from cosim.report.run_data import RunData
from cosim.results.recorder import events_table
from cosim.results.writer import write_parts


@pytest.fixture(scope="module")
def result(simulate):
    """It has several parts, and more steps than a plot has buckets."""
    step = {"kind": "step", "target": "load", "index": list(range(6)), "scale": 2, "at": "1h", "duration": "2h"}
    return simulate(time={"start": "2016-08-05", "duration": "22d"}, controller="local", disturbances=[step])


@given(st.integers(1, 300), st.integers(1, 40), st.lists(st.integers(-5, 305)), st.lists(st.integers(0, 300)))
def test_each_bucket_has_the_extremes_of_its_steps_however_they_arrive(steps, most, single, cuts):
    random = np.random.default_rng(steps)
    values = np.where(random.random((steps, 3)) < 0.3, np.nan, random.normal(size=(steps, 3)))
    edges = bucket_edges(0, steps, 900_000, most, single)
    envelope = Envelope(edges, 3, with_mean=True)
    for first, end in pairwise(sorted({0, steps, *np.clip(cuts, 0, steps).astype(int).tolist()})):
        envelope.add(first, values[first:end])
    buckets = [np.ma.masked_invalid(each) for each in np.split(values, edges[1:-1])]
    for found, of in ((envelope.low, np.ma.min), (envelope.high, np.ma.max), (envelope.mean, np.ma.mean)):
        np.testing.assert_allclose(found, [of(each, axis=0).filled(np.nan) for each in buckets])
    assert all({step, step + 1} <= set(edges) for step in single if 0 <= step < steps)
    assert len(edges) - 1 <= most + 2 * len(single)


def test_a_series_is_exact_when_zoomed_in_and_keeps_its_extremes_when_not(result):
    run, values = RunData(result), wide(result, "line.loading_percent")
    assert len(list(result.parts("line"))) > 2
    near, absent = run.series([("line.loading_percent", 3), ("line.nothing", 0)], 900, 1100)
    assert (near["low"], near["edges"], absent) == (values[900:1100, 3].tolist(), list(range(900, 1101)), None)
    whole, highest = run.series([("line.loading_percent", 3), ("curve:Highest loading/lines", 0)], 0, 10**9)
    assert len(whole["high"]) <= 1000 < len(values)
    assert (min(whole["low"]), max(whole["high"]), max(highest["high"])) == (
        values[:, 3].min(),
        values[:, 3].max(),
        values.max(),
    )
    assert run.frame(["line.loading_percent"], 2000)["values"]["line.loading_percent"]["high"] == values[2000].tolist()
    with pytest.raises(cosim.InputError, match="whole number"):
        run.frame([], "7")


def test_each_violation_has_the_step_of_its_worst_value_and_a_disturbance_is_listed_once(result):
    found, loading = findings(RunData(result)), wide(result, "trafo.loading_percent")[:, 0]
    *violations, disturbance = found["items"]
    assert len(violations) == found["totals"]["violation"] == len(result.table("violations")) > 5
    assert [loading[each["step"]] for each in violations] == sorted(result.table("violations").worst, reverse=True)
    assert [each["episodes"] for each in violations[:2]] == [len(violations), 0]
    assert [disturbance[key] for key in ("kind", "first", "end", "count", "index")] == ["step", 4, 12, 6, None]


def test_an_operators_action_lasts_until_it_is_undone(simulate):
    run = RunData(simulate(time={"duration": "2h"}))
    done = [
        actions.Trip("line", 3),
        actions.Override("sgen.2.q_mvar", 0.01),
        actions.Override("sgen.2.p_mw", 0.0),
        actions.Restore("line", 3),
        actions.Release("sgen.2.q_mvar"),
    ]
    events = [
        actions.event_of(each, time_ms) for each, time_ms in zip(done, run.clock.edges_ms(1, 4).tolist(), strict=True)
    ]
    write_parts(run.result.folder, 0, {"events": events_table(events)})
    found = findings(run)
    assert [(each["first"], each["end"]) for each in found["items"]] == [(1, 4), (2, 5), (3, 8), (4, 5), (5, 6)]
    assert found["lanes"] == {"operator": [[1, 8]]}


def test_a_devices_alarm_lasts_until_its_cause_is_over(simulate):
    run = RunData(simulate(time={"duration": "2h"}))
    noted = [
        ("stale", "load.0.p_mw is stale; the model stands in"),
        ("stale", "load.1.p_mw is stale; the model stands in"),
        ("tripped", "the emergency stop"),
        ("fresh", "load.0.p_mw is fresh"),
        ("disconnected", "no answer"),
        ("reset", "it follows the run again"),
        ("connected", "it answers again"),
    ]
    times_ms = run.clock.edges_ms(0, 6).tolist()
    events = [
        RunEvent(at, "hardware", kind, "plc", None, text) for at, (kind, text) in zip(times_ms, noted, strict=True)
    ]
    write_parts(run.result.folder, 0, {"events": events_table(events)})
    assert [(each["kind"], each["first"], each["end"]) for each in findings(run)["items"]] == [
        ("stale", 0, 3),
        ("stale", 1, 8),
        ("tripped", 2, 5),
        ("disconnected", 4, 6),
    ]


def test_the_values_of_a_page_stay_within_their_bound(result, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_VALUES", 40_000)
    run = RunData(result)
    found = findings(run)
    [packed] = embedding.embedded_runs([run], [found], most_bytes=10**9)
    of_elements = {key: pack for key, pack in packed["packs"].items() if not key.startswith("curve:")}
    assert 20_000 < len(json.dumps(of_elements)) < 2.7 * 40_000
    worst = found["items"][0]["step"]
    assert set(range(worst - 3, worst + 4)) <= set(packed["edges"])


def test_a_runs_figures_are_written_for_a_paper(simulate):
    folder = simulate(time={"duration": "1h"}).folder
    assert main(["report", str(folder), "--figures"]) == 0
    assert sorted(path.name for path in (folder / "figures").iterdir()) == [
        "grid.pdf",
        "grid.png",
        "overview.pdf",
        "overview.png",
    ]
    assert (folder / "figures/overview.pdf").read_bytes().startswith(b"%PDF")
