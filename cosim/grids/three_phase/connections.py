"""Connects each device to the nodes of its bus: as its `phase` says, as its feeder does, or by a seeded draw."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandapower as pp

from agents.grid.phases import ABSENT, DEVICE_TABLES, PHASES, PhaseNetwork
from agents.grid.tables import Grid
from cosim.core.random_streams import Stream
from cosim.grids.columns import numbers, texts
from cosim.grids.three_phase.assembly import Connection, LoadModel
from cosim.grids.three_phase.feeder import feeder_of
from cosim.grids.three_phase.sequences import LOW_VOLTAGE_KV

PHASE_NAMES = ("a", "b", "c", "ab", "bc", "ca", "abc", "random")
SINGLE_PHASE_MVA = 0.0046
"""The largest device that is taken to have one phase: the limit of unbalanced power in VDE-AR-N 4100."""


def connections_of(
    net: pp.pandapowerNet, grid: Grid, network: PhaseNetwork, seed: int
) -> tuple[list[Connection], list[str]]:
    """All devices' connections, and a note on those that were drawn. Raises ValueError for an absent phase."""
    feeder, found, notes = feeder_of(net), [], []
    of_feeder: dict[tuple[int, int], list[Connection]] = defaultdict(list)
    for each in feeder.connections if feeder else ():
        of_feeder[each.table, each.row].append(each)
    split_phase = feeder.split_phase if feeder else np.zeros(len(grid.bus), bool)
    for code, name in enumerate(DEVICE_TABLES):
        table, frame = grid[name], net[name]
        buses, drawn = grid.bus.rows(table.bus), Counter[str]()
        # A bus's inverters and batteries share their phase, as grid codes ask.
        draws = (
            Stream(seed, "phase of a load").uniform(table.index)
            if name == "load"
            else Stream(seed, "phase").uniform(table.bus)
        )
        mva = getattr(table, "sn_mva", np.zeros(len(table)))
        is_small = (mva > 0) & (mva <= SINGLE_PHASE_MVA) & (grid.bus.vn_kv[buses] <= LOW_VOLTAGE_KV)
        models = _zip_models(net) if name == "load" else [{}] * len(table)
        for row, (phase, kind) in enumerate(zip(texts(frame, "phase"), texts(frame, "type"), strict=True)):
            phase, own, bus = phase.strip().lower(), of_feeder.get((code, row)), buses[row]
            if own and not phase:
                found += own
                continue
            present = "".join(x for x, node in zip(PHASES, network.bus_nodes[bus], strict=True) if node != ABSENT)
            is_drawn = not phase and is_small[row] and kind not in ("wye", "delta") and not split_phase[bus]
            if phase == "random" or is_drawn:
                options = (
                    [x for x in PHASE_NAMES[3:6] if set(x) <= set(present)] if network.ungrounded[bus] else [*present]
                )
                phase = options[int(draws[row] * len(options))] if options else "a"
                drawn.update([phase] if is_drawn else [])
            try:
                pairs = _pairs(network, bus, phase or "abc", present, kind == "delta")
            except ValueError as error:
                raise ValueError(f"{name} {table.index[row]} at bus {table.bus[row]}: {error}") from None
            template = own[0] if own else Connection(code, row, 0, 0, 0.0, 0.0, **models[row])
            for start, end in pairs:
                rated_pu = (2.0 if split_phase[bus] else 3**0.5) if end >= 0 and end in network.bus_nodes[bus] else 1.0
                found.append(template._replace(from_node=start, to_node=end, share=1 / len(pairs), rated_pu=rated_pu))
        if drawn:
            notes.append(f"{name}: {', '.join(f'{count} on {phase}' for phase, count in sorted(drawn.items()))}")
    rule = f"Devices up to {1000 * SINGLE_PHASE_MVA:g} kVA on low voltage whose phase is not given are drawn onto one"
    return found, [f"{rule} with seed {seed} ({'; '.join(notes)}); set `phase` under `devices`."] if notes else []


def _pairs(network: PhaseNetwork, bus: int, phase: str, present: str, is_delta: bool) -> list[tuple[int, int]]:
    """The node pairs of a device. `abc` stands for all the phases that its bus has."""
    nodes = dict(zip(PHASES, network.bus_nodes[bus].tolist(), strict=True))
    if phase not in PHASE_NAMES:
        raise ValueError(f"unknown phase {phase!r:.20}; use one of {', '.join(PHASE_NAMES)}")
    if not present or (phase != "abc" and not set(phase) <= set(present)):
        raise ValueError(f"the bus has the phases {present or 'none'}, and not {phase}; choose another")
    if len(phase) == 1 and network.ungrounded[bus]:
        raise ValueError("the bus has no neutral; connect it between two phases, such as ab")
    if len(phase) == 2:
        return [(nodes[phase[0]], nodes[phase[1]])]
    if phase == "abc" and (is_delta or network.ungrounded[bus]) and len(present) > 1:
        return [(nodes[pair[0]], nodes[pair[1]]) for pair in PHASE_NAMES[3:6] if set(pair) <= set(present)]
    return [(nodes[x], int(network.bus_neutral[bus])) for x in phase if x in present]


def _zip_models(net: pp.pandapowerNet) -> list[dict[str, Any]]:
    """Each load's shares of constant impedance and constant current, as fields of `Connection`."""
    low, high = (Connection._field_defaults[name] for name in ("min_pu", "max_pu"))
    models = {}
    for name, power in (("active", "p"), ("reactive", "q")):
        z, i = (numbers(net.load, f"const_{part}_{power}_percent", 0.0) / 100 for part in "zi")
        edges = [z * u**2 + i * u + 1 - z - i for u in (low, high)]
        models[name] = [LoadModel(*row) for row in np.array([z, i, 1 - z - i, 0 * z, *edges]).T.tolist()]
    return [dict(zip(models, row, strict=True)) for row in zip(*models.values(), strict=True)]
