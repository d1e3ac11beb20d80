"""The disturbance `price_spike`: a change of price that no forecast shows."""

from typing import Self

from pydantic import Field, model_validator

from cosim.disturbances.base import Block, Disturbance, Episode


class PriceSpike(Disturbance):
    """The price jumps, and no forecast shows it. The export price stays at or below the import price."""

    targets = ("price",)

    scale: float | None = Field(None, ge=-1e6, le=1e6)
    """A factor on the price."""
    eur_per_kwh: float | None = Field(None, ge=-1e6, le=1e6)
    """Added to it, after the factor."""
    export: bool = False
    """Whether the export price jumps too."""

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if self.scale is None and self.eur_per_kwh is None:
            raise ValueError("has no size; add `scale` or `eur_per_kwh`")
        return self

    def apply(self, block: Block, episode: Episode) -> None:
        scale = 1.0 if self.scale is None else self.scale
        for side in ("import", "export") if self.export else ("import",):
            price = block[f"price.{side}_eur_per_kwh"]
            price += (price * (scale - 1) + (self.eur_per_kwh or 0.0)) * episode.share(block)
