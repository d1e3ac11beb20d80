"""The worst case that the adversary found, as a scenario that anyone can run."""

from itertools import groupby

import torch

from agents.config.base import show_seconds
from agents.learning.methods.adversary import with_adversary
from agents.learning.objectnet.policy import FeederActor
from agents.learning.objectnet.training import Training, episodes
from cosim.core.clock import to_datetime
from cosim.disturbances.step import Step
from cosim.scenario.model import ControllerSettings, Scenario
from cosim.simulation.build import ResolvedScenario


def worst_case(training: Training, resolved_scenarios: list[ResolvedScenario], model: str) -> Scenario:
    """The validation episode to whose cost the adversary adds most, with its factors as `step` disturbances."""
    cases = []
    for feeder, resolved in zip(training.feeders, resolved_scenarios, strict=True):
        actor = FeederActor(training.best[0], feeder)  # type: ignore[arg-type]
        starts, attacked, actions = episodes(feeder, with_adversary(training.adversary, actor, 1.0))
        harm = (attacked - episodes(feeder, actor)[1]) / feeder.unit_eur
        scales = torch.stack([action["adversary_scale"][harm.argmax()] for action in actions]).cpu().numpy()
        cases.append((harm.max(), resolved, int(starts[harm.argmax()]), scales))
    _, resolved, first, scales = max(cases, key=lambda case: case[0])

    scenario, step_s = resolved.scenario, resolved.clock.step_ms / 1000
    disturbances = [each for each in scenario.disturbances if each.at is None]
    for target, factors in zip(("load", "sgen"), scales.T.astype(float).round(2), strict=True):
        at = 0
        for scale, run in groupby(factors.tolist() if len(resolved.grid[target]) else ()):
            length = len(list(run))
            timing = {"at": show_seconds(at * step_s), "duration": show_seconds(length * step_s)}
            if scale != 1:
                disturbances.append(Step.model_validate({"kind": "step", "target": target, "scale": scale, **timing}))
            at += length
    start = to_datetime(resolved.clock.start_ms + first * resolved.clock.step_ms, resolved.clock.zone)
    changes = {
        "name": f"{scenario.name}-worst-case",
        "time": scenario.time.model_copy(update={"start": start, "duration": len(scales) * step_s}),
        "disturbances": disturbances,
        "controller": ControllerSettings(kind="objectnet", model=model),
    }
    return scenario.model_copy(update=changes)
