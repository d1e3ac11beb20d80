"""A run gives the same bits by step and by block."""

import copy
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import LV, NOON, commanding, resolved

from agents.grid.objective import COSTS, StepCost
from agents.grid.signals import DROOP
from cosim.core.step import CommandBlock, Commands
from cosim.hooks.standard import standard_hooks
from cosim.results.folder import flatten
from cosim.running.runner import execute
from cosim.simulation.environment import Environment
from cosim.simulation.hooks import RunHook
from cosim.simulation.run import Simulation

STEPS = 48
OFTEN = {"rate": "12/d", "duration": "1h"}
EVERYTHING = {
    "time": {"start": "2016-03-13 08:00", "duration": "12h"},
    "devices": [{"target": "trafo", "controllable": True}],
    "add": [
        {"kind": "heat_pump", "share": 0.5, "p_mw": 0.004},
        {"kind": "charger", "share": 0.5, "p_mw": 0.011, "cars": {}},
    ],
    "objective": {"peak_eur_per_kw": 3},
    "disturbances": [
        {"kind": "load_noise"},
        {"kind": "outage", "target": "line", "index": [4, 11], **OFTEN},
        {"kind": "actuator", "target": "sgen", "fault": "lag", "tau": "20min", **OFTEN},
        {"kind": "actuator", "target": "storage", "fault": "stuck", **OFTEN},
        {"kind": "degrade", "target": "storage", "capacity": 0.5, "efficiency": 0.8, "ramp": "1h", "at": "2h"},
        {"kind": "degrade", "target": "line", "impedance": 3, "at": "4h", "duration": "2h"},
        {"kind": "dimming", "max_p_mw": 0.002, "at": "7h", "duration": "3h"},
        {"kind": "step", "target": "load", "scale": 300, "at": "6h", "duration": "30min"},
    ],
}
WITH_GENERATORS = {"time": {"duration": "12h"}, "disturbances": [{"kind": "outage", "target": "line", **OFTEN}]}


@pytest.fixture(scope="module", params=[(LV, EVERYTHING), ("pandapower:case9", WITH_GENERATORS)], ids=["lv", "case9"])
def made(request):
    return resolved(request.param[0], **request.param[1])


def random_setpoints(grid, seed):
    """(steps, elements) for each key. Most steps have none, so that set-points also expire."""
    random, sgen, storage = np.random.default_rng(seed), grid.sgen.sn_mva, grid.storage.sn_mva
    ranges = {"sgen.p_mw": (0, sgen), "sgen.q_mvar": (-sgen, sgen), DROOP[0]: (0, 10 * sgen), DROOP[1]: (1, 1.03)}
    ranges |= {"storage.p_mw": (-storage, storage), "storage.q_mvar": (-storage, storage), "trafo.tap_pos": (-3, 3)}
    ranges |= {"charger.p_mw": (0, 0.01), "heat_pump.p_mw": (0, 0.005), "gen.vm_pu": (1, 1.03)}
    sent, setpoints = random.random((STEPS, 1)) < 0.3, {}
    for key, limits in ranges.items():
        shape = STEPS, len(grid[key.partition(".")[0]])
        setpoints[key] = np.where(sent & (random.random(shape) < 0.7), random.uniform(*limits, shape), np.nan)
    return setpoints


def by_step(made, setpoints):
    environment, physics = Environment(made), made.physics()
    commands = [Commands({key: rows[step] for key, rows in setpoints.items()}) for step in range(STEPS)]
    return [physics.advance(environment.conditions(step), commands[step]) for step in range(STEPS)]


def test_any_blocks_give_the_bits_and_the_events_of_single_steps(made):
    @settings(max_examples=8, phases=[Phase.generate])
    @given(seed=st.integers(0, 1000), cuts=st.sets(st.integers(1, STEPS - 1), max_size=10))
    def check(seed, cuts):
        assert_blocks_are_steps(made, seed, cuts)

    check()


