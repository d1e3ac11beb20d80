import json
import shutil
import subprocess
import sys

import andes
import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from support import ROOT, commanding, resolved, scenario, wide

import cosim
from cosim.disturbances import KINDS
from cosim.models.dynamic import case as cases
from cosim.models.dynamic.linear import damping_percent, linearise, modes
from cosim.models.dynamic.ringdown import dominant_mode
from cosim.models.dynamic.system import LoadingPoint, _load_generated_code
from cosim.simulation.build import resolve_scenario
from cosim.training.generators.ensemble import Ensemble, FaultEpisode, _conditions

KUNDUR = "andes:kundur"
FAULT = {"kind": "short_circuit", "index": 8, "at": "100ms", "duration": "100ms"}


def lasting(duration, *disturbances):
    return {"time": {"duration": duration}, "disturbances": list(disturbances)}


@pytest.fixture
def changed(write):
    """Kundur's case as an ANDES file of the user's, after a change to its tables."""

    def to_file(change):
        tables = json.loads(json.dumps(cases.read_case(KUNDUR).tables))
        change(tables)
        return str(write(json.dumps(tables), "case.json"))

    return to_file


@pytest.mark.parametrize(
    ("x_pu", "solver_ms", "steps", "share"),
    # While an exciter is at its ceiling, ANDES's own integration has an error in proportion to its step.
    [(0.15, 10, 130, 0.001), (1e-4, 2, 30, 0.003)],
)
def test_with_no_signal_the_trajectory_is_that_of_andes_by_itself(simulate, x_pu, solver_ms, steps, share):
    system = andes.System(
        andes.get_case("kundur/kundur_full.xlsx"), default_config=True, no_undill=True, no_output=True
    )
    andes.io.parse(system)
    system.add("Fault", {"bus": 8, "tf": 0.103, "tc": 0.19, "xf": x_pu})
    _load_generated_code(system, [name for name, model in system.models.items() if model.n])
    system.setup()
    system.PFlow.run()
    system.TDS.config.update(tf=0.02 * steps, tstep=solver_ms / 1000, no_tqdm=1)
    assert system.TDS.run()

    # Both have the line trip at 2 s that is built into the case.
    fault, settings = FAULT | {"at": "103ms", "duration": "87ms", "x_pu": x_pu}, {"solver_step": f"{solver_ms}ms"}
    result = simulate(KUNDUR, dynamics=settings | {"events": True}, **lasting(f"{20 * steps}ms", fault))
    series, ends_s = system.dae.ts, 0.02 * np.arange(1, steps + 1)
    speed = CubicSpline(series.t, series.x[:, system.GENROU.omega.a])(ends_s)
    assert np.abs(wide(result, "gen.speed_pu") - speed).max() < share * np.abs(speed - 1).max()
    vm = np.transpose([np.interp(ends_s, series.t, column) for column in series.y[:, system.Bus.v.a].T])
    np.testing.assert_allclose(wide(result, "bus.vm_pu"), vm, rtol=0, atol=share)
    assert wide(result, "line.in_service")[:, 8].tolist() == [step < 100 for step in range(steps)]
    assert wide(result, "bus.short_circuit_share")[:, 7].sum() * 0.02 == pytest.approx(0.087)


@pytest.mark.parametrize("grid", [KUNDUR, "andes:ieee14"])
def test_no_bus_stays_at_zero_volts_after_its_fault(grid):
    made = resolved(grid, **lasting("260ms", FAULT | {"index": None}))
    seed_of_bus = {_conditions(made, seed)["bus.fault_until_s"].sum(axis=0).argmax(): seed for seed in range(60)}
    record = Ensemble(made, [FaultEpisode(seed, LoadingPoint()) for seed in seed_of_bus.values()]).run()
    assert record["bus.short_circuit_share"].any(axis=(0, 1)).all()
    assert (record["bus.vm_pu"][:, 9].min(axis=1) < 0.01).all()
    assert record["bus.vm_pu"][:, 10:].min() > 0.6


def test_the_fitted_damping_agrees_with_the_eigenvalues_and_the_cases_own_trip_is_off(simulate):
    result = simulate(KUNDUR, report=True, **lasting("12s", FAULT))
    made, fitted = resolved(KUNDUR), result.summary["dynamics"]
    least = modes(linearise(made.model.plant(made.scenario.dynamics), 0.02).a, 0.02)[:1]
    assert (least.imag[0] / 2 / np.pi, damping_percent(least)[0]) == pytest.approx((0.647, 3.43), abs=0.005)
    assert fitted["mode_hz"] == pytest.approx(0.647, abs=0.004)
    assert fitted["damping_percent"] == pytest.approx(3.43, abs=0.2)
    assert wide(result, "line.in_service").all()

    hz = 60 * wide(result, "gen.speed_pu")
    assert fitted["swing_hz2_s"] == pytest.approx(4 * hz.var(axis=1).sum() * 0.02)
    assert fitted["voltage_error_pu2_s"] == pytest.approx(((wide(result, "gen.vm_pu")[10:] - 1) ** 2).sum() * 0.02)
    assert (fitted["nadir_hz"], fitted["settling_s"]) == (pytest.approx(hz.min()), None)
    page = (result.folder / "report.html").read_text("utf-8")
    assert "damping at 0.65 Hz" in page
    assert "EUR</b>" not in page


