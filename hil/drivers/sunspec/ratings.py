"""Reads a SunSpec device's ratings from whichever of its models has them."""

import math
from collections.abc import Mapping
from typing import TypeAlias

from hil.drivers.sunspec.models import ModelBlock, family_of

Ratings: TypeAlias = Mapping[str, float]
"""By the keys of `SOURCES`, in W, var, VA, Wh and V. All are positive, or NaN."""
SOURCES = {
    "w": ((702, "WMax"), (702, "WMaxRtg"), (121, "WMax"), (120, "WRtg")),
    "va": ((702, "VAMax"), (702, "VAMaxRtg"), (121, "VAMax"), (120, "VARtg")),
    "inject": ((702, "VarMaxInj"), (702, "VarMaxInjRtg"), (121, "VArMaxQ1"), (120, "VArRtgQ1")),
    "absorb": ((702, "VarMaxAbs"), (702, "VarMaxAbsRtg"), (121, "VArMaxQ4"), (120, "VArRtgQ4")),
    "charge": ((702, "WChaRteMax"), (702, "WChaRteMaxRtg"), (124, "WChaMax"), (120, "MaxChaRte")),
    "discharge": ((702, "WDisChaRteMax"), (702, "WDisChaRteMaxRtg"), (120, "MaxDisChaRte"), (124, "WChaMax")),
    "wh": ((713, "WHRtg"), (120, "WHRtg"), (802, "WHRtg")),
    "v": ((702, "VNom"), (702, "VNomRtg")),
}
"""The models and fields of each rating. `inject` and `absorb` are reactive powers, `charge` and `discharge` active.

A setting comes before the rating that it lowers, as percentages refer to the setting.
"""
_FALLBACKS = {"absorb": "inject", "inject": "absorb", "charge": "w", "discharge": "w"}


def ratings_of(blocks: Mapping[int, ModelBlock], family: int = 700) -> Ratings:
    """The device's ratings. The models of the given series are asked first."""
    ratings = {}
    for key, sources in SOURCES.items():
        ordered = sorted(sources, key=lambda source: family_of(source[0]) != family)
        values = (abs(blocks[model].get(name)) for model, name in ordered if model in blocks)
        ratings[key] = next((value for value in values if value > 0), math.nan)
    return ratings | {key: ratings[other] for key, other in _FALLBACKS.items() if math.isnan(ratings[key])}
