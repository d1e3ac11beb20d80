"""The disturbance `voltage_sag`: a sag or a swell of the external grid's voltage."""

from pydantic import Field

from cosim.disturbances.base import Block, Disturbance, Episode


class VoltageSag(Disturbance):
    """The upstream voltage drops. A step that it covers only in part gets the mean voltage."""

    targets = ("ext_grid",)

    depth: float = Field(0.1, ge=-0.5, le=0.99)
    """The share of the voltage that is lost. A negative one is a swell."""

    def apply(self, block: Block, episode: Episode) -> None:
        block["ext_grid.vm_pu"][:, episode.rows] *= 1 - self.depth * episode.share(block)
