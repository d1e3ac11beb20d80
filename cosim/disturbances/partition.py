"""The disturbance `partition`: the communication network splits."""

import numpy as np

from cosim.disturbances.base import Block, Disturbance, Episode


class Partition(Disturbance):
    """The agents of `index` reach each other, but not the rest. With no `index`, each agent is on its own."""

    targets = ("agent",)
    on_or_off = True

    devices: bool = False
    """Whether they are also cut off from their own measurements and devices."""

    def apply(self, block: Block, episode: Episode) -> None:
        hit = np.ix_(episode.active(block), episode.rows)
        # Two agents can communicate if their `side` is equal. Adding random labels keeps that true when partitions
        # overlap.
        labels = episode.stream.uniform(episode.index if self.index is None else 0)
        block.extra("agent.side", "agent")[hit] += labels
        if self.devices:
            block.extra("agent.unplugged", "agent")[hit] = 1.0
