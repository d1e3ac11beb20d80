"""Controllers are compared on equal terms, and a run says what had no effect."""

import json

import numpy as np
import pytest
from support import LV, NOON, commanding, resolved, wide

from agents.interface.registry import BUILT_IN, controller_class
from cosim.cli import main
from cosim.simulation.environment import Environment
from cosim.simulation.notes import notes

HOURLY = {"start": "2016-08-13 00:00", "duration": "2d", "step": "1h"}
SETTINGS = {
    "load_noise": {},
    "clouds": {},
    "wind": {"index": 0},
    "outage": {"target": "trafo"},
    "switch": {"index": 0},
    "degrade": {"target": "line", "impedance": 2},
    "step": {"target": "load", "scale": 2},
    "ev_charging": {"index": 0},
    "price_spike": {"scale": 2},
    "tariff": {"import_eur_per_kwh": 1.0},
    "voltage_sag": {},
    "sensor": {"target": "bus", "fault": "bias", "value": 0.1},
    "actuator": {"target": "storage", "fault": "stuck"},
    "partition": {},
    "crash": {},
}


def said(result, words):
    return [note for note in result.summary["notes"] if words in note]


def test_every_built_in_controller_sends_one_copy():
    assert {controller_class(kind).copies for kind in BUILT_IN if kind != "neural_mpc"} == {1}


def test_a_controller_that_asks_for_more_copies_is_pointed_out(write):
    source = "from agents.baselines.balance import Balance\nclass Thrice(Balance):\n  copies = 3\n"
    keys = {"controller": f"{write(source, 'thrice.py')}:Thrice", "time": NOON}
    assert any("sends 3 copies" in note for note in notes(resolved(network={"loss": 0.1}, **keys)))
    assert not list(notes(resolved(network={"loss": 0.1, "copies": 3}, **keys)))


@pytest.mark.parametrize(
    "keys",
    [
        {"network": {"loss": 1}},
        {"network": {"delay": "1h", "bandwidth": "1bit/s"}},
        {"disturbances": [{"kind": "partition", "devices": True}]},
        {"disturbances": [{"kind": "crash"}]},
    ],
    ids=["loss", "delay", "partition", "crash"],
)
def test_none_is_the_same_on_any_network(simulate, keys):
    result = simulate(time=NOON, **keys)
    assert not wide(result, "storage.p_mw").any()
    assert result.summary["digest"] == simulate(time=NOON).summary["digest"]
    assert result.summary["network"]["fallback_share"] == 0
    assert said(result, "needs no communication")


@pytest.mark.parametrize(
    ("setpoints", "words"),
    [
        ("{}", "Fixed gave no set-point in the whole run"),
        ("{'storage.p_mw': float('nan')}", "Fixed gave only NaN for storage.p_mw in the whole run, so the results"),
        ("{'storage.p_mw': 0, 'sgen.q_mvar': float('nan')}", "only NaN for sgen.q_mvar in the whole run, so the local"),
        ("{'storage.p_mw': 0 if n == 3 else float('nan'), 'gen.p_mw': 1}", None),
    ],
)
def test_a_controller_that_never_gives_a_number_is_pointed_out(simulate, write, setpoints, words):
    found = simulate(time=NOON, controller=commanding(write, setpoints)).summary["notes"]
    assert [words in note for note in found] == ([True] if words else [])


@pytest.mark.parametrize(("grid", "kind"), [(LV, "local"), ("pandapower:case33bw", "none")])
def test_a_controller_that_is_meant_to_give_no_set_point_has_no_note(simulate, grid, kind):
    assert not said(simulate(grid, time=NOON, controller=kind), "set-point")


def test_the_notes_of_a_baseline_reach_the_terminal_and_its_report(write, tmp_path, capsys):
    path = write(json.dumps({"grid": LV, "time": NOON, "controller": "local", "network": {"loss": 0.5}}))
    assert main(["run", str(path), "--against", "none", "--out", str(tmp_path / "run")]) == 0
    assert "Note (none): none needs no communication" in capsys.readouterr().out
    assert "none needs no communication" in (tmp_path / "run/against/none/report.html").read_text()


@pytest.mark.parametrize("kind", SETTINGS)
def test_an_episode_is_logged_exactly_if_it_changes_a_step(kind):
    """Five minutes at noon, within a step of one hour: either across the step's start or after it."""
    plain = Environment(resolved(time=HOURLY)).next_block()[0]
    for at in ("718min", "730min"):
        episode = {"kind": kind, "at": {"choice": [at]}, "duration": "5min", **SETTINGS[kind]}
        made = resolved(time=HOURLY, disturbances=[episode], controller="balance")
        values, events = Environment(made).next_block()
        changed = any(
            not np.array_equal(rows, plain.get(key, np.broadcast_to(rows[0], rows.shape)), equal_nan=True)
            for key, rows in values.items()
        )
        assert bool(events) == changed
        assert changed or (at == "730min" and "had no effect" in " ".join(notes(made)))


def test_of_short_outages_those_that_cut_off_load_are_logged_and_the_rest_counted(simulate):
    outages = {"kind": "outage", "target": "trafo", "rate": "12/d", "duration": "15min"}
    result = simulate(seed=1, time=HOURLY, disturbances=[outages])
    logged, steps_out = (result.table("events").kind == "outage").sum(), (wide(result, "trafo.in_service") == 0).sum()
    assert logged == steps_out > 0
    assert said(result, f"; {logged} acted for a whole step")


@pytest.mark.parametrize(
    "episode",
    [
        {"kind": "outage", "target": "trafo", "at": "47.5h"},
        {"kind": "clouds", "at": {"uniform": ["3d", "4d"]}},
    ],
    ids=["within the last step", "after the end"],
)
def test_an_episode_that_comes_too_late_is_named(simulate, episode):
    result = simulate(time=HOURLY, disturbances=[episode])
    assert not (result.table("events").source == "disturbance").any()
    assert said(result, "acts on no step of the run")
