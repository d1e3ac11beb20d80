"""The switching state, from reports that may be missing or wrong, the branches' own sensors and a memory of states."""

from collections.abc import Iterator, Sequence

import numpy as np

from agents.arrays import Floats
from agents.diagnosis.causes import Cause
from agents.diagnosis.channels import Channels
from agents.diagnosis.hopfield import Hopfield
from agents.diagnosis.monitor import WINDOW, Look

MOST_BRANCHES = 6
_KEY = "switch.closed"
Change = tuple[str, int, float]


class Switching:
    def __init__(self, channels: Channels, known: Sequence[Floats]) -> None:
        self._channels, self._grid = channels, channels.grid
        self._believed = self._filled = self._confirmed = self._grid.switch.closed * 1.0
        self._reports = self._confirmed_reports = self._believed
        self.memory, self._quiet = Hopfield(self._believed), 0
        for state in known:
            self.memory.store(state)

    def filled(self, reports: Floats) -> Floats:
        """The likeliest whole state. While no report changes, it is the one before."""
        missing = np.isnan(reports)
        changed, self._reports = (np.abs(reports - self._reports) > 0.5).any(), reports
        recall = changed and missing.any()
        self._filled = self.memory.recall(reports, ~missing) if recall else np.where(missing, self._filled, reports)
        return self._filled

    def settle(self, closed: Floats, reports: Floats, quiet: bool) -> None:
        """A state that the measurements have borne out for some steps is stored."""
        self._quiet = quiet * (self._quiet * np.array_equal(closed, self._believed) + 1)
        self._believed = closed
        if quiet:
            self._confirmed, self._confirmed_reports = closed, reports
        if self._quiet == WINDOW:
            self.memory.store(closed)

    def suspects(self, look: Look) -> Iterator[Cause]:
        grid, at = self._grid, self._channels.at
        circuit, closed, states = grid.circuit, look.fit.values[at[_KEY]], look.fit.states
        lines, count = len(grid.line), len(grid.line) + len(grid.trafo)
        loading = np.r_[at["line.loading_percent"], at["trafo.loading_percent"]]
        reading, z, mean = look.frame.reading[loading], look.z[loading], look.fit.expectation.mean[loading]
        dark = np.zeros(len(circuit.live), bool)
        dark[: len(grid.bus)] = (look.fit.lost & np.isnan(look.frame.reading))[at["bus.vm_pu"]]

        def branch(number: int) -> tuple[str, int]:
            return ("line", number) if number < lines else ("trafo", number - lines)

        running = np.concatenate([states["line.in_service"], states["trafo.in_service"]]) > 0
        whole = running & ~np.isin(np.arange(count), circuit.switch_branch[closed == 0])
        edge = dark[circuit.ends[:count]].sum(axis=1) == 1
        idle = (z < -4) & (reading < 0.3 * mean)
        opened = np.flatnonzero(whole & (edge | idle))
        opened = opened[np.argsort(z[opened] - 1e9 * edge[opened], kind="stable")][:MOST_BRANCHES].tolist()
        joined = np.flatnonzero(~whole & (z > 4)).tolist()
        outages = [Cause.outage(*branch(number)) for number in opened]
        yield from outages

        closing: list[Change] = [(f"{branch(k)[0]}.in_service", branch(k)[1], 1.0) for k in joined if not running[k]]
        carrying = np.isin(circuit.switch_branch, joined)
        closing += [(_KEY, row, 1.0) for row in np.flatnonzero(carrying & (closed == 0)).tolist()]
        for more in ((), *(outage.changes for outage in outages)) if closing else ():
            yield _switching([*closing, *more])
        couplers = (circuit.switch_branch < 0) & (closed > 0) & (dark[circuit.switch_at].sum(axis=1) == 1)
        for row in np.flatnonzero(couplers)[:MOST_BRANCHES].tolist():
            yield _switching([(_KEY, row, 0.0)])

        # A report that has just changed is news, and a switch whose branch carries current is closed.
        reports = look.frame.reading[at[_KEY]]
        news = np.abs(reports - self._confirmed_reports) > 0.5
        recalled = self.memory.recall(np.where(carrying, 1.0, np.where(news, reports, closed)), news | carrying)
        for state in (recalled, self._confirmed):
            if rows := np.flatnonzero(state != closed).tolist():
                yield _switching([(_KEY, row, float(state[row])) for row in rows])


def _switching(changes: Sequence[Change]) -> Cause:
    return Cause("switching", changes[0][0].split(".")[0], changes[0][1], changes=tuple(changes))
