"""A feeder's differentiable AC power flow: a few Z-bus iterations, v ← v₀ + Z·conj(s / v)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from agents.grid.arrays import Signals
from agents.grid.tables import Grid
from agents.powerflow.flow import PowerFlow


@dataclass(frozen=True)
class FlowSolution:
    """Power flow results: (batch, buses), twice (batch, the circuit's branches), and the (batch,) import in MW."""

    vm_pu: Tensor
    loading_percent: Tensor
    losses_mw: Tensor
    exchange_mw: Tensor


class ACFlow:
    """A batch of AC power flows of a grid without PV buses.

    Every result is a linear map of the injected currents. The maps are made in double precision, so that single
    precision later loses nothing to the difference of two nearly equal voltages.
    """

    def __init__(self, grid: Grid, point: Signals, iterations: int = 5, dtype: torch.dtype = torch.float32) -> None:
        flow = PowerFlow(grid, point)
        network, self._iterations = flow.network, iterations
        pq, size = network.pq, network.size
        y = network.dense()
        # The voltages, as a matrix on the currents at the free nodes and a last input that scales the slacks.
        v = np.zeros((size + 1, pq + 1), complex)
        v[:pq, :pq] = np.linalg.inv(y[:pq, :pq])
        v[pq:size, pq] = flow.held(point)
        v[:pq, pq] = flow.zbus.no_load(v[pq:size, pq])
        currents = np.einsum("bij,bjn->ibn", network.y, v[network.ends]).reshape(-1, pq + 1)
        slack = v[pq:size, pq].conj() @ (y[pq:size] @ v)

        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=dtype.to_complex() if np.iscomplexobj(array) else dtype)

        self._pq, self._size = pq, size
        self._z, self._v0 = tensor(v[:pq, :pq].T), tensor(v[:pq, pq])
        self._maps = tensor(np.vstack([v, currents, slack]).T)
        self._fixed = tensor(network.fixed_mva)
        self._percent = tensor(grid.circuit.percent.T)
        self._ends, self._bus_node = torch.tensor(network.ends.T), torch.tensor(network.bus_node)
        self._node = torch.tensor(flow.device_nodes())
        z = np.zeros((size + 1, size + 1), complex)
        z[:pq, :pq] = v[:pq, :pq] * np.outer(v[:pq, pq].conj(), v[:pq, pq]) / np.abs(np.outer(v[:pq, pq], v[:pq, pq]))
        self.dv_dp = tensor(z.diagonal().real[network.bus_node])
        """(buses,): the rise of a bus's voltage per active power injected there, in pu/MW."""
        self.dv_dq = tensor(z[np.ix_(network.bus_node, flow.node["sgen"])].imag.T)
        """(inverters, buses): the rise of each bus's voltage per reactive power injected, in pu/Mvar."""

    def __call__(self, injection_mva: Tensor, upstream: Tensor) -> FlowSolution:
        """The injections are in the order of `PowerFlow.device_nodes`. `upstream` (batch, 1) scales the slacks."""
        pq, size = self._pq, self._size
        s = self._fixed.expand(len(injection_mva), -1).index_add(1, self._node, injection_mva)
        v = v0 = self._v0 * upstream
        for _ in range(self._iterations - 1):
            v = v0 + (s[:, :pq] / v).conj() @ self._z
        mapped = torch.cat([(s[:, :pq] / v).conj(), upstream.to(s.dtype)], -1) @ self._maps
        v, i = mapped[:, : size + 1], mapped[:, size + 1 : -1].unflatten(1, (2, -1))
        return FlowSolution(
            vm_pu=v[:, self._bus_node].abs(),
            loading_percent=(i.abs() * self._percent).amax(1),
            losses_mw=(v.detach()[:, self._ends] * i.detach().conj()).real.sum(1),
            exchange_mw=mapped[:, -1].real * upstream[:, 0] - s[:, pq:size].real.sum(-1),
        )
