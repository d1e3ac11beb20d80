"""pandapower's asymmetric loads and static generators, as ordinary ones with a `phase`."""

import numpy as np
import pandapower as pp

from agents.grid.phases import PHASES
from cosim.grids.columns import flags, numbers, texts

_PAIRS = ("ab", "bc", "ca")


def fold_asymmetric(net: pp.pandapowerNet) -> None:
    """Moves each asymmetric element to the end of `load` or `sgen`: one row if it is balanced, else one a phase."""
    for name, create in (("load", pp.create_loads), ("sgen", pp.create_sgens)):
        table, rows = net[f"asymmetric_{name}"], []
        mva = np.array([numbers(table, f"p_{x}_mw", 0.0) + 1j * numbers(table, f"q_{x}_mvar", 0.0) for x in PHASES]).T
        for row, (label, kind, powers) in enumerate(zip(texts(table, "name"), texts(table, "type"), mva, strict=True)):
            used = np.flatnonzero(powers)
            if (powers == powers[0]).all():
                rows.append((row, label, kind, "abc", powers.sum()))
                continue
            for k in used:
                phase = (_PAIRS if kind == "delta" else PHASES)[k]
                rows.append((row, f"{label} {phase}" if label and len(used) > 1 else label, kind, phase, powers[k]))
        if rows:
            old, labels, kinds, phases, s = map(np.array, zip(*rows, strict=True))
            new = create(net, table.bus.to_numpy()[old], p_mw=s.real, q_mvar=s.imag, name=labels.tolist())
            net[name]["phase"] = net[name].reindex(columns=["phase"])["phase"].astype(object)
            own = {"scaling": numbers(table, "scaling", 1.0)[old], "in_service": flags(table, "in_service", True)[old]}
            for column, values in {"phase": phases, "type": kinds, **own}.items():
                net[name].loc[new, column] = values
        net[f"asymmetric_{name}"] = table.iloc[:0]
