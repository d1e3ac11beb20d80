"""A differentiable AC power flow for grids with generators: Newton's method on one fixed Jacobian."""

import numpy as np
import torch
from torch import Tensor

from agents.grid.arrays import Signals
from agents.grid.tables import Grid
from agents.learning.objectnet.torch_zbus import FlowSolution
from agents.powerflow.flow import PowerFlow

ITERATIONS = 10


class MeshFlow:
    """A batch of AC power flows with PV buses, called like `ACFlow`.

    It works in double precision, since a mismatch is the small difference of large flows.
    """

    def __init__(self, grid: Grid, point: Signals) -> None:
        """`point` is a typical operating point, at which the Jacobian is taken."""
        flow = PowerFlow(grid, point)
        network, (_, v) = flow.network, flow.solve(point)
        if v is None:
            raise ValueError("its power flow has no solution at the mean of its profiles")
        pq, free = network.pq, network.pq + network.pv
        self._pq, self._free, self._size = pq, free, network.size
        y = network.dense()
        v[-1] = 0
        coupling = v[:, None] * (y * v).conj()
        power = np.diag(coupling.sum(axis=1))
        by_angle, by_size = 1j * (power - coupling), (power + coupling)[:, :pq] / np.abs(v[:pq])
        jacobian = np.block(
            [[by_angle.real[:free, :free], by_size.real[:free]], [by_angle.imag[:pq, :free], by_size.imag[:pq]]]
        )
        self._inverse, self._y, self._v = (torch.tensor(a) for a in (np.linalg.inv(jacobian).T, y.T, v))
        self._fixed, self._branch_y = torch.tensor(network.fixed_mva), torch.tensor(network.y)
        self._ends, self._percent = torch.tensor(network.ends), torch.tensor(grid.circuit.percent)
        self._bus_node, self._node = torch.tensor(network.bus_node), torch.tensor(flow.device_nodes())

    def __call__(self, injection_mva: Tensor, upstream: Tensor) -> FlowSolution:
        pq, free, size = self._pq, self._free, self._size
        s = self._fixed.expand(len(injection_mva), -1).index_add(1, self._node, injection_mva.to(self._fixed.dtype))
        angle, vm = self._v.angle().expand_as(s), self._v.abs().expand_as(s)
        vm = torch.cat([vm[:, :free], vm[:, free:] * upstream], -1)
        for iteration in range(ITERATIONS + 1):
            v = torch.polar(vm, angle)
            mismatch = v * (v @ self._y).conj() - s
            if iteration < ITERATIONS:
                step = torch.cat([mismatch.real[:, :free], mismatch.imag[:, :pq]], -1) @ self._inverse
                angle = angle - torch.nn.functional.pad(step[:, :free].clip(-1, 1), (0, size + 1 - free))
                vm = (vm - torch.nn.functional.pad(step[:, free:], (0, size + 1 - pq))).clip(0.3, 2) * (self._v != 0)
        at = v[:, self._ends]
        i = (self._branch_y * at[:, :, None]).sum(-1)
        return FlowSolution(
            vm_pu=vm[:, self._bus_node].float(),
            loading_percent=(i.abs() * self._percent).amax(-1).float(),
            losses_mw=(at * i.conj()).real.sum(-1).detach().float(),
            exchange_mw=mismatch.real[:, free:size].sum(-1).float(),
        )
