"""The networks of a learned disturbance. A series is one customer or site, in shares of its own mean."""

import math

import torch
from torch import Tensor, nn

CODE, EMBEDDING, HIDDEN, HARMONICS = 12, 16, 64, 8
"""How many numbers describe a day, and a series; the width of a layer; and the harmonics of the time of day."""
MIN_LOG_STD = -3.0


def _layers(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, outputs)
    )


def _embedding(series: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(0.1 * torch.randn(series, EMBEDDING), freeze=False)


class Quantiles(nn.Module):
    """The distribution of a value, given its series, its time of day and the day's calendar inputs."""

    time_of_day: Tensor

    def __init__(self, series: int, slots: int, calendar: int, levels: int) -> None:
        super().__init__()
        harmonic = torch.arange(1, HARMONICS + 1)
        angle = 2 * math.pi * torch.arange(slots)[:, None] / slots * harmonic
        self.register_buffer("time_of_day", torch.cat([angle.sin(), angle.cos()], 1) / harmonic.sqrt().repeat(2))
        self.series, self.layers = _embedding(series), _layers(EMBEDDING + 2 * HARMONICS + calendar, levels)

    def forward(self, series: Tensor, slot: Tensor, calendar: Tensor) -> Tensor:
        """(rows, levels), ascending. A quantile below 0 stands for 0, so that a value can be exactly 0."""
        raw = self.layers(torch.cat([self.series(series), self.time_of_day[slot], calendar], -1))
        rising = nn.functional.softplus(raw[:, 1:] - 1).cumsum(-1)
        rising = torch.cat([torch.zeros_like(raw[:, :1]), rising], -1)
        return raw[:, :1] + rising - rising[:, rising.shape[1] // 2, None]

    def of_day(self, series: Tensor, calendar: Tensor) -> Tensor:
        """(series, slots, levels), on the day with these calendar inputs."""
        slots = len(self.time_of_day)
        series, slot = torch.broadcast_tensors(series[:, None], torch.arange(slots))
        rows = series.reshape(-1)
        found = self(rows, slot.reshape(-1), calendar.expand(rows.shape[0], -1))
        return found.reshape(-1, slots, found.shape[-1])


class EncoderDecoder(nn.Module):
    """A variational autoencoder between a day of normal scores and its *code*, a latent vector of a few numbers."""

    def __init__(self, series: int, slots: int, calendar: int) -> None:
        super().__init__()
        self.series = _embedding(series)
        self.encoder = _layers(2 * slots - 1 + EMBEDDING + calendar, 2 * CODE)
        self.decoder = _layers(3 * CODE + EMBEDDING + calendar, 2 * slots)
        self.linear_encoder, self.linear_decoder = nn.Linear(slots, CODE), nn.Linear(3 * CODE, slots, bias=False)

    def encode(self, scores: Tensor, series: Tensor, calendar: Tensor) -> tuple[Tensor, Tensor]:
        """The code's mean, and the logarithm of its noise's standard deviation. A score is NaN where it is unknown."""
        # The size of the changes tells a steady day from a fluctuating one.
        scores, changes = scores.nan_to_num(), scores.diff().abs().nan_to_num()
        mean, log_std = self.encoder(torch.cat([scores, changes, self.series(series), calendar], -1)).chunk(2, -1)
        return mean + self.linear_encoder(scores), log_std - 1

    def decode(self, codes: Tensor, series: Tensor, calendar: Tensor) -> tuple[Tensor, Tensor]:
        """Each score's mean, and the logarithm of its standard deviation.

        `codes` has those of the day before, the day itself and the day after, so that no step appears at midnight.
        """
        mean, raw = self.decoder(torch.cat([codes, self.series(series), calendar], -1)).chunk(2, -1)
        log_std = MIN_LOG_STD + (0.5 - MIN_LOG_STD) * (raw + 1).sigmoid()
        return mean + self.linear_decoder(codes), log_std


class Generator(nn.Module):
    """Turns white noise into a day: it gives the quantiles, and the fractional index of each value among them."""

    to_codes: Tensor
    to_residuals: Tensor
    code_mean: Tensor
    score_mean: Tensor
    score_std: Tensor
    score_levels: Tensor

    def __init__(
        self, quantiles: Quantiles, coder: EncoderDecoder, filters: tuple[Tensor, Tensor, Tensor], tail: float
    ) -> None:
        """`filters` are `to_codes`, `code_mean` and `to_residuals`. They take a row's shared noise, then its own.

        The own noise z of the residuals becomes sinh(`tail` z), which has heavy tails, as switching appliances have.
        """
        super().__init__()
        self.quantiles, self.coder, self.tail = quantiles, coder, tail
        for name, values in zip(("to_codes", "code_mean", "to_residuals"), filters, strict=True):
            self.register_buffer(name, values)
        for name in ("score_mean", "score_std", "score_levels"):
            self.register_buffer(name, None)

    def scores(self, series: Tensor, calendar: Tensor, day_noise: Tensor, slot_noise: Tensor) -> Tensor:
        """(rows, slots), about standard normal."""
        mean, log_std = self.coder.decode(self.code_mean + day_noise @ self.to_codes, series, calendar)
        shared, own = slot_noise.chunk(2, -1)
        own = (self.tail * own).sinh() / math.sqrt(math.expm1(2 * self.tail**2) / 2)
        return mean + log_std.exp() * (torch.cat([shared, own], -1) @ self.to_residuals)

    def calibrate(self, scores: Tensor, shares: Tensor) -> None:
        """Calibrates `places` so that these `shares` of the `scores` lie below the quantiles. NaN is ignored."""
        self.score_mean = scores.nanmean(0).nan_to_num()
        self.score_std = ((scores - self.score_mean) ** 2).nanmean(0).sqrt().nan_to_num(1.0).clamp(min=0.1)
        self.score_levels = ((scores - self.score_mean) / self.score_std).nanquantile(shares)

    def places(self, scores: Tensor) -> Tensor:
        """Where the scores lie among the quantiles: 0 at the first, 1 at the second, and so on."""
        above = ((scores - self.score_mean) / self.score_std)[..., None] - self.score_levels[:-1]
        return (above / (self.score_levels[1:] - self.score_levels[:-1])).clamp(0, 1).sum(-1)

    def forward(self, x: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The places of each row of `series`, and the quantiles of each of the `distinct` series."""
        calendar = x["calendar"].expand(x["series"].shape[0], -1)
        scores = self.scores(x["series"], calendar, x["day_noise"], x["slot_noise"])
        return self.places(scores), self.quantiles.of_day(x["distinct"], x["calendar"]).relu()
