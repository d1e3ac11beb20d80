"""A three-phase run, phase by phase."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.grid.phases import PHASES
from agents.grid.signals import by_phase
from cosim.report.panels import COLOURS, Curve, Panel, Term, View, total
from cosim.report.views.overview import BRANCHES


def phases(layout: Mapping[str, Any]) -> View:
    """The view Phases. `layout` is the run's `layout.json`."""
    voltages, loadings, imports = [], [], []
    for number, (phase, colour) in enumerate(zip(PHASES, COLOURS, strict=False)):
        label, of_branches = f"phase {phase}", [by_phase(f"{table}.loading_percent")[number] for table in BRANCHES]
        voltages.append(Curve(label, [Term((by_phase("bus.vm_pu")[number],))], colour, "range"))
        loadings.append(Curve(label, [Term((key,)) for key in of_branches], colour, "high"))
        imports.append(Curve(label, [total(by_phase("ext_grid.p_mw")[number])], colour))
    unbalance = Curve("all buses", [Term(("bus.unbalance_percent",))], "purple", "high")
    most_unbalance = [layout["max_unbalance_percent"]] if "max_unbalance_percent" in layout else []
    neutrals = [
        Curve(BRANCHES[table], [Term((f"{table}.i_n_ka",))], colour, "high")
        for table, colour in (("trafo", "purple"), ("line", "sky"))
    ]
    bands = np.array(layout["band_pu"])
    panels = [
        Panel("Voltage of each phase", "pu", voltages, [bands[:, 0].max(), bands[:, 1].min()]),
        Panel("Highest voltage unbalance", "%", [unbalance], most_unbalance, from_zero=True),
        Panel("Highest loading of each phase", "%", loadings, from_zero=True),
        Panel("Import of each phase", "MW", imports),
        Panel("Highest current in a neutral", "kA", neutrals, from_zero=True),
    ]
    return View("Phases", panels)
