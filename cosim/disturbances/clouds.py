from collections.abc import Iterator

import numpy as np
from pydantic import Field

from agents.arrays import Ints
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.errors import Problem
from cosim.site import Site


class Clouds(Disturbance):
    """A cloud takes a share of the sun. With no `index` it shades all PV, and no wind or other source."""

    targets = ("sgen",)

    depth: float = Field(0.7, ge=0, le=1)
    """The share of the available power that it takes. Clouds that overlap multiply."""

    def rows(self, site: Site) -> Ints:
        return np.flatnonzero(site.solar) if self.index is None else super().rows(site)

    def check(self, site: Site) -> Iterator[Problem]:
        yield from super().check(site)
        if self.index is None and len(site.solar) and not site.solar.any():
            yield Problem(("target",), "no sgen of the grid has the type PV; name those to shade with `index`")

    def apply(self, block: Block, episode: Episode) -> None:
        block["sgen.p_available_mw"][:, episode.rows] *= 1 - self.depth * episode.share(block)
