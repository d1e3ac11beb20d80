"""The disturbance `outage`: a branch, a generator, an inverter or a battery is out of service."""

from cosim.disturbances.base import Block, Disturbance, Episode


class Outage(Disturbance):
    """An element is out of service. With a `rate`, each fails on its own, and `duration` is its repair time."""

    targets = ("line", "trafo", "gen", "sgen", "storage")
    each_element = on_or_off = True

    reported: bool = True
    """Whether it is reported to the controllers."""

    def apply(self, block: Block, episode: Episode) -> None:
        block.switch(f"{self.target}.in_service", episode, 0.0, self.reported)
