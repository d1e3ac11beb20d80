"""Paces the steps of a run that has a console."""

import time

from cosim.operation.status import RealtimeStatus
from cosim.simulation.build import ResolvedScenario

DEFAULT_STEPS_PER_S = 5.0
POLL_S = 0.05


class Timing:
    """The timing of a run without hardware, slow enough to be watched. A real-time run uses a subclass."""

    can_pause, can_pace, can_estop = True, True, False
    steps_per_s: float | None = None
    _began_s = -float("inf")

    def wait(self, step: int) -> None:
        """Returns when the step is due."""
        while (rate := self.steps_per_s) and (left_s := self._began_s + 1 / rate - time.monotonic()) > 0:
            time.sleep(min(left_s, POLL_S))
        self._began_s = time.monotonic()

    def hold(self, step: int) -> None:
        """Is called repeatedly while the run is paused before this step."""
        self._began_s = time.monotonic()

    def emergency_stop(self) -> None:
        """Trips all real devices. It is not called from the thread that runs the steps."""

    def halt(self) -> None:
        """Trips all real devices as the run ends. No reset is accepted afterwards."""

    def late_agents(self) -> set[int]:
        """The agents that have missed their last deadline."""
        return set()

    def status(self) -> RealtimeStatus | None:
        return None


def watchable(resolved: ResolvedScenario) -> Timing:
    """The timing at the scenario's `realtime.speed` if it gives one, and else at the default pace."""
    timing, realtime = Timing(), resolved.scenario.realtime
    at_speed = realtime.speed * 1000 / resolved.clock.step_ms
    timing.steps_per_s = at_speed if "speed" in realtime.model_fields_set else DEFAULT_STEPS_PER_S
    return timing
