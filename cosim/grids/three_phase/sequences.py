"""The phase network of a pandapower network, from its positive- and zero-sequence data."""

import re
from collections.abc import Iterator

import numpy as np
import pandapower as pp

from agents.grid.arrays import Bools, Complexes, Floats
from agents.grid.circuit import components
from agents.grid.phases import GROUND, PhaseNetwork
from agents.grid.tables import Grid
from cosim.core.elements import spans
from cosim.grids.columns import flags, numbers, texts
from cosim.grids.three_phase.assembly import (
    Primitive,
    connection_arrays,
    control_arrays,
    element_arrays,
    inverter_modes,
    line_parts,
    tapped_parts,
)

LOW_VOLTAGE_KV = 1.0
LV_LINE_RATIO, LINE_RATIO = 4.0, 3.0
"""Z₀ / Z₁ of a four-wire line whose neutral is like its phases, and of any line above low voltage."""
TYPICAL_TRANSFORMER = {"mag0_percent": 10_000.0, "mag0_rx": 0.0, "si0_hv_partial": 0.9}
TYPICAL_SOURCE = {"rx_max": 0.1, "x0x_max": 1.0, "r0x0_max": 0.1}
SHORT_CIRCUIT_RATIO = 100.0
"""An external grid's typical short-circuit power, as a multiple of the grid's `supply_mva`."""
VOLTAGE_FACTOR = 1.1
"""The voltage factor c of IEC 60909, with which the short-circuit power gives an impedance."""
SOURCE_DROP_PU = 1e-8
"""The positive sequence of an external grid is stiff: this is its voltage drop at the grid's `supply_mva`."""
ZIGZAG_FACTOR = 1.1547
"""pandapower's factor on the zero-sequence admittance of a zigzag winding."""
ANTIFLOAT = 1e-6
"""An ungrounded winding's admittance to ground, in pu of its rating. It gives its zone a zero-sequence voltage."""
_TURN = np.exp(2j * np.pi / 3)
_FROM_SEQUENCES = _TURN ** -np.outer(range(3), range(3))
_REFUSED = ("gen", "trafo3w", "xward", "dcline", "svc", "tcsc", "ssc", "vsc")


def network_of(net: pp.pandapowerNet, grid: Grid) -> tuple[PhaseNetwork, list[str]]:
    """The network without its devices, and notes on the typical values in it. Raises ValueError for what it lacks."""
    for name in _REFUSED:
        if len(index := net[name].index[flags(net[name], "in_service", True)]):
            remedy = "replace it by an sgen or an ext_grid" if name == "gen" else "take it out of service"
            raise ValueError(f"{name} {spans(index)} has no three-phase model; {remedy}, or use `phases: 1`")
    notes: list[str] = []
    circuit, buses, lines, trafos = grid.circuit, len(grid.bus), len(grid.line), len(grid.trafo)
    bus_nodes = np.arange(3 * buses).reshape(-1, 3)
    zero = circuit.y.copy()
    zero[:lines] = _lines(net, notes)
    zero[lines : lines + trafos], grounds = _transformers(net, grid, notes)
    first = lines + trafos + 3 * len(grid.trafo3w)
    zero[first : first + len(grid.impedance)] = _impedances(net, circuit.y[first : first + len(grid.impedance)], notes)
    switches = np.flatnonzero((net.switch.et == "b").to_numpy() & (circuit.switch_branch >= 0))
    branches = [("line", row, row) for row in range(lines)] + [("trafo", row, lines + row) for row in range(trafos)]
    branches += [("impedance", row, first + row) for row in range(len(grid.impedance))]
    branches += [("switch", row, circuit.switch_branch[row]) for row in switches.tolist()]

    primitives = []
    # The negative sequence has the opposite phase shift, and so the transposed matrix.
    negative = circuit.y.copy()
    negative[lines : lines + trafos] = circuit.y[lines : lines + trafos].transpose(0, 2, 1)
    for table, row, branch in branches:
        y = _phase_matrix(zero[branch], circuit.y[branch], negative[branch])
        parts = line_parts(y) if table == "line" else {0: y}
        if table == "trafo":
            parts = tapped_parts(y, np.repeat([grid.trafo.tap_on_hv[row], not grid.trafo.tap_on_hv[row]], 3))
        percent = 3 * circuit.percent[branch][:, None]
        primitives.append(Primitive(table, row, bus_nodes[circuit.ends[branch]], parts, percent))
    for name, fixed in (("shunt", grid.shunt), ("ward", grid.ward)):
        for row, (bus, y) in enumerate(zip(grid.bus.rows(fixed.bus), fixed.pz_mw - 1j * fixed.qz_mvar, strict=True)):
            primitives.append(Primitive(name, row, bus_nodes[[bus]], {0: np.eye(3) * y / 3}))
    primitives += _sources(net, grid, notes)

    network = PhaseNetwork(
        f_hz=float(net.f_hz),
        node_bus=np.repeat(np.arange(buses), 3),
        node_phase=np.tile(np.arange(3), buses),
        bus_nodes=bus_nodes,
        bus_neutral=np.full(buses, GROUND),
        ungrounded=_ungrounded(grid, grounds),
        **element_arrays(primitives),
        **control_arrays(),
        connections=connection_arrays(()),
        inverters=inverter_modes(0),
    )
    return network, notes


