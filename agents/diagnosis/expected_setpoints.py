"""The set-points that reached the devices, from which the diagnoser knows what to expect of them."""

from collections.abc import Mapping

from agents.devices.hold import SetpointHold
from agents.grid.arrays import Bools, Signals
from agents.grid.signals import SWITCHING
from agents.grid.tables import Grid


class ExpectedSetpoints:
    """The diagnoser's copy of the devices' set-point hold."""

    def __init__(self, grid: Grid, period_steps: int) -> None:
        self._hold, self._step = SetpointHold.of_grid(grid, period_steps), 0
        self.switched: Signals = {}
        """The last step's commands to switches and breakers."""
        self.moved = False
        """Whether any set-point has ever taken the place of a different one."""

    @property
    def held(self) -> Signals:
        """The set-points in force. NaN means the local rule."""
        return self._hold.in_force

    def give(self, setpoints: Signals, released: Mapping[str, Bools]) -> None:
        """Call it once in every step, with the set-points that reached the devices and those that were withdrawn."""
        before, self.switched = self.held, {key: setpoints[key] for key in SWITCHING if key in setpoints}
        self._hold.release(released)
        after = self._hold.update(self._step, setpoints)
        # A comparison with NaN is false.
        self.moved = self.moved or any(
            ((after[key] < before[key]) | (after[key] > before[key])).any() for key in after.keys() & setpoints
        )
        self._step += 1
