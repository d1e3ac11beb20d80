"""Trains `dhp` through a learned plant, and keeps the intermediate weights that do best on ANDES."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from agents.generators.actor import nameplates
from agents.generators.agent import readings
from agents.generators.gain_schedule import loading_pu, scheduled_gain
from agents.grid.arrays import Bools, Floats, Ints, Signals
from agents.identification.columns import MEASURED, exogenous_inputs
from agents.identification.tlrn import STILL
from agents.interface.controller import SIGNAL_LIMIT_PU, SIGNALS
from agents.interface.model_file import ModelError, WeightsFile, open_weights
from agents.learning.generators.dhp_problem import Critic, Faults, Swing
from agents.learning.generators.multi_agent_actor import MultiAgentActor
from agents.learning.identification.torch_tlrn import TorchTlrn, without_subnormals
from agents.learning.methods.dhp import dhp
from agents.learning.methods.learner import Learner, LearnerSettings, TrainingDiverged, TrainingStream
from agents.learning.methods.plant import Trajectories
from cosim.core.elements import spans
from cosim.core.errors import InputError
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.controller_setup import read_model
from cosim.training.generators.cmaes_tuning import TrainedWeights, Watch, uncontrolled_cost
from cosim.training.generators.ensemble import Control, Ensemble, FaultEpisode
from cosim.training.generators.gain_scheduling import measure_schedule
from cosim.training.generators.recipe import GeneratorRecipe

SETTINGS = LearnerSettings(gamma=0.9, actor_rate=1e-2, critic_rate=1e-2, critic_first=0)
BATCH, RUNNING, RESTART, STAGES = 32, 128, 0.3, 4
SCHEDULE_FAULTS = 6


@without_subnormals()
def train_dhp(
    resolved: ResolvedScenario,
    episodes: Sequence[FaultEpisode],
    validation: Sequence[FaultEpisode],
    path: str | Path,
    recipe: GeneratorRecipe,
    watch: Watch,
) -> TrainedWeights:
    """Trains the agents through the learned plant in the file `path`, and measures their gain schedule."""
    torch.manual_seed(recipe.seed)
    learned, updates = _plant(path, resolved, recipe.governor), recipe.updates or 0
    plant = TorchTlrn({name: torch.tensor(values, dtype=torch.float32) for name, values in learned.weights.items()})
    agents, trial = MultiAgentActor(resolved.clock.step_ms / 1000, recipe.governor), Ensemble(resolved, validation)
    swing = Swing(plant, agents, _faults(resolved, episodes, learned), recipe.voltage_weight, recipe.delayed_share)
    critic, without = Critic(), uncontrolled_cost(trial)
    learner, stream = (
        Learner(dhp, agents, critic, SETTINGS),
        TrainingStream(Trajectories(swing, RUNNING, RESTART), lambda _: agents, critic, BATCH),
    )
    curve, best, least = [], {}, np.inf
    for update in range(1, updates + 1):
        try:
            learner.update([stream], (update - 1) / updates)
        except TrainingDiverged as error:
            raise InputError(
                f"{path}: training through it diverged, as {error}; identify it from more episodes"
            ) from error
        if update * STAGES // updates > (update - 1) * STAGES // updates:
            shares = np.mean(trial.scores(trial.run(control_of(agents, trial))), axis=1).clip(max=1e6) / without
            curve.append(
                {"update": update, "swing": round(float(shares[0]), 4), "voltage_error": round(float(shares[1]), 4)}
            )
            if (cost := shares @ [1, recipe.voltage_weight]) < least:
                least, best = cost, {name: values.detach().numpy().copy() for name, values in agents.weights.items()}
                best |= {"response": swing.response(), "response_step_s": np.array(agents.period_s)}
            watch(update / updates, "on ANDES, swing {:.3f} and voltage error {:.3f} of avr's".format(*shares))
        elif not update % 25:
            watch(update / updates, f"cost {swing.cost_of(agents):.3f} on the learned plant")
    best["last"] *= agents.commanded.numpy()
    watch(1.0, "measuring its gain schedule at other loadings")
    best["schedule"] = schedule_of(best, resolved, episodes, validation, recipe)
    return best, {"curve": curve, "plant": learned.recipe}


def schedule_of(
    weights: Signals,
    resolved: ResolvedScenario,
    episodes: Sequence[FaultEpisode],
    validation: Sequence[FaultEpisode],
    recipe: GeneratorRecipe,
) -> Floats:
    """The gain schedule of these weights. The faults take a perfect network, late messages and lost ones in turn."""
    seeds = [episode.seed for episode in validation[: min(len(episodes), SCHEDULE_FAULTS)]]

    def control(ensemble: Ensemble) -> Control:
        agents = actor_of(weights, ensemble.step_s, recipe.governor)
        network = np.arange(ensemble.count) % len(seeds) % 3
        return control_of(agents, ensemble, peers_delay=(agents.depth - 2) * (network == 1), received=network != 2)

    return measure_schedule(resolved, episodes, seeds, control)


def actor_of(weights: Signals, period_s: float, governor: bool) -> MultiAgentActor:
    """The agents with a model's weights."""
    agents = MultiAgentActor(period_s, governor)
    agents.weights.load_state_dict({key: torch.tensor(weights[key]) for key in agents.weights})
    return agents


