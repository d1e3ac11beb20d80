"""How each phase's voltages and flows respond to changes of power, and of lines' impedances."""

import numpy as np
from scipy.sparse import csr_array

from agents.grid.arrays import Complexes, Floats
from agents.powerflow.limits import LOADING
from agents.powerflow.phase_derivatives import PhaseDerivatives, along
from agents.powerflow.three_phase_flow import ThreePhaseFlow


class PhaseSensitivities:
    """As `Sensitivities`, on a three-phase grid. `injected_mva` has a row for each port."""

    def __init__(
        self, flow: ThreePhaseFlow, s: Complexes, v: Complexes, injected_mva: Complexes, log_impedance: Floats
    ) -> None:
        self._flow, self._s, self._v, self._derivatives = flow, s, v, PhaseDerivatives(flow, s, v)
        network, entries, element = (
            flow.solver.network,
            flow.solver.phases.admittances,
            flow.solver.phases.conductors.element,
        )
        node, of_lines = network.conductor_node, np.flatnonzero(element[entries.to] < len(log_impedance))
        # A higher impedance takes a current from each conductor, which acts as if it were fed in at its node.
        to, terms = entries.to[of_lines], (entries.power * network.y * v[node[entries.of]])[of_lines]
        self._current_drop = csr_array((terms, (to, element[to])), (len(node), len(log_impedance))) @ csr_array(
            log_impedance
        )
        into_nodes = csr_array((np.ones(len(node)), (node, np.arange(len(node)))), (flow.size + 1, len(node)))
        self._dv = self._derivatives.voltage_changes(injected_mva, (into_nodes @ self._current_drop).toarray())

    def of_results(self) -> dict[str, Floats]:
        """The sensitivities of the signals in `ThreePhaseFlow.results` that a meter can measure."""
        quantities, solver, v, dv = self._flow.quantities, self._flow.solver, self._v, self._dv
        i, di = solver.currents(v, self._flow.parts(self._s)[1]), quantities.currents @ dv - self._current_drop
        vm_pu = (along(np.nan_to_num(quantities.phasors(v)))[:, None] * (quantities.voltages @ dv)).real
        loading_pu = quantities.limited(v)[1]
        loaded, slopes = np.flatnonzero(~np.isnan(loading_pu)), np.zeros((len(loading_pu), dv.shape[1]))
        at = quantities.most_loaded(v, loaded)
        slopes[loaded] = ((along(i[at]) * solver.phases.conductors.percent[at] / 100)[:, None] * di[at]).real
        at = quantities.metered_conductors
        node = solver.network.conductor_node[at]
        return quantities.by_signal(
            vm_pu, slopes, dv[node] * i[at, None].conj() + v[node, None] * di[at].conj(), loading_pu
        )

    def of_limits(self) -> Floats:
        """The sensitivities of the excess of each of the power flow's `limits`."""
        flow, limits = self._flow, self._flow.limits
        functions = self._derivatives.of_limits(np.arange(len(limits.kind)))
        matrix = csr_array((functions.by_voltage, (functions.row, functions.node)), (functions.count, len(self._dv)))
        slopes, loadings = (matrix @ self._dv).real, np.flatnonzero(limits.kind == LOADING)
        at = flow.quantities.most_loaded(self._v, limits.place[loadings])
        factors = along((flow.quantities.currents @ self._v[:-1])[at]) * flow.solver.phases.conductors.percent[at] / 100
        slopes[loadings] -= (factors[:, None] * self._current_drop[at].toarray()).real
        return slopes
