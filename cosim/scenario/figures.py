"""The names of the numbers in a run's summary, which a scenario's `expect:` can bound."""

from agents.grid.objective import COSTS
from cosim.communication import counts
from cosim.scenario import diagnosis, dynamics, identification, realtime

ENERGIES = ("import", "export", "losses", "curtailed", "unserved", "uncharged", "deviation")
THREE_PHASE_NUMBERS = (
    "unbalance_percent.max",
    "violation.unbalance_percent",
    "ansi_c84.within_range_a",
    "ansi_c84.within_range_b",
    "ansi_c84.passed",
)
NUMBERS = (
    "steps",
    "steps_diverged",
    "steps_cut_off",
    "violation_share",
    "violation.depth_pu",
    "violation.pu_hours",
    "violation.overload_percent",
    "violation.source_mva",
    "reactive_kvarh",
    "curtailment_fairness",
    "vm_pu.min",
    "vm_pu.max",
    "loading_percent.max",
    *(f"cost_eur.{part}" for part in (*COSTS, "switching", "total")),
    "switch_operations",
    *(f"energy_kwh.{part}" for part in ENERGIES),
    "en50160.min_pu",
    "en50160.max_pu",
    "en50160.within_10_percent",
    "en50160.unjudged_share",
    "en50160.passed",
    *THREE_PHASE_NUMBERS,
    *(f"network.{name}" for name in counts.NUMBERS),
    *realtime.NUMBERS,
    *dynamics.NUMBERS,
    *diagnosis.NUMBERS,
    *identification.NUMBERS,
    "timing.setup_s",
    "timing.step_ms",
)
"""The summary's numbers, which `expect` can bound."""
