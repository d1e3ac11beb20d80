"""The disturbance `crash`: an agent stops for a time."""

import numpy as np

from cosim.disturbances.base import Block, Disturbance, Episode


class Crash(Disturbance):
    """An agent is down: it receives, decides and sends nothing. With a `rate`, each crashes on its own."""

    targets = ("agent",)
    each_element = on_or_off = True

    forgets: bool = False
    """Whether it comes back with its initial state. Otherwise it gets back the state that it had."""

    def apply(self, block: Block, episode: Episode) -> None:
        hit = np.ix_(episode.active(block), episode.rows)
        block.extra("agent.crashed", "agent")[hit] = 1.0
        if self.forgets:
            block.extra("agent.wiped", "agent")[hit] = 1.0
