"""Trains a learned disturbance in three steps.

1. Quantile regression gives each value's distribution, and so its normal score.
2. A stochastic encoder-decoder describes a day of scores by a noisy code. It minimises the negative log-likelihood of
   the scores plus the information in the code (its Kullback-Leibler divergence from a standard normal).
3. Linear filters give the codes, and what they leave unexplained, their correlation in time and between series.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor, nn

from agents.grid.arrays import Bools, Floats
from agents.learning.disturbances.filters import code_filter, covariances, residual_filter
from agents.learning.disturbances.networks import EncoderDecoder, Generator, Quantiles
from agents.learning.onnx_export import onnx_content

UPDATES = 4000
"""The default number of updates of the quantile network. The encoder-decoder gets half as many."""
RATE, WEIGHT_DECAY = 1e-2, 0.05
VALUES_PER_BATCH, DAYS_PER_BATCH = 768, 96
VALIDATED_VALUES, VALIDATED_DAYS, VALIDATIONS = 16_000, 1500, 20
CALIBRATION_VALUES = 400_000
TAILS = (0.01, 0.4, 0.7, 1.0, 1.3)


def train(
    values: Floats,
    calendar: Floats,
    validation: Bools,
    levels: Floats,
    alone_shared: bool,
    seed: int,
    updates: int,
    progress: Callable[[int, int], None],
) -> Generator:
    """Fits all three. `values` is (days, series, slots) of consecutive days, at least 0, NaN if unknown or held out.

    `calendar` has each day's inputs. The `validation` days only choose the update whose weights are kept. `levels` are
    the evenly spaced normal scores of the quantiles. For `alone_shared`, see `covariances`.
    """
    torch.manual_seed(seed)
    total = updates + (updates + 1) // 2
    inputs, checked = torch.tensor(calendar, dtype=torch.float32), torch.tensor(validation)
    known = torch.tensor(values, dtype=torch.float32)
    quantiles = _fit_quantiles(known, inputs, checked, levels, updates, lambda done: progress(done, total))
    with torch.no_grad():
        series = torch.arange(values.shape[1])
        scores = [
            normal_scores(day, quantiles.of_day(series, x).numpy(), levels)
            for day, x in zip(values, inputs, strict=True)
        ]
    known = torch.tensor(np.array(scores), dtype=torch.float32)
    coder = _fit_coder(known, inputs, checked, total - updates, lambda done: progress(updates + done, total))
    with torch.no_grad():
        filters = _filters(coder, known, inputs, alone_shared)
        return _calibrated([Generator(quantiles, coder, filters, tail) for tail in TAILS], known, inputs, levels)


def normal_scores(values: Floats, quantiles: Floats, levels: Floats) -> Floats:
    """Where each value lies among its `quantiles`, in standard deviations. NaN for a 0 that was almost certain."""
    below = ((quantiles <= values[..., None]).sum(-1, keepdims=True) - 1).clip(0, len(levels) - 2)
    low, high = (np.take_along_axis(quantiles, below + k, -1)[..., 0] for k in (0, 1))
    scores = levels[below[..., 0]] + (values - low) / (high - low + 1e-9) * (levels[1] - levels[0])
    # All zeros of a time share the middle of their ranks.
    zero_share = ndtr(scores)
    scores = np.where(values > 0, scores, np.where(zero_share < 0.9, ndtri(zero_share / 2), np.nan))
    return scores.clip(levels[0], levels[-1])


def _descend(
    net: nn.Module,
    loss: Callable[[Tensor], Tensor],
    cases: Tensor,
    validation: Tensor,
    sizes: tuple[int, int],
    updates: int,
    progress: Callable[[int], None],
) -> None:
    """Minimises the `loss` of rows of `cases`, which begin with their day, and keeps the weights that validate best.

    `sizes` is the number of cases in a batch, and in a validation.
    """
    cases = cases[torch.randperm(len(cases))]
    validates = validation[cases[:, 0]]
    fitted, validated = cases[~validates], cases[validates][: sizes[1]]
    optimiser = torch.optim.AdamW(net.parameters(), RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    lowest, best = np.inf, copy.deepcopy(net.state_dict())
    for update in range(1, updates + 1):
        optimiser.zero_grad()
        loss(fitted[torch.randint(len(fitted), sizes[:1])]).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        if (updates - update) % max(updates // VALIDATIONS, 1) == 0:
            with torch.no_grad():
                if (found := float(loss(validated))) < lowest:
                    lowest, best = found, copy.deepcopy(net.state_dict())
        progress(update)
    net.load_state_dict(best)


def _fit_quantiles(
    values: Tensor, calendar: Tensor, validation: Tensor, levels: Floats, updates: int, progress: Callable[[int], None]
) -> Quantiles:
    net = Quantiles(values.shape[1], values.shape[2], calendar.shape[1], len(levels))
    share = torch.tensor(ndtr(levels), dtype=torch.float32)
    # Without these weights, the tails would count for almost nothing.
    weight = (share * (1 - share)).rsqrt()

    def pinball_loss(cases: Tensor) -> Tensor:
        day, series, slot = cases.T
        value, quantiles = values[day, series, slot, None], net(series, slot, calendar[day])
        error = value - torch.where(value > 0, quantiles, quantiles.relu())
        return (weight * torch.maximum(share * error, (share - 1) * error)).mean()

    sizes = VALUES_PER_BATCH, VALIDATED_VALUES
    _descend(net, pinball_loss, values.isfinite().nonzero(), validation, sizes, updates, progress)
    return net


def _fit_coder(
    scores: Tensor, calendar: Tensor, validation: Tensor, updates: int, progress: Callable[[int], None]
) -> EncoderDecoder:
    net = EncoderDecoder(scores.shape[1], scores.shape[2], calendar.shape[1])

    def loss(cases: Tensor) -> Tensor:
        day, series = cases.T
        days, each = _with_neighbours(day, len(scores)), series[:, None].expand(-1, 3)
        mean, log_std = net.encode(scores[days, each], each, calendar[days])
        information = ((mean**2 + (2 * log_std).exp() - 1) / 2 - log_std)[:, 1].sum()
        codes = mean + log_std.exp() * torch.randn_like(mean)
        mean, log_std = net.decode(codes.flatten(1), series, calendar[day])
        target = scores[day, series]
        negative_log_likelihood = ((target.nan_to_num() - mean) / log_std.exp()) ** 2 / 2 + log_std
        return ((negative_log_likelihood * target.isfinite()).sum() + information) / target.numel()

    cases = scores.isfinite().any(-1).nonzero()
    _descend(net, loss, cases, validation, (DAYS_PER_BATCH, VALIDATED_DAYS), updates, progress)
    return net


def _with_neighbours(day: Tensor, days: int) -> Tensor:
    return (day[:, None] + torch.arange(-1, 2)).clamp(0, days - 1)


def _filters(
    coder: EncoderDecoder, scores: Tensor, calendar: Tensor, alone_shared: bool
) -> tuple[Tensor, Tensor, Tensor]:
    days, count, _ = scores.shape
    series, inputs = torch.arange(count).expand(days, -1), calendar[:, None].expand(-1, count, -1)
    mean, log_std = coder.encode(scores, series, inputs)
    # Independent noise in the codes would make the series less alike than they are.
    shared, own = covariances(scores.transpose(1, 2).reshape(-1, count, 1).numpy(), 0, alone_shared)
    alike = np.clip(shared / (shared + own), 0, 1).item()
    noise = alike**0.5 * torch.randn_like(mean[:, :1]) + (1 - alike) ** 0.5 * torch.randn_like(mean)
    codes, known = mean + log_std.exp() * noise, scores.isfinite().any(-1)
    around = codes[_with_neighbours(torch.arange(days), days)].transpose(1, 2).flatten(2)
    mean, log_std = coder.decode(around, series, inputs)
    residuals, centre = (scores - mean) / log_std.exp(), codes[known].mean(0)
    to_codes = code_filter((codes - centre).where(known[..., None], torch.nan).double().numpy(), alone_shared)
    to_residuals = residual_filter(residuals.double().numpy(), alone_shared)
    return torch.tensor(to_codes).float(), centre.repeat(3), torch.tensor(to_residuals).float()


def _calibrated(generators: list[Generator], scores: Tensor, calendar: Tensor, levels: Floats) -> Generator:
    """Calibrates each generator, and returns the one whose changes from slot to slot are most like the `scores`'."""
    cases = scores.isfinite().any(-1).nonzero()
    day, series = cases[torch.randint(len(cases), (CALIBRATION_VALUES // scores.shape[2],))].T
    real = scores[day, series]
    noise = [torch.randn(len(day), len(each)) for each in (generators[0].to_codes, generators[0].to_residuals)]

    def changes(values: Tensor) -> Floats:
        return np.sort(values.diff().abs()[real.diff().isfinite()].numpy())

    def mismatch(generator: Generator) -> float:
        drawn = generator.scores(series, calendar[day], *noise)
        generator.calibrate(drawn.where(real.isfinite(), torch.nan), torch.tensor(ndtr(levels)).float())
        return np.abs(changes(generator.places(drawn) * (levels[1] - levels[0])) - changes(real)).sum()

    return min(generators, key=mismatch)


def export(generator: Generator, calendar: int, key: str, about: Mapping[str, Any]) -> bytes:
    """The content of the ONNX file, with `about` as its metadata `key`. `calendar` is a number of inputs."""
    noise = {"day_noise": generator.to_codes, "slot_noise": generator.to_residuals}
    x = {"series": torch.zeros(3, dtype=torch.long)} | {name: torch.zeros(3, len(to)) for name, to in noise.items()}
    shapes: dict[str, Any] = dict.fromkeys(x, {0: torch.export.Dim("rows")})  # noqa: RUF024
    x |= {"distinct": torch.zeros(2, dtype=torch.long), "calendar": torch.zeros(calendar)}
    shapes |= {"distinct": {0: torch.export.Dim("distinct_series")}, "calendar": {}}
    return onnx_content(generator.eval(), x, shapes, ["places", "quantiles"], key, about)
