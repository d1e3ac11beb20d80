"""The shared stepper, the hooks of a run, and how often a command resolves its scenario."""

import time
from dataclasses import replace

import numpy as np
import pytest

import cosim
from cosim.cli import main
from cosim.core.step import Commands
from cosim.running.runner import execute
from cosim.simulation import build
from cosim.simulation.hooks import RunHook, StepHook
from cosim.simulation.loading import load_resolved
from cosim.simulation.run import Simulation
from cosim.simulation.stepper import Stepper

SHORT = {"time.duration": "30min", "time.step": "15min", "controller": "local", "disturbances": [], "expect": {}}


@pytest.fixture(scope="module")
def resolved():
    return load_resolved("rural-feeder", SHORT)


class DoubledLoad(StepHook):
    def conditions(self, conditions):
        return replace(conditions, values={**conditions.values, "load.p_mw": 2 * conditions.values["load.p_mw"]})


class Logged(RunHook):
    def __init__(self, name, calls, fails=False):
        self._name, self._calls, self._fails = name, calls, fails

    def solved(self, conditions, commands, outcome):
        self._calls.append((self._name, "solved", self.run.finished_steps))

    def recorded(self, conditions, commands, outcome):
        self._calls.append((self._name, "recorded", self.run.finished_steps))
        if self._fails:
            raise ValueError("a hook has failed")

    def stop(self, error):
        self._calls.append((self._name, "stop", self.run.finished_steps))
        return error

    def finish(self, figures):
        figures[self._name] = self.run.finished_steps


def stepped(resolved, key, hooks=()):
    outcomes = Stepper(resolved, hooks).steps(lambda conditions, readings: Commands())
    return np.concatenate([outcome.values[key] for outcome in outcomes])


def test_the_stepper_alone_gives_the_voltages_of_a_run_on_mosaik(resolved, tmp_path):
    recorded = cosim.run(resolved.given, tmp_path / "run", report=False).table("bus").vm_pu
    np.testing.assert_array_equal(stepped(resolved, "bus.vm_pu"), recorded)


def test_a_hook_changes_the_conditions_that_the_grid_is_solved_for(resolved):
    plain = stepped(resolved, "load.p_mw")
    assert plain.any()
    np.testing.assert_allclose(stepped(resolved, "load.p_mw", [DoubledLoad()]), 2 * plain)


def test_hooks_are_stopped_in_reverse_order_after_an_error_and_the_recorded_step_is_kept(resolved, tmp_path):
    calls = []
    simulation = Simulation(resolved, tmp_path, [Logged("a", calls), Logged("b", calls, fails=True)])
    with pytest.raises(cosim.RunFailed, match="a hook has failed") as failure:
        execute(simulation, time.perf_counter(), report=False)
    assert calls == [
        *[("a", "solved", 0), ("b", "solved", 0)],
        *[("a", "recorded", 1), ("b", "recorded", 1)],
        *[("b", "stop", 1), ("a", "stop", 1)],
    ]
    summary = failure.value.result.summary
    assert (summary["steps"], summary["a"], summary["b"]) == (1, 1, 1)


@pytest.mark.parametrize("command", ["check", "run --out run", "hil run --out run --set realtime.speed=10000"])
def test_a_command_resolves_its_scenario_once(command, tmp_path, monkeypatch):
    built, original = [], build._build
    monkeypatch.setattr(build, "_build", lambda *arguments: built.append(1) or original(*arguments))
    monkeypatch.setattr("cosim.report.page.write_report", lambda result: None)
    monkeypatch.chdir(tmp_path)
    assert main([*command.split(), "rural-feeder", *(f"--set={key}={value}" for key, value in SHORT.items())]) == 0
    assert len(built) == 1
