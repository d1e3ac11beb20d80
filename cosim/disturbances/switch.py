"""The disturbance `switch`: a switch opens or closes."""

from cosim.disturbances.base import Block, Disturbance, Episode


class Switch(Disturbance):
    """A switch changes its position, and returns afterwards. With a `rate`, each does so on its own."""

    targets = ("switch",)
    each_element = on_or_off = True

    closed: bool | None = None
    """The position that it takes. Default: the opposite of its position in the grid's data."""
    reported: bool = True
    """Whether it is reported to the controllers."""

    def apply(self, block: Block, episode: Episode) -> None:
        closed = ~block.grid_context.grid.switch.closed[episode.rows] if self.closed is None else self.closed
        block.switch("switch.closed", episode, closed, self.reported)