def _phase_matrix(*sequences: Complexes) -> Complexes:
    """The matrix between phases, from those of the zero, positive and negative sequence of a balanced grid in pu."""
    y = np.einsum("as,sij,bs->iajb", _FROM_SEQUENCES, np.array(sequences), _FROM_SEQUENCES.conj()) / 9
    return y.reshape(3 * len(sequences[0]), -1)


def _lines(net: pp.pandapowerNet, notes: list[str]) -> Complexes:
    line = net.line
    kv = numbers(net.bus.loc[line.from_bus], "vn_kv")
    ratio = np.where(kv <= LOW_VOLTAGE_KV, LV_LINE_RATIO, LINE_RATIO)
    r, x = (numbers(line, f"{part}0_ohm_per_km") for part in "rx")
    missing = np.isnan(r + x) | ((r == 0) & (x == 0))
    if missing.any():
        notes.append(
            f"The grid gives line {spans(line.index[missing])} no zero-sequence impedance. It is taken as "
            f"{LV_LINE_RATIO:g} times the positive one up to {LOW_VOLTAGE_KV:g} kV and {LINE_RATIO:g} times above, "
            "with the same capacitance; set r0_ohm_per_km, x0_ohm_per_km and c0_nf_per_km in the grid."
        )
    z = np.where(missing, ratio * (numbers(line, "r_ohm_per_km") + 1j * numbers(line, "x_ohm_per_km")), r + 1j * x)
    length, parallel = numbers(line, "length_km"), numbers(line, "parallel")
    series = parallel * kv**2 / np.where(z * length == 0, 1, z * length)
    farad = numbers(line, "c0_nf_per_km", numbers(line, "c_nf_per_km")) * 1e-9 * length * parallel
    end = series + 1j * np.pi * net.f_hz * farad * kv**2
    return np.array([[end, -series], [-series, end]]).transpose(2, 0, 1)


def _impedances(net: pp.pandapowerNet, positive: Complexes, notes: list[str]) -> Complexes:
    table = net.impedance
    forward = numbers(table, "rft0_pu") + 1j * numbers(table, "xft0_pu")
    back = numbers(table, "rtf0_pu", forward.real) + 1j * numbers(table, "xtf0_pu", forward.imag)
    if (missing := np.isnan(forward) | (forward == 0) | (back == 0)).any():
        notes.append(f"The grid gives impedance {spans(table.index[missing])} no zero sequence; the positive is taken.")
    with np.errstate(all="ignore"):
        ends = [numbers(table, f"g{end}0_pu", 0.0) + 1j * numbers(table, f"b{end}0_pu", 0.0) for end in "ft"]
        y = np.array([[1 / forward + ends[0], -1 / forward], [-1 / back, 1 / back + ends[1]]]) * numbers(
            table, "sn_mva"
        )
    return np.where(missing[:, None, None], positive, y.transpose(2, 0, 1))


