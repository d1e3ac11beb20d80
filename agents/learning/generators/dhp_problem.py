"""DHP for the machines' swing, through a learned plant.

The state is that of the plant and of all agents. Its entries are strongly correlated, so the critic works on its
principal components, x, and the remainder is treated as a constant.

One step of DHP is a stretch of STRETCH periods under the actor's feedback, as a period alone is so short that the
critic would need thousands of updates to see a swing ahead.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from agents.generators.agent import UNITS
from agents.grid.arrays import Floats
from agents.identification.tlrn import STILL
from agents.interface.controller import SIGNAL_LIMIT_PU
from agents.learning.generators.multi_agent_actor import MultiAgentActor
from agents.learning.identification.torch_tlrn import TorchTlrn
from agents.learning.methods.plant import State

STRETCH, COMPONENTS = 70, 32
COSTATE_UNIT = 0.1
SCALE = 10.0
"""The cost of an episode with no control."""
DRIFT_WEIGHT, EFFORT_PER_S, JERK_PER_S, SATURATION_PER_S, SENSOR_NOISE = 0.0005, 0.0007, 0.004, 0.0002, 0.003
GOVERNOR_PER_S, OFFSET_PER_S = 0.004, 0.03
"""Weights on the governor's signal and on its mean over a stretch. An offset damps nothing; at no cost, the actor
drives a slow cycle of frequency and voltage that is longer than any episode."""
FAULT_FREE_SHARE, FAULT_FREE_EFFORT_PER_S = 0.12, 0.05
"""Some episodes have no fault, and in these any signal is costly. Otherwise the actor's gain grows until the loop
oscillates in the steady state, which the transient of a fault hides for longer than an episode lasts."""
RESPONSE_S = 1.5


@dataclass(frozen=True)
class Faults:
    """The episodes to train on, along each array's first axis."""

    exogenous_inputs: Floats
    """(episodes, steps, columns): the learned plant's X."""
    rest: Floats
    """Y in the steady state: speed, angle, voltage, power and reactive power, each of all machines."""
    sn_mva: Floats
    nameplates: Floats
    swing_pu2_s: float
    voltage_pu2_s: float
    """The mean integrals of the squared speed deviation (`swing_pu2_s`) and voltage error, without control."""
    counted: Floats
    """(episodes, steps): whether the voltage error counts."""