def assert_blocks_are_steps(made, seed, cuts):
    setpoints, edges = random_setpoints(made.grid, seed), [0, *sorted(cuts), STEPS]
    expected, environment, physics = by_step(made, setpoints), Environment(made), made.physics()
    of_steps, of_blocks = made.metrics(), made.metrics()
    for first, end in itertools.pairwise(edges):
        # A copy must go on alike, and must not depend on the memory of the original.
        physics, commands = copy.deepcopy(physics), {key: rows[first:end] for key, rows in setpoints.items()}
        block = physics.advance_block(environment.block(first, end - first), CommandBlock(commands, {}))
        costs = of_blocks.book(block.values)
        for step in range(first, end):
            outcome, single = block.outcome(step), expected[step]
            assert outcome.events == single.events
            assert outcome.values.keys() == single.values.keys()
            assert [key for key, x in outcome.values.items() if x.tobytes() != single.values[key].tobytes()] == []
            eur, violation = of_steps.book_step(single.values)
            assert [*eur.values(), violation] == [values[step - first] for values in costs.values()]
    kinds = {event.kind for outcome in expected for event in outcome.events}
    assert kinds >= ({"outage", "cut_off", "restored", "diverged"} if len(made.grid.sgen) else {"outage"})


def test_the_compiled_cost_is_the_one_that_controllers_compute_with_numpy(made):
    outcomes, grid = by_step(made, random_setpoints(made.grid, 0)), made.grid
    steps = {key: np.array([outcome.values[key] for outcome in outcomes]) for key in outcomes[0].values}
    moves = np.diff(steps["trafo.tap_pos"], axis=0, prepend=[grid.trafo.tap_pos])
    peak_mw = np.fmax.accumulate(np.append(0, steps["ext_grid.p_mw"].sum(axis=1)))
    step_cost = StepCost(grid, made.objective, made.clock.step_h)
    expected = step_cost(steps, steps["load.p_demand_mw"], moves, np.zeros(STEPS), np.diff(peak_mw))
    costs = made.metrics().book(steps)
    for part in set(COSTS) - {"stored"}:
        np.testing.assert_allclose(costs[f"{part}_eur"], expected.eur[part], rtol=1e-10, atol=1e-10, err_msg=part)
    assert costs["penalty_eur"].any() and costs["energy_eur"].any()
    violated = expected.excess.violated(grid) | expected.diverged | (expected.unserved_mw > 0)
    np.testing.assert_array_equal(costs["violation"], violated)


LOSSY = {"network": {"loss": 0.3, "delay": "20min", "jitter": "10min"}}
SEEING = "{'storage.p_mw': observation['ext_grid.peak_mw'].sum() / 10 - observation['load.p_mw'].sum() / 5}"
STUCK = {"kind": "sensor", "target": "load", "fault": "stuck", "at": "195min", "duration": "3h"}
CRASH = {"kind": "crash", "at": "75min", "duration": "2h"}
RUNS = {
    "local": ("local", {}, 1),
    "none": ("none", LOSSY, 1),
    "none-hourly": ({"kind": "none", "period": "1h"}, {}, 1),
    "local-lossy": ({"kind": "local", "period": "1h"}, LOSSY, 12),
    "schedules": ({"kind": "balance", "period": "1h"}, LOSSY | {"disturbances": [STUCK, CRASH]}, 12),
    "peak": ({"kind": SEEING, "period": "45min"}, {"disturbances": [STUCK]}, 16),
    "late-meters": ({"kind": SEEING, "period": "45min"}, {"metering": {"delay": "30min"}}, 16),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_in_blocks_writes_the_folder_of_a_run_by_steps(name, tmp_path, write):
    controller, keys, blocks = RUNS[name]
    if name in ("peak", "late-meters"):
        controller = controller | {"kind": commanding(write, SEEING)}
    made, results, calls = resolved(**EVERYTHING | keys, controller=controller), [], []
    for hooks in ([RunHook()], standard_hooks(made, lambda done, total: calls.append(done))):
        (folder := tmp_path / str(len(results))).mkdir()
        results.append(execute(Simulation(made, folder, hooks), 0.0, report=False))
    assert (len(calls), calls[-1]) == (blocks, STEPS)
    steps, block = ({k: v for k, v in flatten(x.summary).items() if not k.startswith("timing")} for x in results)
    assert steps == block and results[0].tables == results[1].tables
    for table in results[0].tables:
        pd.testing.assert_frame_equal(*(result.table(table) for result in results), check_exact=True, obj=table)


def test_a_subclass_of_a_constant_controller_is_asked_in_every_period(simulate, write):
    source = """
from agents.baselines.passive import Local
from agents import Decision

class Counting(Local):
    def step(self, state, observation, inbox):
        return Decision(setpoints={"sgen.p_mw": observation.time_s % 3600 / 1e6})
"""
    setpoints = simulate(time=NOON, controller=f"{write(source, 'counting.py')}:Counting").table("setpoint")
    assert setpoints.value.nunique() == 4
