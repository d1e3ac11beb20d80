"""Inverters: their power limits, and their local rule of volt-watt and volt-var curves. Positive power is generated.

Arrays have one value for each inverter.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from agents.grid.arrays import Array, Complexes, Floats, Ints
from agents.grid.phases import InverterModes
from agents.grid.portable import where
from agents.grid.tables import Inverters

Response: TypeAlias = Callable[[Floats], Complexes]
"""The inverters' power, p + jq in MVA, at given voltages of their buses in pu."""


def p_range_mw(sgen: Inverters, available_mw: Floats) -> tuple[Floats, Floats]:
    """The least and the most active power that a set-point can get from each inverter, while it is in service."""
    most = where(sgen.firm, sgen.max_p_mw, np.minimum(available_mw, sgen.max_p_mw))
    return where(sgen.firm, sgen.min_p_mw, np.minimum(sgen.min_p_mw.clip(min=0), available_mw)), most


def within_rating(sgen: Inverters, p_mw: Floats, q_mvar: Floats) -> tuple[Floats, Floats]:
    """Active and reactive power, reduced to each inverter's rating. Reactive power has priority, as in IEEE 1547."""
    q_mvar = np.minimum(np.maximum(q_mvar, sgen.min_q_mvar), sgen.max_q_mvar)
    return np.minimum(p_mw, np.sqrt((sgen.sn_mva**2 - q_mvar**2).clip(min=0))), q_mvar


def usable_mw(sgen: Inverters, source_mw: Floats, running: Floats) -> Floats:
    """The part of its source's power that each inverter can use. `running` is 1 in service, else 0."""
    return np.minimum(source_mw, sgen.max_p_mw) * running


def p_bounds_mw(sgen: Inverters, setpoint_mw: Floats, available_mw: Floats, running: Floats) -> tuple[Floats, Floats]:
    """The bounds between which active power follows the volt-watt curve. A set-point, unless NaN, makes them equal."""
    least, most = p_range_mw(sgen, available_mw)
    least, most, local = least * running, most * running, np.isnan(setpoint_mw)
    # With an infinite set-point, a firm inverter keeps its schedule, even below its minimum power.
    high = where(setpoint_mw == np.inf, np.minimum(most, available_mw), setpoint_mw.clip(least, most))
    high = where(local, available_mw, high)
    return where(local, np.minimum(available_mw, np.maximum(least, 0.0)), high), high


class ReactiveControl(NamedTuple):
    """Reactive power between two bounds, on the line through (`at_vm_pu`, `q_mvar`) that falls by `mvar_per_pu`.

    Where `q_mvar` is NaN, it is on the volt-var curve instead.
    """

    q_mvar: Floats
    mvar_per_pu: Floats
    at_vm_pu: Floats
    least_mvar: Floats
    most_mvar: Floats


def reactive_control(sgen: Inverters, running: Floats, given: ReactiveControl) -> ReactiveControl:
    """What each inverter makes of its set-point and its Q(V) droop, in which a setting that is not given is NaN.

    Without a slope or a voltage, the set-point is constant.
    """
    q_mvar = given.q_mvar.clip(sgen.min_q_mvar, sgen.max_q_mvar)
    constant = np.isnan(q_mvar + given.mvar_per_pu + given.at_vm_pu)
    least = where(constant, sgen.min_q_mvar, np.fmax(given.least_mvar, sgen.min_q_mvar).clip(max=sgen.max_q_mvar))
    most = where(constant, sgen.max_q_mvar, np.fmin(given.most_mvar, sgen.max_q_mvar).clip(min=sgen.min_q_mvar))
    mvar_per_pu, at_vm_pu = where(constant, 0.0, given.mvar_per_pu), where(constant, 1.0, given.at_vm_pu)
    return ReactiveControl(q_mvar, mvar_per_pu, at_vm_pu, least * running, most * running)


def output(
    sgen: Inverters, low_mw: Floats, high_mw: Floats, control: ReactiveControl, on_curves_mva: Array, vm_pu: Array
) -> tuple[Floats, Floats]:
    """Active and reactive power at the voltage `vm_pu`, at which the two curves give `on_curves_mva`."""
    on_line_mvar = control.q_mvar + control.mvar_per_pu * (control.at_vm_pu - vm_pu)
    q_mvar = where(np.isnan(control.q_mvar), on_curves_mva.imag, on_line_mvar)
    q_mvar = q_mvar.clip(control.least_mvar, control.most_mvar)
    return within_rating(sgen, on_curves_mva.real.clip(low_mw, high_mw), q_mvar)[0], q_mvar