class Swing:
    """The machines' swing as a `Plant`. Its action is the actor itself, which it runs for `STRETCH` periods."""

    def __init__(
        self, plant: TorchTlrn, agents: MultiAgentActor, faults: Faults, voltage_weight: float, delayed_share: float
    ) -> None:
        self._plant, self._agents, self._faults, self._delayed_share = plant, agents, faults, delayed_share
        self._machines = count = faults.sn_mva.shape[1]
        w = plant.weights
        self._exogenous_inputs = nn.functional.pad(_tensor(faults.exogenous_inputs) / w["x_unit"], (0, 0, 0, STRETCH))
        self._counted = nn.functional.pad(_tensor(faults.counted), (0, STRETCH), value=1.0)
        self._y_unit = w["y_unit"].reshape(5, count)
        rating = np.ones((count, len(UNITS)))
        rating[:, 1::2] = faults.sn_mva[0, :, None]
        # From the plant's Y to the agents' readings, which are of its speed, power, voltage and reactive power.
        self._to_readings = torch.zeros(5, count, count, len(UNITS))
        for reading, row in enumerate((0, 3, 2, 4)):
            self._to_readings[row, :, :, reading] = torch.diag(
                self._y_unit[row] / _tensor((rating * UNITS)[:, reading])
            )
        self._to_readings = self._to_readings.reshape(5 * count, -1)
        self._per_limit = SIGNAL_LIMIT_PU / w["u_unit"] * (w["u_unit"] >= STILL)
        self._weights = 1 / faults.swing_pu2_s, voltage_weight / faults.voltage_pu2_s
        kept = 7 * count + w["ceilings"].numel()
        self._at_rest = {"y": torch.zeros(1, 5 * count), "r": torch.zeros(1, len(w["shares"]), kept)}
        self._at_rest |= agents.at_rest(1, count)
        self._size = sum(part.numel() for part in self._at_rest.values())
        self._expand = torch.zeros(COMPONENTS, self._size)
        self._find_components()

    def start(self, count: int, perfect: bool = False) -> State:
        """`count` initial states. Unless `perfect`, a share of them has faulty communication.

        Of those, a third loses all messages, a third delays them, and a third also delays readings and signals.
        """
        episode, depth = torch.randint(len(self._exogenous_inputs), (count,)), self._agents.depth
        kind = np.where(torch.rand(count).numpy() < self._delayed_share * (not perfect), torch.randint(3, (count,)), -1)
        late = torch.randint(1, depth + 2, (count,)).clamp(max=depth - 1).numpy()
        links = self._agents.links(
            self._faults.nameplates[episode.numpy()], late * (kind == 2), (late - 1) * (kind > 0), kind != 0
        )
        clock = {"step": torch.zeros(count, dtype=torch.long), "over": torch.zeros(count, dtype=torch.bool)}
        at_rest = {"x": torch.zeros(count, COMPONENTS), "rest": torch.zeros(count, self._size)}
        fault_free = 1.0 * (torch.rand(count) < FAULT_FREE_SHARE * (not perfect))
        return at_rest | {"episode": episode, "fault_free": fault_free} | clock | links

    def step(self, state: State, action: MultiAgentActor) -> tuple[Tensor, State]:
        steps = state["step"] + torch.arange(STRETCH)[:, None]
        exogenous_inputs = self._exogenous_inputs[state["episode"], steps] * (1 - state["fault_free"][:, None])
        whole, ys, signals, logits = self._run(state, exogenous_inputs, SENSOR_NOISE)
        speed, vm = (ys.unflatten(-1, (5, -1))[:, :, row] * self._y_unit[row] for row in (0, 2))
        drift = speed.mean(-1, keepdim=True)
        swing = (speed - drift).square().sum(-1) + DRIFT_WEIGHT * self._machines * drift[..., 0].square()
        voltage = vm.square().sum(-1) * self._counted[state["episode"], steps]
        effort = (EFFORT_PER_S + FAULT_FREE_EFFORT_PER_S * state["fault_free"]) * signals.square().mean((0, 2, 3))
        effort = effort + JERK_PER_S * signals.diff(dim=0).square().mean((0, 2, 3))
        effort = effort + SATURATION_PER_S * (logits.abs() - 2.5).relu().square().mean((0, 2, 3))
        governor = signals[..., 1]
        effort = (
            effort + GOVERNOR_PER_S * governor.square().mean((0, 2)) + OFFSET_PER_S * governor.mean(0).square().mean(1)
        )
        cost = (self._weights[0] * swing + self._weights[1] * voltage).sum(0) + effort * STRETCH
        x, step = whole @ self._reduce, state["step"] + STRETCH
        over = step >= self._exogenous_inputs.shape[1] - STRETCH
        return SCALE * self._agents.period_s * cost, state | {
            "x": x,
            "rest": (whole - x @ self._expand).detach(),
            "step": step,
            "over": over,
        }

    def unit(self, state: State) -> Tensor:
        return torch.tensor(COSTATE_UNIT)

    @torch.no_grad()
    def response(self) -> Floats:
        """(steps, 2): the impulse response of a machine's speed, relative to the mean, to each of its two logits."""
        count, steps, pulse = self._machines, round(RESPONSE_S / self._agents.period_s), 0.05
        nudge = torch.zeros(steps, 2 * count, count, 2)
        nudge[0] = pulse * torch.eye(2 * count).reshape(-1, count, 2)
        quiet = torch.zeros(steps, 2 * count, self._exogenous_inputs.shape[2])
        speed = self._run(self.start(2 * count, perfect=True), quiet, 0.0, nudge)[1][..., :count] * self._y_unit[0]
        ahead = (speed - speed.mean(-1, keepdim=True)).unflatten(1, (count, 2)).diagonal(dim1=1, dim2=3)
        return (ahead.mean(-1) / pulse / UNITS[0]).numpy()

    @torch.no_grad()
    def cost_of(self, agents: MultiAgentActor) -> float:
        """The cost of the first two stretches with perfect communication, relative to an episode without control."""
        with torch.random.fork_rng():
            torch.manual_seed(0)
            first, state = self.step(self.start(32, perfect=True), agents)
            return float((first + self.step(state, agents)[0]).mean()) / SCALE

    @torch.no_grad()
    def _find_components(self) -> None:
        """Finds the principal components from episodes under random signals, each scaled to unit variance."""
        state, seen = self.start(96), []
        for steps in torch.arange(min(150, self._exogenous_inputs.shape[1])).split(10):
            nudge = torch.randn(96, self._machines, 2).expand(len(steps), -1, -1, -1)
            state["rest"] = self._run(state, self._exogenous_inputs[state["episode"], steps[:, None]], 0.0, nudge)[0]
            seen.append(state["rest"])
        _, sizes, directions = torch.linalg.svd(torch.cat(seen[1:]), full_matrices=False)
        spread = (sizes[:COMPONENTS, None] / len(torch.cat(seen[1:])) ** 0.5).clamp(min=1e-3)
        self._expand, self._reduce = directions[:COMPONENTS] * spread, (directions[:COMPONENTS] / spread).T

    def _run(
        self, state: State, exogenous_inputs: Tensor, noise: float, nudges: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the whole state at the end, and each period's Y, signals and logits."""
        pieces = (state["x"] @ self._expand + state["rest"]).split([x.numel() for x in self._at_rest.values()], 1)
        memory = {k: x.reshape(-1, *part.shape[1:]) for (k, part), x in zip(self._at_rest.items(), pieces, strict=True)}
        y, r, net = memory.pop("y"), memory.pop("r"), self._agents.primed(state)
        bias, rows = self._plant.bias(_tensor(self._faults.rest)[state["episode"]]), []
        errors = noise * torch.randn(len(exogenous_inputs), len(y), self._to_readings.shape[1])
        for step, (x, error) in enumerate(zip(exogenous_inputs, errors, strict=True)):
            reading = torch.addmm(error, y, self._to_readings).unflatten(1, (self._machines, -1))
            memory, signals, logits = self._agents.act(memory, net, reading, None if nudges is None else nudges[step])
            y, r = self._plant.step(y, r, signals.transpose(1, 2).flatten(1) * self._per_limit, x, bias)
            rows.append((y, signals, logits))
        ys, all_signals, all_logits = (torch.stack(column) for column in zip(*rows, strict=True))
        memory |= {"y": y, "r": r}
        return torch.cat([memory[name].flatten(1) for name in self._at_rest], 1), ys, all_signals, all_logits


class Critic(nn.Module):
    """The critic λ(x), for all machines together. Near the steady state J is quadratic, so λ has a linear part."""

    def __init__(self, hidden: int = 64) -> None:
        super().__init__()
        self.linear, self.last = nn.Linear(COMPONENTS, COMPONENTS, bias=False), nn.Linear(hidden, COMPONENTS)
        self.first = nn.Linear(COMPONENTS, hidden)
        for values in (*self.linear.parameters(), *self.last.parameters()):
            nn.init.zeros_(values)

    def forward(self, state: State) -> Tensor:
        x = state["x"].detach()
        return COSTATE_UNIT * (self.linear(x) + 0.3 * self.last(self.first(x).tanh() - self.first.bias.tanh()))


def _tensor(values: Floats) -> Tensor:
    return torch.as_tensor(np.asarray(values), dtype=torch.float32)
