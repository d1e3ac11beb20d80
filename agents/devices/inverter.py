"""Inverters: their power limits, and their local rule of volt-watt and volt-var curves. Positive power is generated.

Arrays have one value for each inverter.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from agents.grid.arrays import Complexes, Floats
from agents.grid.tables import Inverters

Response: TypeAlias = Callable[[Floats], Complexes]
"""The inverters' power, p + jq in MVA, at given voltages of their buses in pu."""


def p_range_mw(sgen: Inverters, available_mw: Floats) -> tuple[Floats, Floats]:
    """The least and the most active power that a set-point can get from each inverter, while it is in service."""
    most = np.where(sgen.firm, sgen.max_p_mw, np.minimum(available_mw, sgen.max_p_mw))
    return np.where(sgen.firm, sgen.min_p_mw, np.minimum(sgen.min_p_mw.clip(min=0), available_mw)), most


def within_rating(sgen: Inverters, p_mw: Floats, q_mvar: Floats) -> tuple[Floats, Floats]:
    """Active and reactive power, reduced to each inverter's rating. Reactive power has priority, as in IEEE 1547."""
    q_mvar = np.minimum(np.maximum(q_mvar, sgen.min_q_mvar), sgen.max_q_mvar)
    return np.minimum(p_mw, np.sqrt(sgen.sn_mva**2 - q_mvar**2)), q_mvar


def p_bounds_mw(setpoint_mw: Floats, available_mw: Floats, least_mw: Floats, most_mw: Floats) -> tuple[Floats, Floats]:
    """The bounds between which active power follows the volt-watt curve. A set-point that is not NaN makes them equal.

    `least_mw` and `most_mw` are the `p_range_mw`.
    """
    local = np.isnan(setpoint_mw)
    high = np.where(local, available_mw, np.minimum(most_mw, np.maximum(setpoint_mw, least_mw)))
    return np.where(local, np.minimum(available_mw, np.maximum(least_mw, 0.0)), high), high


def droop_mvar(
    vm_pu: Floats, q_mvar: Floats, mvar_per_pu: Floats, at_vm_pu: Floats, least_mvar: Floats, most_mvar: Floats
) -> Floats:
    """The reactive power on a Q(V) droop: a line through (`at_vm_pu`, `q_mvar`), between two bounds."""
    return np.minimum(np.maximum(q_mvar + mvar_per_pu * (at_vm_pu - vm_pu), least_mvar), most_mvar)


class Curves:
    """The volt-watt and volt-var curves: p + jq in MVA at voltages in pu. Equal curves are evaluated together."""

    def __init__(self, sgen: Inverters) -> None:
        points = np.concatenate([sgen.volt_watt, sgen.volt_var], axis=2)
        shapes, which = np.unique(points, axis=0, return_inverse=True)
        self._groups, self._sn_mva = [], sgen.sn_mva
        for number, shape in enumerate(shapes):
            (watt_vm, watt), (var_vm, var) = np.split(shape, [sgen.volt_watt.shape[2]], axis=1)
            vm = np.unique(shape[0])
            shares = np.interp(vm, watt_vm, watt) + 1j * np.interp(vm, var_vm, var)
            self._groups.append((np.flatnonzero(which.ravel() == number), vm, shares))

    def __call__(self, vm_pu: Floats) -> Complexes:
        if len(self._groups) == 1:
            _, voltages, values = self._groups[0]
            return np.interp(vm_pu, voltages, values) * self._sn_mva
        shares = np.empty(len(vm_pu), complex)
        for rows, voltages, values in self._groups:
            shares[rows] = np.interp(vm_pu[rows], voltages, values)
        return shares * self._sn_mva


class InverterModel:
    """What the inverters deliver, given their set-points and their available power. It has no state."""

    def __init__(self, sgen: Inverters) -> None:
        self._sgen, self._curves = sgen, Curves(sgen)
        self._q_range = np.array([sgen.min_q_mvar, sgen.max_q_mvar])
        self._p_at_full_q_mw = np.sqrt(sgen.sn_mva**2 - (self._q_range**2).max(axis=0))
        # Most grids have no such limits, and their steps are faster without them.
        self._has_p_limits = bool(sgen.min_p_mw.any() or np.isfinite(sgen.max_p_mw).any())

    def available_mw(self, source_mw: Floats, running: Floats) -> Floats:
        """The part of its source's power that each inverter can use. `running` is 1 in service, else 0."""
        return (np.minimum(source_mw, self._sgen.max_p_mw) if self._has_p_limits else source_mw) * running

    def response(
        self, available_mw: Floats, running: Floats, p_set_mw: Floats, q_set_mvar: Floats, droop: Sequence[Floats] = ()
    ) -> Response:
        """The power as a function of the voltage. Where a set-point is NaN, the inverter follows its own curve.

        `droop` has the signals of `DROOP`. Without a slope or a voltage, the set-point of reactive power is constant.
        """
        sgen = self._sgen
        if self._has_p_limits:
            least, most = (limit * running for limit in p_range_mw(sgen, available_mw))
            # With an infinite set-point, a firm inverter keeps its schedule, even below its minimum power.
            scheduled = p_set_mw == np.inf
            p_set_mw = np.where(scheduled, available_mw, p_set_mw)
            least = np.where(scheduled, np.minimum(least, available_mw), least)
        else:
            least, most = np.minimum(available_mw, 0.0), available_mw
        low, high = bounds = np.empty((2, len(sgen), 2))
        low[:, 0], high[:, 0] = p_bounds_mw(p_set_mw, available_mw, least, most)
        q_set_mvar = np.minimum(np.maximum(q_set_mvar, sgen.min_q_mvar), sgen.max_q_mvar)
        bounds[:, :, 1] = np.where(np.isnan(q_set_mvar), self._q_range, q_set_mvar) * running
        may_exceed = (high[:, 0] > self._p_at_full_q_mw).any()
        settings: list[Floats] = []
        if droop and (drooping := ~np.isnan(q_set_mvar + droop[0] + droop[1]) & (running > 0)).any():
            least_mvar = np.fmax(droop[2], sgen.min_q_mvar).clip(max=sgen.max_q_mvar)
            most_mvar = np.fmin(droop[3], sgen.max_q_mvar).clip(min=sgen.min_q_mvar)
            settings = [each[drooping] for each in (q_set_mvar, droop[0], droop[1], least_mvar, most_mvar)]

        def respond(vm_pu: Floats) -> Complexes:
            s = self._curves(vm_pu)
            pq = s.view(float).reshape(-1, 2)
            np.minimum(np.maximum(pq, low, out=pq), high, out=pq)
            if settings:
                pq[drooping, 1] = droop_mvar(vm_pu[drooping], *settings)
            if may_exceed:
                s.real = within_rating(sgen, s.real, s.imag)[0]
            return s

        return respond

    def limited(self, s_mva: Complexes, available_mw: Floats, running: Floats) -> Complexes:
        """An output that does not follow the `response`, as after an actuator fault, reduced to what is possible."""
        most = p_range_mw(self._sgen, available_mw)[1] * running
        p_mw, q_mvar = within_rating(self._sgen, np.minimum(s_mva.real, most), s_mva.imag * running)
        return p_mw + 1j * q_mvar
