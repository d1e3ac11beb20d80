"""The disturbance `actuator`: an inverter or a battery is stuck, or follows its set-point with a lag."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from agents.config.base import AnyCase, Seconds
from cosim.disturbances.base import Block, Disturbance, Episode


class Actuator(Disturbance):
    """A device does not follow its set-point or its local rule. Its physical limits still hold."""

    targets = ("sgen", "storage")
    on_or_off = True

    fault: Annotated[Literal["stuck", "lag"], AnyCase]
    """`stuck` keeps the power of the step before. `lag` follows with a first-order lag."""
    tau: Seconds | None = Field(None, gt=0)
    """The time constant of the `lag`."""

    @model_validator(mode="after")
    def _fits_its_fault(self) -> Self:
        if (self.tau is None) == (self.fault == "lag"):
            raise ValueError("a lag needs `tau`; add it" if self.tau is None else "only a lag has a `tau`; remove it")
        return self

    def apply(self, block: Block, episode: Episode) -> None:
        tau_s, hit = (
            block.extra(f"actuator.{self.target}.tau_s", self.target),
            np.ix_(episode.active(block), episode.rows),
        )
        tau_s[hit] = np.maximum(tau_s[hit], self.tau or np.inf)
