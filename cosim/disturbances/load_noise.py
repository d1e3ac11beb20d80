"""The disturbance `load_noise`: mean-reverting random variation of loads."""

import numpy as np
from pydantic import Field

from agents.config.base import Seconds, written
from cosim.core.random_streams import factor
from cosim.disturbances.base import Block, Disturbance, Episode


class LoadNoise(Disturbance):
    """Each load varies at random around its profile, and reverts to it. Its mean and power factor do not change."""

    targets = ("load",)
    whole_steps = True

    sigma: float = Field(0.1, ge=0, le=5)
    """The standard deviation, as a share of the load."""
    tau: Seconds = Field(written("1h"), gt=0)
    """The time in which a deviation falls to 1/e."""
    correlation: float = Field(0.0, ge=0, le=1)
    """The correlation coefficient between any two loads."""

    def apply(self, block: Block, episode: Episode) -> None:
        scale = factor(episode.wander(block, self.tau, self.correlation), self.sigma)
        for key in ("load.p_mw", "load.q_mvar"):
            block[key][np.ix_(episode.active(block), episode.rows)] *= scale
