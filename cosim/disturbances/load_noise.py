import numpy as np
from pydantic import Field

from cosim.chance import factor, mean_reverting
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.scenario.values import Seconds, written


class LoadNoise(Disturbance):
    """Each load wanders around its profile and comes back. Its mean and its power factor stay."""

    targets = ("load",)

    sigma: float = Field(0.1, ge=0, le=5)
    """The standard deviation, as a share of the load."""
    tau: Seconds = Field(written("1h"), gt=0)
    """The time in which a deviation falls to 1/e."""

    def apply(self, block: Block, episode: Episode) -> None:
        steps = np.flatnonzero(episode.active(block))
        if not len(steps):
            return
        shocks = episode.stream.normal(episode.index, block.edges_ms[steps, None])
        memory = np.exp(-block.site.clock.step_ms / 1000 / self.tau)
        z = mean_reverting(shocks, memory, episode.memory.get("z"))
        episode.memory["z"] = z[-1]
        scale = factor(z, self.sigma)
        for key in ("load.p_mw", "load.q_mvar"):
            block[key][np.ix_(steps, episode.rows)] *= scale
