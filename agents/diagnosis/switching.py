"""Topology estimation from switch reports that may be missing or wrong, branch sensors and stored switching states."""

from collections.abc import Iterator, Sequence

import numpy as np

from agents.diagnosis.causes import Cause
from agents.diagnosis.channels import Channels
from agents.diagnosis.hopfield import Hopfield
from agents.diagnosis.residuals import WINDOW, Residuals
from agents.grid.arrays import Bools, Floats
from agents.grid.circuit import components

MAX_BRANCHES = 4
_KEY = "switch.closed"
Change = tuple[str, int, float]


class SwitchStateEstimator:
    """Estimates the (switches,) positions, 1 for closed and 0 for open. `known` states are stored at the start."""

    def __init__(self, channels: Channels, known: Sequence[Floats]) -> None:
        self._channels, self._grid = channels, channels.grid
        self._estimated = self._filled = self._confirmed = self._grid.switch.closed * 1.0
        self._reports = self._confirmed_reports = self._estimated
        self.memory, self._quiet_steps = Hopfield(self._estimated), 0
        for state in known:
            self.memory.store(state)

    def filled(self, reports: Floats) -> Floats:
        """The reports, with the most probable position for each NaN.

        While no report changes, it is the previous one.
        """
        missing = np.isnan(reports)
        changed, self._reports = (np.abs(reports - self._reports) > 0.5).any(), reports
        recall = changed and missing.any()
        self._filled = self.memory.recall(reports, ~missing) if recall else np.where(missing, self._filled, reports)
        return self._filled

    def settle(self, closed: Floats, reports: Floats, quiet: bool) -> None:
        """Takes a step's estimate. A state that has had no symptom for WINDOW steps is stored."""
        self._quiet_steps = quiet * (self._quiet_steps * np.array_equal(closed, self._estimated) + 1)
        self._estimated = closed
        if quiet:
            self._confirmed, self._confirmed_reports = closed, reports
        if self._quiet_steps == WINDOW:
            self.memory.store(closed)

    def candidate_causes(self, residuals: Residuals) -> Iterator[Cause]:
        """The outages and switching operations that could explain these residuals."""
        grid, at = self._grid, self._channels.at
        circuit, closed, states = grid.circuit, residuals.fit.values[at[_KEY]], residuals.fit.states
        lines, count = len(grid.line), len(grid.line) + len(grid.trafo)
        loading = np.r_[at["line.loading_percent"], at["trafo.loading_percent"]]
        reading = residuals.snapshot.reading[loading]
        z = residuals.z[loading]
        mean = residuals.fit.expectation.mean[loading]
        de_energised = np.zeros(len(circuit.live), bool)
        de_energised[: len(grid.bus)] = (residuals.fit.lost & np.isnan(residuals.snapshot.reading))[at["bus.vm_pu"]]

        def branch(number: int) -> tuple[str, int]:
            return ("line", number) if number < lines else ("trafo", number - lines)

        running = np.concatenate([states["line.in_service"], states["trafo.in_service"]]) > 0
        connected = running & ~np.isin(np.arange(count), circuit.switch_branch[closed == 0])
        edge = de_energised[circuit.ends[:count]].sum(axis=1) == 1
        left = np.where(edge, -1, np.where((z < -4) & (reading < 0.6 * mean), reading / np.maximum(mean, 1e-9), 1))
        opened = [k for k in np.argsort(left, kind="stable").tolist() if connected[k] and left[k] < 1][:MAX_BRANCHES]
        joined = np.flatnonzero(~connected & (z > 4)).tolist()

        def closing(numbers: list[int]) -> list[Change]:
            switches = np.flatnonzero(np.isin(circuit.switch_branch, numbers) & (closed == 0)).tolist()
            repaired = [branch(number) for number in numbers if not running[number]]
            return [
                *((_KEY, row, 1.0) for row in switches),
                *((f"{name}.in_service", row, 1.0) for name, row in repaired),
            ]

        if joined:
            yield _switching(closing(joined))
        for number in opened:
            outage = Cause.outage(*branch(number))
            # A line that is open at one end only is still charged from the other.
            ends = [((_KEY, row, 0.0),) for row in np.flatnonzero(circuit.switch_branch == number).tolist()]
            yield from (outage, *map(_switching, ends))
            # If all buses still have a voltage, what it fed must have got another supply.
            for ties in [joined] if joined or de_energised.any() else self._other_supplies(number, connected, closed):
                yield from (_switching([*closing(ties), *more]) for more in (outage.changes, *ends) if ties)
        carrying = np.isin(circuit.switch_branch, joined)
        couplers = (circuit.switch_branch < 0) & (closed > 0) & (de_energised[circuit.switch_at].sum(axis=1) == 1)
        for row in np.flatnonzero(couplers)[:MAX_BRANCHES].tolist():
            yield _switching([(_KEY, row, 0.0)])

        # A report that has just changed is trusted, and a switch whose branch carries current is closed.
        reports = residuals.snapshot.reading[at[_KEY]]
        newly_reported = np.abs(reports - self._confirmed_reports) > 0.5
        recalled = self.memory.recall(
            np.where(carrying, 1.0, np.where(newly_reported, reports, closed)), newly_reported | carrying
        )
        for state in (recalled, self._confirmed):
            if rows := np.flatnonzero(state != closed).tolist():
                yield _switching([(_KEY, row, float(state[row])) for row in rows])

    def _other_supplies(self, opened: int, connected: Bools, closed: Floats) -> list[list[int]]:
        """Each open branch that would join the two sides of this one again."""
        circuit, count = self._grid.circuit, len(connected)
        on = np.concatenate([connected & (np.arange(count) != opened), circuit.in_service[count:]])
        couplers = circuit.switch_at[(circuit.switch_branch < 0) & (closed > 0)]
        sides = np.sort(
            components(len(circuit.live), np.concatenate([circuit.ends[on], couplers]))[circuit.ends[:count]]
        )
        ties = ~connected & (sides == sides[opened]).all(axis=1) & (sides[:, 0] != sides[:, 1])
        return [[number] for number in np.flatnonzero(ties)[:MAX_BRANCHES].tolist()]


def _switching(changes: Sequence[Change]) -> Cause:
    return Cause("switching", changes[0][0].split(".")[0], changes[0][1], changes=tuple(changes))