def in_modes(
    sgen: Inverters, modes: InverterModes, shares: Array, low_mw: Floats, high_mw: Floats, available_mw: Floats
) -> Array:
    """`on_curves_mva` of inverters with the `modes` of an OpenDSS feeder. `shares` is p + jq on their two curves."""
    p_mw = (shares.real * where(modes.watt_of_available, available_mw, sgen.sn_mva)).clip(low_mw, high_mw)
    headroom_mvar = np.sqrt((sgen.sn_mva**2 - p_mw**2).clip(min=0))
    q_mvar = shares.imag * where(modes.var_of_headroom, headroom_mvar, sgen.sn_mva)
    q_mvar = q_mvar + where(np.isnan(modes.mvar_per_mw), 0.0, modes.mvar_per_mw * p_mw)
    q_mvar = where(modes.watt_priority, q_mvar.clip(-headroom_mvar, headroom_mvar), q_mvar)
    return p_mw + 1j * where(modes.var_needs_watts & (available_mw <= 0), 0.0, q_mvar)


def possible_output(
    sgen: Inverters, p_mw: Floats, q_mvar: Floats, available_mw: Floats, running: Floats
) -> tuple[Floats, Floats]:
    """An output that does not follow the rules, as after an actuator fault, reduced to what is possible."""
    return within_rating(sgen, np.minimum(p_mw, p_range_mw(sgen, available_mw)[1] * running), q_mvar * running)


class Curves:
    """The volt-watt and volt-var curves: p + jq in MVA at voltages in pu. Equal curves are evaluated together."""

    def __init__(self, sgen: Inverters) -> None:
        points = np.concatenate([sgen.volt_watt, sgen.volt_var], axis=2)
        shapes, which = np.unique(points, axis=0, return_inverse=True)
        self._sn_mva = sgen.sn_mva
        self.groups: list[tuple[Ints, Floats, Complexes]] = []
        """For each pair of curves: its inverters' rows, its rising voltages, and p + jq there in pu of the rating."""
        for number, shape in enumerate(shapes):
            (watt_vm, watt), (var_vm, var) = np.split(shape, [sgen.volt_watt.shape[2]], axis=1)
            vm = np.unique(shape[0])
            shares = np.interp(vm, watt_vm, watt) + 1j * np.interp(vm, var_vm, var)
            self.groups.append((np.flatnonzero(which.ravel() == number), vm, shares))

    def __call__(self, vm_pu: Floats) -> Complexes:
        if len(self.groups) == 1:
            _, voltages, values = self.groups[0]
            return np.interp(vm_pu, voltages, values) * self._sn_mva
        shares = np.empty(len(vm_pu), complex)
        for rows, voltages, values in self.groups:
            shares[rows] = np.interp(vm_pu[rows], voltages, values)
        return shares * self._sn_mva


class InverterModel:
    """What the inverters deliver, given their set-points and their available power. It has no state."""

    def __init__(self, sgen: Inverters, modes: InverterModes | None = None) -> None:
        self._sgen, self._modes, self._curves = sgen, modes, Curves(sgen)

    def response(
        self, available_mw: Floats, running: Floats, p_set_mw: Floats, q_set_mvar: Floats, droop: Sequence[Floats]
    ) -> Response:
        """The power as a function of the voltage. Where a set-point is NaN, the inverter follows its own curve.

        `available_mw` is the `usable_mw`, and `droop` has the signals of `DROOP`.
        """
        low_mw, high_mw = p_bounds_mw(self._sgen, p_set_mw, available_mw, running)
        control = reactive_control(self._sgen, running, ReactiveControl(q_set_mvar, *droop))

        def respond(vm_pu: Floats) -> Complexes:
            on_curves_mva = self._curves(vm_pu)
            if self._modes is not None:
                shares = on_curves_mva / self._sgen.sn_mva.clip(min=1e-12)
                on_curves_mva = in_modes(self._sgen, self._modes, shares, low_mw, high_mw, available_mw)
            p_mw, q_mvar = output(self._sgen, low_mw, high_mw, control, on_curves_mva, vm_pu)
            return p_mw + 1j * q_mvar

        return respond