def test_noise_is_not_taken_for_a_mode():
    assert dominant_mode(np.random.default_rng(0).normal(size=(400, 3)), 0.02) is None


def test_loss_of_synchronism_is_a_result(simulate):
    result = simulate(KUNDUR, report=True, **lasting("2s", FAULT | {"index": 5, "duration": "900ms"}))
    figures, events = result.summary["dynamics"], result.table("events")
    assert (result.summary["status"], figures["synchronism_lost"], figures["swing_hz2_s"]) == ("ok", True, None)
    assert events.kind.tolist() == ["short_circuit", "synchronism_lost"]
    known = ~np.isnan(wide(result, "gen.speed_pu")[:, 0])
    assert (known.sum() + 1) * 0.02 == pytest.approx(figures["lost_at_s"])
    assert "lost synchronism after" in (result.folder / "report.html").read_text("utf-8")


def test_more_load_and_a_lost_machine_lower_the_frequency_and_noise_follows_the_seed(simulate):
    step = simulate(
        KUNDUR, **lasting("600ms", {"kind": "step", "target": "load", "index": 0, "p_mw": 100, "at": "100ms"})
    )
    drawn, vm = wide(step, "load.p_mw")[:, 0], wide(step, "bus.vm_pu")[:, 6]
    assert drawn[-1] == pytest.approx(1259 * (vm[-1] / vm[0]) ** 2, rel=1e-4)
    trip = simulate("andes:ieee14", **lasting("400ms", {"kind": "outage", "target": "gen", "index": 2, "at": "100ms"}))
    assert np.isnan(wide(trip, "gen.speed_pu")[-1]).tolist() == [False, True, False, False, False]
    assert wide(trip, "gen.p_mw")[-1, 1] == pytest.approx(0, abs=1e-3)
    assert all(result.summary["dynamics"]["nadir_hz"] < 59.97 for result in (step, trip))
    noisy = [simulate(KUNDUR, seed=seed, **lasting("100ms", {"kind": "load_noise", "sigma": 0.01})) for seed in (1, 2)]
    assert noisy[0].summary["digest"] != noisy[1].summary["digest"]


def test_a_bus_that_is_cut_off_is_dead_until_it_is_restored(simulate):
    cut = {"kind": "outage", "target": "line", "at": "40ms", "duration": "60ms"}
    made = resolved("andes:ieee14")
    cut["index"] = made.grid.line.index[(made.grid.line.bus == 14) | (made.grid.line.to_bus == 14)].tolist()
    result = simulate("andes:ieee14", **lasting("160ms", cut))
    vm = wide(result, "bus.vm_pu")
    assert np.isnan(vm[:, 13]).tolist() == [False] * 2 + [True] * 3 + [False] * 3
    assert vm[-1] == pytest.approx(vm[0], abs=0.01)
    assert result.table("events").query("source == 'grid'").kind.tolist() == ["cut_off", "restored"]


def test_signals_are_limited_and_the_governors_is_a_share_of_the_rating(simulate, write):
    kind = commanding(write, "{'gen.governor_pu': [0.5, 0, 0, 0], 'gen.exciter_pu': [0, 0, 0, -9]}")
    asked = simulate(KUNDUR, controller={"kind": kind}, **lasting("400ms"))
    assert wide(asked, "gen.governor_pu")[-1].tolist() == [0.1, 0, 0, 0]
    assert wide(asked, "gen.exciter_pu")[-1].tolist() == [0, 0, 0, -0.1]
    kind = commanding(write, "{'gen.exciter_pu': [0, 0, 0, -0.1]}")
    more = {"kind": "step", "target": "gen", "index": 1, "p_mw": 90}
    scheduled = simulate(KUNDUR, controller={"kind": kind}, **lasting("400ms", more))
    np.testing.assert_allclose(wide(asked, "gen.speed_pu"), wide(scheduled, "gen.speed_pu"), rtol=0, atol=1e-9)
    assert wide(asked, "gen.speed_pu")[-1, 0] > 1.0001
    assert wide(asked, "gen.vm_pu")[-1, 3] < 0.999


