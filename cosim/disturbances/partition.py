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
        # Agents talk if their sides are equal. A sum of random marks keeps that true when partitions overlap.
        marks = episode.stream.uniform(episode.index if self.index is None else 0)
        block.extra("agent.side", "agent")[hit] += marks
        if self.devices:
            block.extra("agent.unplugged", "agent")[hit] = 1.0