def _vector_groups(net: pp.pandapowerNet, notes: list[str]) -> list[tuple[str, str]]:
    """Each transformer's two windings, such as `d` and `yn`."""
    trafo, groups = net.trafo, []
    is_distribution = (numbers(trafo, "vn_lv_kv") <= LOW_VOLTAGE_KV) | (
        np.rint(numbers(trafo, "shift_degree") / 30) % 2 == 1
    )
    given = [
        text.strip().lower() if text.strip().lower() not in ("nan", "none") else ""
        for text in texts(trafo, "vector_group")
    ]
    for index, text, is_delta in zip(trafo.index, given, is_distribution, strict=True):
        if not (found := re.fullmatch(r"(yn|y|d)(yn|zn|y|d)\d*", text or ("dyn" if is_delta else "ynyn"))):
            raise ValueError(f"trafo {index} has the vector group {text!r:.20}; use one such as Dyn, YNyn, Yzn or YNd")
        groups.append((found[1], found[2]))
    if missing := [index for index, text in zip(trafo.index, given, strict=True) if not text]:
        notes.append(
            f"The grid gives trafo {spans(missing)} no vector_group. It is taken as Dyn if it feeds low voltage or "
            "shifts by an odd multiple of 30°, else as YNyn."
        )
    return groups


def _transformers(net: pp.pandapowerNet, grid: Grid, notes: list[str]) -> tuple[Complexes, Bools]:
    """The transformers' zero-sequence matrices by the T model, and whether each of their two windings is grounded."""
    trafo, groups = net.trafo, _vector_groups(net, notes)
    given = [numbers(trafo, name) for name in ("vk0_percent", "vkr0_percent", *TYPICAL_TRANSFORMER)]
    if (missing := np.isnan(given).any(axis=0)).any():
        notes.append(
            f"The grid lacks zero-sequence data of trafo {spans(trafo.index[missing])}. What is missing is taken as "
            f"vk0_percent = vk_percent, vkr0_percent = vkr_percent, {_listed(TYPICAL_TRANSFORMER)}."
        )
    vk, vkr = (
        np.where(own > 1e-8, own, numbers(trafo, f"{x}_percent")) for own, x in zip(given, ("vk", "vkr"), strict=False)
    )
    magnetising, rx, hv_share = (numbers(trafo, name, typical) for name, typical in TYPICAL_TRANSFORMER.items())
    if (wrong := (np.abs(vkr) > np.abs(vk)) | (magnetising <= 0)).any():
        raise ValueError(
            f"trafo {spans(trafo.index[wrong])} needs vk0_percent ≥ vkr0_percent and mag0_percent > 0; correct them"
        )

    # The complex ratio, and the rated voltage of the low-voltage winding at this tap in pu of its bus.
    y, taps = grid.circuit.y[len(grid.line) :][: len(trafo)], grid.trafo
    bus_kv = np.array([numbers(net.bus.loc[trafo[f"{side}_bus"]], "vn_kv") for side in ("hv", "lv")])
    lv_pu = numbers(trafo, "vn_lv_kv") / bus_kv[1]
    moves = trafo.tap_changer_type.isin(["Ratio", "Symmetrical"]).to_numpy() & ~taps.tap_on_hv
    lv_pu *= np.where(moves, 1 + (taps.tap_pos - taps.tap_neutral) * taps.tap_step_percent / 100, 1)
    ratio = np.sqrt(np.abs(y[:, 1, 1] / y[:, 0, 0]))
    shift = np.exp(1j * grid.circuit.shift_rad[len(grid.line) :][: len(trafo)])
    base = lv_pu**2 / (100 * numbers(trafo, "sn_mva") * numbers(trafo, "parallel"))
    leakage = (vkr + 1j * np.sign(vk) * np.sqrt(vk**2 - vkr**2)) * base
    core = np.abs(vk) * base * magnetising / 100 * (rx + 1j) / np.hypot(rx, 1)
    neutral_ohm = 3 * (numbers(trafo, "rn_ohm", 0.0) + 1j * numbers(trafo, "xn_ohm", 0.0))
    zero = np.zeros((len(trafo), 2, 2), complex)
    for k, (high, low) in enumerate(groups):
        hv, lv = hv_share[k] * leakage[k], (1 - hv_share[k]) * leakage[k]
        if high == "yn":
            hv += neutral_ohm[k] / (bus_kv[0, k] * ratio[k]) ** 2
        else:
            lv += neutral_ohm[k] / bus_kv[1, k] ** 2
        scale = np.array([1 / (ratio[k] * shift[k]), 1])
        zero[k] = _t_model(high, low, hv, lv, core[k]) * np.outer(scale.conj(), scale)
    grounds = np.array([[side.endswith("n") for side in group] for group in groups], bool).reshape(-1, 2)
    for end in range(2):
        zero[:, end, end] -= 1j * ANTIFLOAT * numbers(trafo, "sn_mva") * ~grounds[:, end] * ~grounds[:, 1]
    return zero, grounds


