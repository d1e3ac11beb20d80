"""The disturbance `step`: a step change of load or generation."""

from typing import Self

from pydantic import Field, model_validator

from cosim.disturbances.base import Block, Disturbance, Episode

_SCALED = {"load": ("load.p_mw", "load.q_mvar"), "sgen": ("sgen.p_available_mw",), "gen": ("gen.p_mw",)}


class Step(Disturbance):
    """A step change in the power of a load, an inverter or a generator."""

    targets = tuple(_SCALED)

    scale: float | None = Field(None, ge=0, le=1e6)
    """A factor on its power. A load keeps its power factor."""
    p_mw: float | None = Field(None, ge=-1e6, le=1e6)
    """Active power added to each element, after the factor."""

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if self.scale is None and self.p_mw is None:
            raise ValueError("has no size; add `scale` or `p_mw`")
        return self

    def apply(self, block: Block, episode: Episode) -> None:
        share, keys = episode.share(block), _SCALED[self.target]
        if self.scale is not None:
            for key in keys:
                block[key][:, episode.rows] *= 1 + (self.scale - 1) * share
        if self.p_mw is not None:
            block[keys[0]][:, episode.rows] += (
                self.p_mw * share * block.grid_context.grid[self.target].in_service[episode.rows]
            )