def test_psse_files_give_the_same_machines(simulate, tmp_path):
    shutil.copy(andes.get_case("kundur/kundur.raw"), tmp_path / "mine.raw")
    shutil.copy(andes.get_case("kundur/kundur_full.dyr"), tmp_path / "mine.dyr")
    theirs, ours = (simulate(grid, **lasting("400ms", FAULT)) for grid in (tmp_path / "mine.raw", KUNDUR))
    np.testing.assert_allclose(wide(theirs, "gen.speed_pu"), wide(ours, "gen.speed_pu"), rtol=0, atol=1e-7)
    with open(tmp_path / "mine.dyr", "a") as file:
        file.write("\n1 'NOSUCH' 1 0.5 /\n")
    with pytest.raises(cosim.InputError, match="ANDES has no model NOSUCH"):
        resolved(tmp_path / "mine.raw")


def test_a_line_that_the_case_has_out_of_service_carries_power_once_it_is_closed(simulate, changed):
    def with_a_spare(tables):
        tables["Line"].append(tables["Line"][4] | {"idx": "spare", "name": "spare", "u": 0})

    script = {"kind": f"{ROOT}/tests/switching_script.py:Script", "agents": 1}
    script["params"] = {"commands": [[2, "line.in_service", 15, 1]]}
    result = simulate(changed(with_a_spare), time={"duration": "0.1s"}, controller=script)
    p_mw = wide(result, "line.p_from_mw")
    assert p_mw[1, -1] == 0 < p_mw[-1, -1] == pytest.approx(p_mw[-1, 4])


def test_a_slack_without_a_machine_is_an_infinite_bus(simulate, changed):
    def without_the_first(tables):
        for name in ("GENROU", "TGOV1", "EXDC2"):
            del tables[name][0]

    result = simulate(changed(without_the_first), **lasting("100ms"))
    assert wide(result, "ext_grid.p_mw")[-1] == pytest.approx([726.8], abs=0.1)
    assert result.table("gen")["index"].unique().tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tables: tables["TGOV1"][1].update(VMIN=2), "does not initialise: `.* TGOV1 2` is not at rest"),
        (lambda tables: tables["PQ"][0].update(p0=500), "its power flow has no solution"),
        (lambda tables: tables.update(GENRUO=tables.pop("GENROU")), 'no model .GENRUO.; did you mean "GENROU"'),
        (lambda tables: tables.update(TimeSeries=[{"path": "other.csv"}]), "would open other files"),
        (lambda tables: tables.update(_config=[{"section": "PQ", "key": "p2p", "value": "1+1"}]), "give a number"),
        (lambda tables: tables["GENROU"][0].update(bus=99), "ANDES"),
    ],
)
def test_a_faulty_case_is_named(changed, change, words):
    with pytest.raises(cosim.InputError, match=words):
        resolved(changed(change))


@pytest.mark.parametrize(
    ("grid", "keys", "words"),
    [
        ("andes:kundor", {}, 'did you mean "kundur"'),
        (KUNDUR, {"controller": "opf"}, "opf does not work on a dynamic grid; use one of avr"),
        (KUNDUR, {"time": {"step": "15min"}}, "at most 50ms"),
        (KUNDUR, {"disturbances": [{"kind": "clouds"}]}, "a dynamic grid has no clouds"),
        (KUNDUR, {"disturbances": [{"kind": "degrade", "target": "line", "impedance": 2}]}, "has no degrade"),
        (KUNDUR, {"disturbances": [FAULT | {"index": 11}]}, "its buses are 1 to 10"),
        (KUNDUR, {"disturbances": [{"kind": "outage", "target": "gen", "duration": "1s"}]}, "cannot synchronise"),
        (KUNDUR, {"devices": [{"target": "gen", "controllable": False}]}, "just the devices of its case"),
        (KUNDUR, {"controller": {"kind": "dhp", "params": {"learn": "yes"}}}, "write a number"),
        ("pandapower:case9", {"controller": "pss"}, "pss does not work on a steady-state grid"),
        ("pandapower:case9", {"disturbances": [{"kind": "short_circuit"}]}, "has no short_circuit"),
        ("pandapower:case9", {"dynamics": {"loading": 1.1}}, "a steady-state grid has none"),
    ],
)
def test_what_a_grid_model_lacks_is_named_before_the_run(grid, keys, words):
    with pytest.raises(cosim.InputError, match=words):
        resolve_scenario(scenario(grid, **keys))


def test_every_kind_of_disturbance_is_either_known_to_work_or_refused():
    working = {"short_circuit", "outage", "step", "load_noise", "sensor", "partition", "crash"}
    built_in = {name for name, kind in KINDS.items() if kind.__module__.startswith("cosim.")}
    assert built_in - working == set(resolved(KUNDUR).model.lacks)


def test_without_andes_a_steady_run_works_and_a_dynamic_one_names_the_extra(tmp_path):
    script = (
        "import sys; sys.modules.update(andes=None, kvxopt=None, cmaes=None)\n"
        "import cosim.cli\n"
        "cosim.run(cosim.Scenario(grid='pandapower:case9'), 'out', report=False)\n"
        "sys.exit(cosim.cli.main(['run', 'two-area-fault']))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "pip install '.[dynamics]'" in done.stderr) == (2, True), done.stderr
