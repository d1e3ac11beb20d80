"""Forecast errors that vary within a day, from the learned models under `forecast.model`."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

import numpy as np

from agents.grid.arrays import Floats, Ints
from cosim.core.errors import Problem
from cosim.core.random_streams import Stream
from cosim.disturbances.learned_model import LearnedModel, open_learned, ratio
from cosim.scenario.model import Forecast


def check_error_models(forecast: Forecast) -> Iterator[Problem]:
    """The problems of `forecast.model`."""
    key, targets = ("forecast", "model"), set()
    for path in forecast.model or ():
        try:
            target = open_learned(path).about.target
        except ValueError as error:
            yield Problem(key, str(error))
            continue
        if target == "weather":
            yield Problem(key, f"{path} is a model of the temperature, whose forecast has no error; remove it")
        elif target in targets:
            yield Problem(key, f"has two models for {target}; keep one")
        targets.add(target)


def learned_error(model: LearnedModel, stream: Stream, edges_ms: Ints, zone: ZoneInfo) -> Floats:
    """The relative deviation of a large group of the model's series from its expected value, as (intervals,)."""
    both = model.over(edges_ms, zone, lambda day: np.hstack(list(model.group_day(stream, day))))
    return ratio(both[:, 0], both[:, 1]) - 1
