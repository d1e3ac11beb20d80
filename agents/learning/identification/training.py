"""Fits the time-lagged recurrent network to recordings.

*Pure robust* training feeds the network its own predictions, and descends the error of the whole trajectory.
*One-step* training feeds it the measurements. All optimisers start from the same weights and follow the same stages.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.grid.arrays import Floats, Ints
from agents.identification.tlrn import MAX_INPUTS
from agents.learning.identification.data import Data, Layout, ProbingRecord, split_rows
from agents.learning.identification.optimisers import OPTIMISERS
from agents.learning.identification.problem import Problem, Stage
from agents.learning.identification.torch_tlrn import TorchTlrn, without_subnormals

HIDDEN, WHITENING_FLOOR = 96, 3e-3
ONE_STEP_FIRST = 0.15
"""The share of the training, at the start, that is one-step training."""


class TooManyInputs(ValueError):
    """The network is too large for the chosen optimiser."""


def by_updates(updates: int) -> list[float]:
    """The `schedule` of a training with this many updates."""
    return [update / updates for update in range(updates)]


@without_subnormals()
def identify(
    recordings: Sequence[ProbingRecord],
    layout: Layout,
    horizon: int,
    schedule: Iterable[float],
    seed: int,
    optimiser: str | None = None,
    one_step: bool = False,
    watch: Callable[[float, str], None] = lambda progress, words: None,
) -> tuple[dict[str, Floats], dict[str, Any]]:
    """Returns the weights, and the error `horizon` steps ahead on a fifth of the data that it did not learn from.

    `schedule` has the progress, from 0 to 1, before each update. The default `optimiser` is the error critic, or Adam
    for a network that is too large for it. Raises TooManyInputs.
    """
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng, data = np.random.default_rng(seed), Data(recordings, layout)
    split, inputs = split_rows(data, horizon), data.inputs(np.arange(1)).shape[1]
    optimiser = optimiser or ("error-critic" if inputs <= MAX_INPUTS else "adam")
    if inputs > MAX_INPUTS and optimiser in ("dekf", "error-critic"):
        raise TooManyInputs(f"{optimiser} takes up to {MAX_INPUTS} inputs, and this plant has {inputs}; use adam")
    held_out = rng.permutation(split.held_out)[:400]
    whitening, parameters = _first_guess(data, rng.permutation(split.learned)[:40_000])
    learner, tenths = OPTIMISERS[optimiser](Problem(data, split, horizon, rng, whitening, parameters)), 0

    @torch.no_grad()
    def ahead() -> Tensor:
        return data.errors(TorchTlrn(learner.weights()), held_out, horizon, free=True)

    for update, progress in enumerate(schedule):
        if int(10 * progress) > tenths:
            tenths = int(10 * progress)
            watch(progress, f"error {float(ahead()[-1].square().mean().sqrt()):.3f}")
        free = not one_step and progress >= ONE_STEP_FIRST
        # The free runs grow longer as the network becomes more accurate.
        steps = max(round(horizon * min(0.05 + 1.2 * progress**2, 1.0)), 1) if free else max(horizon // 2, 1)
        learner.update(Stage(update, progress, free, steps))
    errors, still = ahead(), data.before[held_out] - data.after[held_out + horizon - 1]
    found = {"error_ahead": errors[-1], "error_on_the_way": errors, "error_of_no_change": still}
    watch(1.0, f"error {float(errors[-1].square().mean().sqrt()):.3f}")
    weights = {name: values.detach().numpy() for name, values in learner.weights().items()}
    if inputs > MAX_INPUTS:  # It is only for learning online, and would be most of the file.
        del weights["whitening"]
    figures = {name: round(float(each.square().mean().sqrt()), 4) for name, each in found.items()}
    return weights, {"optimiser": optimiser, "steps_ahead": horizon} | figures


def _first_guess(data: Data, rows: Ints) -> tuple[Tensor, dict[str, Tensor]]:
    """The lags are correlated, so weights are learned on whitened inputs. The linear part starts as least squares."""
    inputs, outputs = data.inputs(rows).double(), data.after.shape[1]
    sizes, directions = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
    whitening = directions / (sizes.clamp(min=0) + WHITENING_FLOOR).sqrt()
    linear = (inputs @ whitening).T @ data.target[rows].double() / len(inputs)
    parameters = {
        "first": torch.cat([0.5 * torch.randn(len(linear), HIDDEN) / len(linear) ** 0.5, linear.float()], 1),
        "context": 0.1 * torch.randn(outputs, HIDDEN),
        "first_bias": 0.5 * torch.randn(HIDDEN),
        "second": torch.randn(HIDDEN, HIDDEN) / HIDDEN**0.5,
        "second_bias": 0.3 * torch.randn(HIDDEN),
        "last": torch.zeros(HIDDEN, outputs),
    }
    return whitening.float(), {name: values.requires_grad_() for name, values in parameters.items()}
