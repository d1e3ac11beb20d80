"""On a dynamic grid, a step that was not solved never makes a run look better."""

import numpy as np
import pytest
from support import resolved, wide

FAULT = {"kind": "short_circuit", "index": 5, "at": "100ms"}
LOOSE = {
    "vm_pu.min": {"min": -1},
    "vm_pu.max": {"max": 9},
    "loading_percent.max": {"max": 1e9},
    "dynamics.nadir_hz": {"min": 1},
    "dynamics.angle_spread_degree": {"max": 180},
    "dynamics.swing_hz2_s": {"max": 1e9},
    "dynamics.voltage_error_pu2_s": {"max": 1e9},
}
"""Bounds that any solved run meets."""


@pytest.fixture(scope="module")
def runs(simulate):
    """One whose machines stay in step, and one whose do not."""
    keys = {"time": {"duration": "1.6s"}, "expect": {key: LOOSE[key] for key in LOOSE if "loading" not in key}}
    return [
        simulate("andes:kundur", report=True, disturbances=[FAULT | {"duration": duration}], **keys)
        for duration in ("200ms", "900ms")
    ]


def test_a_run_that_is_not_followed_to_its_end_misses_every_bound_and_costs_more(runs):
    held, lost = (run.summary for run in runs)
    assert (held["steps_diverged"], held["missed"]) == (0, [])
    assert lost["steps_diverged"] > 0
    assert len(lost["missed"]) == len(LOOSE) - 1
    assert lost["loading_percent"]["max"] is None
    assert lost["violation_share"] > held["violation_share"]
    assert lost["cost_eur"]["total"] > held["cost_eur"]["total"]


def test_each_diverged_step_costs_more_than_any_solved_one_and_leaves_synchronism_unknown(runs):
    made, lost = resolved("andes:kundur"), runs[1]
    steps = {
        f"{table}.{name}": wide(lost, f"{table}.{name}")
        for table, names in made.model.ports.recorded.items()
        for name in names
    }
    steps |= {f"price.{side}_eur_per_kwh": np.zeros((80, 1)) for side in ("import", "export")}
    # As if the equations had had no solution, with no rotors seen apart.
    steps["gen.out_of_step"] *= 0
    metrics, diverged = made.metrics(), np.isnan(steps["bus.vm_pu"]).all(axis=1)
    eur = sum(values for key, values in metrics.book(steps).items() if key.endswith("_eur"))
    assert eur[diverged].min() > eur[~diverged].max()
    assert set(metrics.summary()["dynamics"].values()) == {None}
