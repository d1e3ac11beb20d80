"""Probability distributions for the numbers of a disturbance, which are drawn anew for each episode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.config.suggestions import suggest
from agents.grid.arrays import Floats
from cosim.core.random_streams import factor

FORMS = {
    "uniform": "[low, high]",
    "normal": "[mean, standard deviation]",
    "lognormal": "[mean, standard deviation]",
    "exponential": "mean",
    "choice": "[one, another, …]",
}


@dataclass(frozen=True)
class Distribution:
    """One of `FORMS` with its arguments, in the unit of the key that it stands for."""

    name: str
    arguments: tuple[float, ...]

    @classmethod
    def parse(cls, data: dict[str, Any], number: Callable[[Any], Any]) -> "Distribution":
        """Reads `{name: arguments}`. `number` reads one argument, with the unit and the bounds of its key."""
        if len(data) != 1 or (name := str(next(iter(data))).lower()) not in FORMS:
            raise ValueError(f"expected a number or one distribution; {suggest(next(iter(data), ''), FORMS)}")
        given = next(iter(data.values()))
        arguments = tuple(number(value) for value in (given if isinstance(given, list | tuple) else [given]))
        wanted = {"exponential": 1, "choice": max(len(arguments), 1)}.get(name, 2)
        fits = len(arguments) == wanted and all(isinstance(value, float) for value in arguments)
        if fits and name != "choice":
            lowest = {"uniform": arguments[0], "normal": 0.0}.get(name)
            fits = min(arguments) > 0 if lowest is None else arguments[1] >= lowest
        if not fits:
            raise ValueError(f"write it as {{{name}: {FORMS[name]}}}")
        return cls(name, arguments)

    def quantile(self, u: Floats, low: float, high: float) -> Floats:
        """The values at the probabilities `u`. A normal one is truncated to the bounds; others are clipped."""
        from scipy.special import ndtr, ndtri  # Slow to import.

        a, b = self.arguments[0], self.arguments[-1]
        match self.name:
            case "uniform":
                values = a + u * (b - a)
            case "normal" if b > 0:
                first, last = ndtr((low - a) / b), ndtr((high - a) / b)
                values = a + b * ndtri(first + u * (last - first))
            case "lognormal":
                values = a * factor(ndtri(u), b / a)
            case "exponential":
                values = -a * np.log(u)
            case "choice":
                values = np.array(self.arguments)[(u * len(self.arguments)).astype(int)]
            case _:
                values = np.full(np.shape(u), a)
        return values.clip(low, high)