def control_of(
    agents: MultiAgentActor,
    ensemble: Ensemble,
    own_delay: int | Ints = 0,
    peers_delay: int | Ints = 0,
    received: bool | Bools = True,
    schedule: Floats | None = None,
) -> Control:
    """The `dhp` controller for an ensemble.

    The delays are in periods. They and `received`, whether messages arrive, are the same for all episodes or given for
    each.
    """
    every, at_rest_pu = np.ones(ensemble.count, int), loading_pu(ensemble.machines)
    links = agents.links(nameplates(ensemble.machines), own_delay * every, peers_delay * every, received & (every > 0))
    memory, net = agents.at_rest(*ensemble.machines.sn_mva.shape), agents.primed(links)

    @torch.no_grad()
    def control(measured: Signals) -> Floats:
        reading = torch.tensor(np.nan_to_num(readings(measured, ensemble.machines)), dtype=torch.float32)
        gain = scheduled_gain(schedule, at_rest_pu, memory["usual"].numpy())
        after, signals, _ = agents.act(memory, net, reading)
        memory.update(after)
        return SIGNAL_LIMIT_PU * gain * signals.double().numpy()

    return control


def _plant(path: str | Path, resolved: ResolvedScenario, governor: bool) -> WeightsFile:
    try:
        learned, count = open_weights(read_model(str(path)), "plant"), len(resolved.grid.gen)
        found = learned.recipe["found"]
        if tuple(found["columns"]["y"]) != MEASURED or len(learned.weights["y_unit"]) != len(MEASURED) * count:
            raise ModelError(f"it was learned on another grid than {resolved.scenario.grid}")
        if abs(found["step_s"] * 1000 - resolved.clock.step_ms) > 0.01:
            raise ModelError(f"it was learned at a step of {found['step_s']:g} s, which is not the scenario's")
        machines = resolved.model.machines
        assert machines is not None
        commanded = np.array([machines.has_exciter, machines.has_governor & governor])
        for key, idle in zip(SIGNALS, commanded & (learned.weights["u_unit"].reshape(2, -1) < STILL), strict=True):
            if idle.any():
                raise ModelError(f"{key} of gen {spans(machines.index[idle])} never moved in what it learned from")
    except (ModelError, KeyError, TypeError) as error:
        raise InputError(f"{path}: {error}; make it with `gridloop train SCENARIO --method identify`") from error
    return learned


def _faults(resolved: ResolvedScenario, episodes: Sequence[FaultEpisode], learned: WeightsFile) -> Faults:
    ensemble = Ensemble(resolved, episodes)
    record, machines, known = ensemble.run(), ensemble.machines, learned.weights["varies"] > 0
    x = exogenous_inputs(record)
    if x.shape[2] != len(known) or x[..., ~known].any():
        raise InputError(
            "the scenario has disturbances that are not in the learned plant's data; identify it on this scenario"
        )
    swing_hz2_s, voltage_pu2_s = uncontrolled_cost(ensemble, record)
    rest = [np.ones_like(machines.p_mw), machines.delta_degree, machines.vm_pu, machines.p_mw, machines.q_mvar]
    counted = record["bus.short_circuit_share"].max(axis=2) == 0
    swing_pu2_s = swing_hz2_s / machines.f_hz[0, 0] ** 2
    return Faults(
        x[..., known], np.hstack(rest), machines.sn_mva, nameplates(machines), swing_pu2_s, voltage_pu2_s, counted
    )
