"""The disturbance `tariff`: new prices come into force during a run."""

from typing import Self

import numpy as np
from pydantic import model_validator

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import Clock
from cosim.core.values import Tariff
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.timeseries.profiles import DailyTariff


class NewTariff(Disturbance):
    """Other prices come into force, without notice. Of several tariffs, the one that began last holds."""

    targets = ("price",)
    on_or_off = True

    import_eur_per_kwh: Tariff | None = None
    """One price, or the price from each time of day on. Default: it stays."""
    export_eur_per_kwh: Tariff | None = None
    """The same for export."""
    reported: bool = True
    """Whether forecasts have it, once it is in force. If not, controllers see only each step's own price."""

    @model_validator(mode="after")
    def _has_prices(self) -> Self:
        if self.import_eur_per_kwh is None and self.export_eur_per_kwh is None:
            raise ValueError("has no prices; add `import_eur_per_kwh` or `export_eur_per_kwh`")
        return self

    def prices(self, clock: Clock, edges_ms: Ints) -> dict[str, Floats]:
        """The new prices in EUR/kWh by signal, each as (intervals, 1): the mean between consecutive edges."""
        return {
            f"price.{key}": DailyTariff(tariff, clock).means(edges_ms)
            for key in ("import_eur_per_kwh", "export_eur_per_kwh")
            if (tariff := getattr(self, key)) is not None
        }

    def apply(self, block: Block, episode: Episode) -> None:
        holds = episode.active(block)[:, None]
        for key, prices in self.prices(block.grid_context.clock, block.edges_ms).items():
            since_ms = block.extra(f"tariff.{key}.since_ms", "price", -np.inf)
            newest = holds & (since_ms <= episode.start_ms)
            block[key][newest], since_ms[newest] = prices[newest], episode.start_ms
