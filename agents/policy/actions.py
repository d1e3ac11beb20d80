"""From the action vector of a learner to set-points."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.signals import SWITCHING
from agents.grid.tables import Elements
from agents.policy.encoding import Encoding, slices
from agents.policy.observations import MESSAGE

VM_SPAN_PU = 0.05
"""How far a full action moves a source's voltage from its schedule."""
SWITCHING_ACTION = 0.5
"""From this action on a switch closes, and from its negative on it opens. Between them it stays."""

Range = tuple[Floats, Floats, Floats]
"""Each element's set-point at the actions -1, 0 and 1."""


def _inverter_cap(own: Elements, estimate: Signals) -> Range:
    rated_mw = np.minimum(own.sgen.sn_mva, own.sgen.max_p_mw)
    planned_mw = estimate["sgen.p_available_mw"] if own.sgen.firm.any() else rated_mw
    return own.sgen.min_p_mw, np.where(own.sgen.firm, planned_mw, rated_mw), rated_mw


def _generator_power(own: Elements, estimate: Signals) -> Range:
    gen, planned_mw = own.gen, estimate["gen.p_mw"]
    least_mw = np.where(np.isfinite(gen.min_p_mw), gen.min_p_mw, planned_mw - np.abs(planned_mw))
    most_mw = np.where(np.isfinite(gen.max_p_mw), gen.max_p_mw, planned_mw + np.abs(planned_mw))
    return least_mw, planned_mw, most_mw


def _voltage(vm_pu: Floats) -> Range:
    return vm_pu - VM_SPAN_PU, vm_pu, vm_pu + VM_SPAN_PU


RANGES: dict[str, Callable[[Elements, Signals], Range]] = {
    "sgen.p_mw": _inverter_cap,
    "sgen.q_mvar": lambda own, _: (own.sgen.min_q_mvar, own.sgen.q_mvar, own.sgen.max_q_mvar),
    "storage.p_mw": lambda own, _: (own.storage.min_p_mw, own.storage.p_mw, own.storage.max_p_mw),
    "charger.p_mw": lambda _, x: (0 * x["charger.plug_mw"], x["charger.plug_mw"], x["charger.plug_mw"]),
    "trafo.tap_pos": lambda own, _: (own.trafo.tap_min, own.trafo.tap_pos, own.trafo.tap_max),
    "gen.p_mw": _generator_power,
    "gen.vm_pu": lambda _, x: _voltage(x["gen.vm_pu"]),
    "ext_grid.vm_pu": lambda _, x: _voltage(x["ext_grid.vm_pu"]),
    "heat_pump.p_mw": lambda own, x: (0 * own.heat_pump.sn_mva, x["heat_pump.thermostat_p_mw"], own.heat_pump.sn_mva),
    "storage.q_mvar": lambda own, _: (own.storage.min_q_mvar, own.storage.q_mvar, own.storage.max_q_mvar),
}
"""The range of each built-in set-point, from the elements and their last valid measurements. At the action 0, a device
does as under the controller `none`. The order is that of the action vector, on which trained learners depend."""


def range_of(key: str, own: Elements, estimate: Signals) -> Range:
    """The range of the set-point `key`. That of a user's own device kind is its rated power, either way."""
    if key in RANGES:
        return RANGES[key](own, estimate)
    if key in SWITCHING:
        ones = np.ones(len(own[key.partition(".")[0]]))
        return 0 * ones, ones / 2, ones
    rated_mw = own.custom[key.partition(".")[0]].sn_mva
    return -rated_mw, 0 * rated_mw, rated_mw


def obeying_rows(area: Area, key: str) -> Ints:
    """The rows, among the area's own elements, of those that obey its set-point `key`."""
    table = area.own[key.partition(".")[0]]
    if key in SWITCHING:
        return np.flatnonzero(area.owner_of(table.bus) == area.number)
    # A transformer between two areas obeys the area of its high-voltage side.
    obeys = table.in_service & getattr(table, "controllable", True) & (area.owner_of(table.bus) == area.number)
    if key == "trafo.tap_pos":
        obeys &= area.grid.commanded_taps[area.rows["trafo"]]
    return np.flatnonzero(obeys & ~area.own.gen.slack if key == "gen.p_mw" else obeys)


class ActionDecoder:
    """Turns one area's action vectors into set-points. `slices` names their parts, and `size` is their length.

    `index` has the pandapower index of each element that is acted on.
    """

    def __init__(self, area: Area, encoding: Encoding) -> None:
        self._own = area.own
        self._rows = {key: rows for key in encoding.actions if len(rows := obeying_rows(area, key))}
        self.index = {key: area.own[key.partition(".")[0]].index[rows] for key, rows in self._rows.items()}
        message = {MESSAGE: range(encoding.message_size)} if encoding.message_size else {}
        self.slices = slices({**self._rows, **message})
        self.size = sum(at.stop - at.start for at in self.slices.values())
        # All set-points lie in one vector, in which `_places` are those of the elements that are acted on.
        self._parts = slices({key: area.own[key.partition(".")[0]].index for key in self._rows})
        places = [self._parts[key].start + rows for key, rows in self._rows.items()]
        self._places = np.concatenate([np.zeros(0, int), *places])
        self._unset = np.full(sum(at.stop - at.start for at in self._parts.values()), np.nan)
        self._fixed, self._varying = np.zeros((3, len(self._places))), list[str]()
        for key in self._rows:
            try:
                self._fixed[:, self.slices[key]] = self._spans(key, {})
            except KeyError:  # Its range depends on a measurement.
                self._varying.append(key)

    @property
    def needs_estimate(self) -> bool:
        """Whether `setpoints` reads its `estimate`."""
        return bool(self._varying)

    def checked(self, action: ArrayLike) -> Floats:
        """The action, clipped to between -1 and 1. Raises ValueError for a wrong shape or a NaN."""
        shares = np.asarray(action, float)
        if shares.shape != (self.size,):
            raise ValueError(f"the action has the shape {shares.shape}, but needs {(self.size,)}")
        if np.count_nonzero(np.isnan(shares)):
            raise ValueError(f"the action is NaN at {np.flatnonzero(np.isnan(shares)).tolist()}; give -1 to 1")
        return np.minimum(np.maximum(shares, -1.0), 1.0)

    def setpoints(self, shares: Floats, estimate: Signals) -> dict[str, Floats]:
        """The set-points of a `checked` action, for all own elements. Those that are not acted on have NaN."""
        spans = self._fixed.copy() if self._varying else self._fixed
        for key in self._varying:
            spans[:, self.slices[key]] = self._spans(key, estimate)
        shares = shares[: len(self._places)]
        given = spans[1] + np.abs(shares) * np.where(shares < 0, spans[0], spans[2])
        if at := self.slices.get("charger.p_mw"):  # A car may arrive later in the period.
            given[at][shares[at] >= 0] = np.inf
        for at in (self.slices[key] for key in SWITCHING if key in self.slices):
            given[at] = np.where(np.abs(shares[at]) < SWITCHING_ACTION, np.nan, shares[at] > 0)
        setpoints = self._unset.copy()
        setpoints[self._places] = given
        return {key: setpoints[at] for key, at in self._parts.items()}

    def _spans(self, key: str, estimate: Signals) -> Range:
        """For each element that is acted on: the change at the action -1, the set-point at 0, and the change at 1."""
        low, default, high = np.array(range_of(key, self._own, estimate))[:, self._rows[key]]
        return low - default, default, high - default