def _t_model(high: str, low: str, hv: complex, lv: complex, core: complex) -> Complexes:
    """A delta winding shorts its end of the T to ground, and an ungrounded star leaves it open."""
    z = np.array([[hv + core, core], [core, lv + core]])
    if low == "zn":
        # As in pandapower: one shunt of the equivalent π, beside the two other branches in series.
        products = hv * lv + (hv + lv) * core
        return np.diag([0, ZIGZAG_FACTOR * (hv + lv * core / (lv + core)) / products])
    carries = np.flatnonzero([high != "y", low != "y"])
    y = np.zeros((2, 2), complex)
    y[np.ix_(carries, carries)] = np.linalg.inv(z[np.ix_(carries, carries)])
    grounded = np.array([high == "yn", low == "yn"])
    return y * np.outer(grounded, grounded)


def _sources(net: pp.pandapowerNet, grid: Grid, notes: list[str]) -> Iterator[Primitive]:
    table = net.ext_grid
    typical = {"s_sc_max_mva": SHORT_CIRCUIT_RATIO * grid.supply_mva, **TYPICAL_SOURCE}
    if (missing := np.isnan([numbers(table, name) for name in typical]).any(axis=0)).any():
        lacks = f"The grid lacks short-circuit data of ext_grid {spans(table.index[missing])}."
        notes.append(f"{lacks} What is missing is taken as {_listed(typical)}.")
    mva, rx, x0x, r0x0 = (numbers(table, name, value) for name, value in typical.items())
    if (wrong := ~(np.isfinite(mva) & (mva > 0) & (x0x > 0))).any():
        raise ValueError(f"ext_grid {spans(table.index[wrong])} needs s_sc_max_mva and x0x_max above 0; correct them")
    x = VOLTAGE_FACTOR / mva / np.hypot(rx, 1)
    for row, bus in enumerate(grid.bus.rows(grid.ext_grid.bus)):
        z = x[row] * x0x[row] * (r0x0[row] + 1j), 1j * SOURCE_DROP_PU / grid.supply_mva, x[row] * (rx[row] + 1j)
        y = _phase_matrix(*(np.array([[1 / each]]) for each in z))
        emf = _FROM_SEQUENCES[None, :, 1] * np.exp(1j * np.radians(grid.ext_grid.va_degree[row]))
        yield Primitive("ext_grid", row, 3 * bus + np.arange(3)[None], {0: y}, emf=emf)


def _ungrounded(grid: Grid, grounds: Bools) -> Bools:
    circuit, buses = grid.circuit, len(grid.bus)
    is_trafo = np.isin(np.arange(len(circuit.ends)), len(grid.line) + np.arange(len(grid.trafo)))
    zone = components(
        len(circuit.live),
        np.vstack([circuit.ends[~is_trafo & circuit.in_service], circuit.switch_at[circuit.switch_branch < 0]]),
    )
    grounded = np.append(circuit.ends[is_trafo][grounds], grid.bus.rows(grid.ext_grid.bus))
    fed = circuit.ends[is_trafo][~grounds]
    return (np.isin(zone, zone[fed]) & ~np.isin(zone, zone[grounded]))[:buses]


def _listed(values: dict[str, float] | dict[str, Floats]) -> str:
    return ", ".join(f"{name} = {value:.6g}" for name, value in values.items())
