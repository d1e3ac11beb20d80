"""What is limited and measured on a three-phase grid, as linear maps of the nodes' voltages.

The maps are sparse matrices with a column for each supplied node and a last one for the ground, so they take `v[:-1]`.
Voltages are numbered 3·bus + phase. Loadings are numbered 4·branch + phase, where the neutral is the fourth.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from agents.grid.arrays import Complexes, Floats, Ints
from agents.grid.objective import BRANCHES
from agents.grid.phases import ELEMENT_TABLES, NEUTRAL, PHASES
from agents.grid.signals import by_phase
from agents.grid.skeleton import skeleton_of
from agents.powerflow.limits import Limits, Ranges, source_ranges
from agents.powerflow.phase_flow import PhaseFlow
from agents.powerflow.phase_topology import conductor_phases

POSITIVE = np.exp(2j * np.pi / 3 * np.arange(3)) / 3
"""The positive sequence is the sum of the phases times this. Its conjugate gives the negative sequence."""
_METERED = {"line": "_from", "trafo": "_hv", "ext_grid": ""}


class PhaseQuantities:
    """The voltages at customers, the conductors' currents and the sources' powers of one switching state."""

    def __init__(self, flow: PhaseFlow) -> None:
        self._flow, self._grid, phases, network = flow, flow.grid, flow.phases, flow.network
        conductors, entries, width = phases.conductors, phases.admittances, network.size + 1
        nodes, references, scale = (part.ravel() for part in flow.bus_pairs)
        self.has_voltage = (nodes < width) & (references < width)
        at = np.flatnonzero(self.has_voltage)
        values, places = np.append(scale[at], -scale[at]) + 0j, (np.tile(at, 2), np.append(nodes[at], references[at]))
        self.voltages = csr_array((values, places), (len(nodes), width))
        """The map to each phase's voltage at each bus."""
        places = entries.to, network.conductor_node[entries.of]
        self.currents = csr_array((network.y, places), (len(conductors.node), width))
        """The map to each conductor's current. An external grid's lacks the part that its own voltage drives."""

        table = phases.element_table[conductors.element]
        is_source = table == ELEMENT_TABLES.index("ext_grid")
        self.source_conductors: Ints = np.flatnonzero(is_source)
        self.source_of: Ints = phases.element_row[conductors.element[is_source]]
        """The external grid of each of them."""
        passive = ~is_source[entries.to]
        places = tuple(network.conductor_node[[entries.to[passive], entries.of[passive]]])
        self.passive_admittance = csr_array((network.y[passive], places), (width, width))
        """The map to the current that branches and shunts take from each node."""

        self._branches = sum(len(self._grid[name]) for name in BRANCHES)
        place = (NEUTRAL + 1) * conductors.element + conductor_phases(phases)
        rated = (conductors.percent > 0) & (conductors.element < self._branches) & network.energised[conductors.element]
        self._rated = np.flatnonzero(rated)[np.argsort(place[rated], kind="stable")]
        self._loaded, first, count = np.unique(place[self._rated], return_index=True, return_counts=True)
        self._members = self._rated[first[:, None] + np.minimum(np.arange(count.max(initial=1)), count[:, None] - 1)]
        self._is_limited = np.isfinite(phases.max_unbalance_percent)

    def limited(self, v: Complexes) -> tuple[Floats, Floats, Floats]:
        """All voltages, loadings and, if it is limited, each bus's unbalance, in pu. NaN where there is none."""
        phasors, loading = self.phasors(v), np.full((NEUTRAL + 1) * self._branches, np.nan)
        loading[self._loaded] = self._loading_pu(v)[self._members].max(axis=1)
        unbalance = np.divide(*np.abs(self.sequences(phasors))) if self._is_limited else np.zeros(0)
        return np.abs(phasors), loading, unbalance

    def phasors(self, v: Complexes) -> Complexes:
        """Each phase's voltage at each bus; NaN where it has none."""
        return np.where(self.has_voltage, self.voltages @ v[:-1], np.nan)

    @staticmethod
    def sequences(phasors: Complexes) -> tuple[Complexes, Complexes]:
        """The negative and the positive sequence of each bus's voltages."""
        by_bus = phasors.reshape(-1, len(PHASES))
        return by_bus @ POSITIVE.conj(), by_bus @ POSITIVE

    def _loading_pu(self, v: Complexes) -> Floats:
        return np.abs(self.currents @ v[:-1]) * self._flow.phases.conductors.percent / 100

    def most_loaded(self, v: Complexes, places: Ints) -> Ints:
        """For each of these loadings, the conductor that decides it."""
        members = self._members[np.searchsorted(self._loaded, places)]
        return members[np.arange(len(members)), self._loading_pu(v)[members].argmax(axis=1)]

    def source_mva(self, v: Complexes, source_vm_pu: Floats) -> Complexes:
        """What each external grid feeds in, and then 0 for each generator, of which none is in service."""
        at, total = self.source_conductors, np.zeros(len(self._grid.ext_grid) + len(self._grid.gen), complex)
        i = self._flow.currents(v, source_vm_pu)[at]
        np.subtract.at(total, self.source_of, v[self._flow.network.conductor_node[at]] * i.conj())
        return total

    @cached_property
    def limits(self) -> Limits:
        """The limits of each phase's voltage and loading, of the neutrals' loading, of sources, and of unbalance."""
        grid, phases, buses = self._grid, self._flow.phases, len(self._grid.bus)
        voltages, skeleton = np.flatnonzero(self.has_voltage), skeleton_of(grid)
        (bus, phase), (branch, conductor) = np.divmod(voltages, len(PHASES)), np.divmod(self._loaded, NEUTRAL + 1)
        running = self._flow.network.energised[phases.element_table == ELEMENT_TABLES.index("ext_grid")]
        whole = np.flatnonzero(self.has_voltage.reshape(buses, -1).all(axis=1))
        edges = np.concatenate([len(PHASES) * skeleton.edges + each for each in range(len(PHASES))])
        band = grid.bus.min_vm_pu[bus], grid.bus.max_vm_pu[bus]
        loading, unbalance = (-np.inf, grid.max_loading_percent[branch] / 100), phases.max_unbalance_percent / 100
        of_branches = {"phase": conductor, "secondary": ~skeleton.branches[branch]}
        ranges = [
            Ranges(len(PHASES) * buses, voltages, bus, *band, edges, phase, ~skeleton.buses[bus]),
            Ranges((NEUTRAL + 1) * self._branches, self._loaded, branch, *loading, **of_branches),
            *source_ranges(grid, np.flatnonzero(running)),
            Ranges(buses, whole, whole, -np.inf, unbalance, skeleton.edges, secondary=~skeleton.buses[whole]),
        ]
        at_source = np.isin(np.arange(buses), grid.bus.rows(grid.ext_grid.bus[running]))
        return Limits(grid, ranges, at_source.repeat(len(PHASES)))

    @cached_property
    def metered_conductors(self) -> Ints:
        """The conductors at the first terminal of each line, transformer and external grid."""
        phases = self._flow.phases
        table = phases.element_table[phases.conductors.element]
        return np.flatnonzero(
            np.isin(table, [ELEMENT_TABLES.index(x) for x in _METERED]) & (phases.conductors.terminal == 0)
        )

    def by_signal(self, vm_pu: Floats, loading_pu: Floats, mva: Complexes, present_pu: Floats) -> dict[str, Floats]:
        """Voltages, loadings and the power into each of `metered_conductors` as signals, by phase and in total.

        All three are (quantities, cases). The loadings `present_pu` decide which conductor is a branch's worst.
        """
        grid, phases, cases = self._grid, self._flow.phases, vm_pu.shape[1]
        vm_pu, percent = vm_pu.reshape(-1, len(PHASES), cases), 100 * loading_pu.reshape(-1, NEUTRAL + 1, cases)
        supplied = self.has_voltage.reshape(-1, len(PHASES), 1)
        worst = np.nan_to_num(present_pu, nan=-1).reshape(-1, NEUTRAL + 1).argmax(axis=1)
        with np.errstate(invalid="ignore"):
            signals = {"bus.vm_pu": np.where(supplied, vm_pu, 0).sum(axis=1) / supplied.sum(axis=1)}
        signals |= dict(zip(by_phase("bus.vm_pu"), vm_pu.swapaxes(0, 1), strict=True))
        for name, first in (("line", 0), ("trafo", len(grid.line))):
            rows, key = first + np.arange(len(grid[name])), f"{name}.loading_percent"
            signals[key] = percent[rows, worst[rows]]
            signals |= dict(zip(by_phase(key), percent[rows].swapaxes(0, 1), strict=False))
        at = self.metered_conductors
        element, phase = phases.conductors.element[at], conductor_phases(phases)[at]
        for name, end in _METERED.items():
            own = np.flatnonzero(phases.element_table[element] == ELEMENT_TABLES.index(name))
            places = (NEUTRAL + 1) * phases.element_row[element[own]] + phase[own], own
            sums = csr_array(
                (np.full(len(own), 1.0 if end else -1.0), places), ((NEUTRAL + 1) * len(grid[name]), len(at))
            )
            powers = (sums @ mva).reshape(-1, NEUTRAL + 1, cases)
            for key, part in ((f"{name}.p{end}_mw", powers.real), (f"{name}.q{end}_mvar", powers.imag)):
                signals[key] = part.sum(axis=1)
                signals |= {} if end else dict(zip(by_phase(key), part.swapaxes(0, 1), strict=False))
        return signals

    def results(self, v: Complexes, source_vm_pu: Floats) -> dict[str, Floats]:
        """The signals of `by_signal`, and the losses of lines and transformers."""
        flow, lines, (vm_pu, loading_pu, _) = self._flow, len(self._grid.line), self.limited(v)
        i = flow.currents(v, source_vm_pu)
        mva = (v[flow.network.conductor_node] * i.conj())[self.metered_conductors]
        signals = self.by_signal(vm_pu[:, None], loading_pu[:, None], mva[:, None], loading_pu)
        losses_mw = flow.element_mva(v, i).real
        losses = {"line.pl_mw": losses_mw[:lines], "trafo.pl_mw": losses_mw[lines:][: len(self._grid.trafo)]}
        return {key: values[:, 0] for key, values in signals.items()} | losses
