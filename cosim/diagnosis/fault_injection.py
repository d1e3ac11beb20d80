"""Sensor noise, and faults at random places one after another, to train or to test a diagnoser on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.config.base import show_seconds
from agents.diagnosis.channels import CHARGE, KEYS, Channels
from cosim.scenario.model import Scenario
from cosim.simulation.build import ResolvedScenario, resolve_scenario

KINDS = ("bias", "stuck", "outage", "dead", "wrong", "dropout")
"""A voltage sensor's bias, any stuck sensor, an unreported outage of a line, a dead inverter, any other sensor
that reads wrong, and a sensor that gives no reading."""
BIAS_PU = (0.015, 0.04)


def sensor_noise(resolved: ResolvedScenario, vm_pu: float = 0.003, share: float = 0.02) -> list[dict[str, Any]]:
    """Disturbances that add noise to the sensors, except those of switches and of the state of charge.

    The standard deviation is `vm_pu` for voltages, and the fraction `share` of the value for other quantities.
    """
    sensors = [key.split(".") for key in KEYS if key not in (CHARGE, "switch.closed")]
    return [
        {"kind": "sensor", "fault": "noise", "target": target, "quantity": quantity}
        | ({"sigma": vm_pu} if quantity == "vm_pu" else {"sigma": share, "relative": True})
        for target, quantity in sensors
        if len(resolved.grid[target])
    ]


def with_disturbances(resolved: ResolvedScenario, more: Sequence[dict[str, Any]]) -> ResolvedScenario:
    """The scenario with `more` disturbances, which are written as in a scenario file."""
    written = resolved.scenario.model_dump(mode="json", exclude_none=True)
    return resolve_scenario(Scenario.model_validate(written | {"disturbances": [*written["disturbances"], *more]}))


def random_faults(
    resolved: ResolvedScenario, kinds: Sequence[str], first_step: int, fault_steps: int, pause_steps: int, seed: int
) -> list[dict[str, Any]]:
    """Faults at random elements, as a scenario's disturbances. The `kinds` (see `KINDS`) take turns.

    The first begins at `first_step`. Each lasts `fault_steps`, and is followed by `pause_steps` without a fault.
    """
    random, grid, channels, clock = np.random.default_rng(seed), resolved.grid, Channels(resolved.grid), resolved.clock
    kinds = [kind for kind in kinds if len(grid[{"outage": "line", "dead": "sgen"}.get(kind, "bus")])]
    sensors = [key for key, at in channels.at.items() if at.stop > at.start and key != "switch.closed"]
    # Each quantity comes up, and those with many sensors more often.
    weights = np.sqrt([channels.at[key].stop - channels.at[key].start for key in sensors])
    faults = []
    for number, step in enumerate(
        range(first_step, clock.steps - fault_steps - pause_steps, fault_steps + pause_steps)
    ):
        kind, sign = kinds[(number + seed) % len(kinds)], float(random.choice([-1, 1]))
        key = "bus.vm_pu" if kind == "bias" else str(random.choice(sensors, p=weights / weights.sum()))
        target, quantity = key.split(".")
        fault: dict[str, Any] = {"kind": "sensor", "quantity": quantity, "fault": kind}
        if kind in ("outage", "dead"):
            target, fault = "line" if kind == "outage" else "sgen", {"kind": "outage", "reported": False}
        row = int(random.integers(len(grid[target])))
        if kind == "bias" or (kind == "wrong" and quantity == "vm_pu"):
            fault |= {"fault": "bias", "value": sign * float(random.uniform(*BIAS_PU))}
        elif kind == "wrong":
            size = sign * float(random.uniform(0.3, 1))
            fault |= [
                {"fault": "stuck", "value": 0.0},
                {"fault": "bias", "value": size, "relative": True},
                {"fault": "bias", "value": 0.3 * size * float(channels.rating[channels.of(key, row)])},
            ][random.integers(3)]
        times = {
            "at": show_seconds(step * clock.step_ms / 1000),
            "duration": show_seconds(fault_steps * clock.step_ms / 1000),
        }
        faults.append({**fault, "target": target, "index": int(grid[target].index[row]), **times})
    return faults
