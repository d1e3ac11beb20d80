"""A network's `poly_cost` and `pwl_cost` as the cost curves of its generators, inverters and external grids."""

from collections.abc import Iterator

import numpy as np
import pandapower as pp
import pandas as pd

from agents.grid.arrays import Floats

PRICED = ("gen", "sgen", "ext_grid")
ACTIVE_TERMS = ["cp0_eur", "cp1_eur_per_mw", "cp2_eur_per_mw2"]
REACTIVE_TERMS = ["cq0_eur", "cq1_eur_per_mvar", "cq2_eur_per_mvar2"]
PLACEHOLDER_COST = [0.0, 20.0, 0.0]
"""What MATPOWER's distribution feeders give the generator that stands for the upstream grid."""


def cost_curves(net: pp.pandapowerNet, name: str) -> dict[str, Floats]:
    """The fields `cost` and `cost_kinks` of the table `name`. Several costs of one element add up.

    `cost` is (elements, 3), as `ACTIVE_TERMS`, and NaN without a cost. `cost_kinks` is (elements, breakpoints, 2):
    the power in MW, and the change of the marginal cost there in EUR/MWh.
    """
    index, rows = net[name].index, net.poly_cost[(net.poly_cost.et == name) & (not _only_upstream_is_priced(net))]
    cost = rows.groupby("element")[ACTIVE_TERMS].sum().reindex(index).to_numpy(float, copy=True)
    kinks: list[list[tuple[float, float]]] = [[] for _ in index]
    for entry in net.pwl_cost[(net.pwl_cost.et == name) & (net.pwl_cost.power_type == "p")].itertuples():
        if (segments := _segments(entry.points)) is not None:
            # As in pandapower, the line of the first segment passes through the origin.
            row, (lower, _, slope) = index.get_loc(entry.element), segments.T
            cost[row] = np.nan_to_num(cost[row]) + np.array([0, slope[0], 0])
            kinks[row] += zip(lower[1:], np.diff(slope), strict=True)
    padded = np.zeros((len(index), max(map(len, kinks), default=0), 2))
    for row, own in enumerate(kinks):
        padded[row, : len(own)] = np.reshape(own, (-1, 2))
    return {"cost": cost, "cost_kinks": padded}


def _segments(points: object) -> Floats | None:
    """(segments, 3): from MW, to MW and EUR/MWh. None unless each segment starts where the one before it ends."""
    try:
        segments = np.array(points, float)
        lower, upper, slope = segments.T
        joined = (lower < upper).all() and np.allclose(lower[1:], upper[:-1])
    except (TypeError, ValueError, IndexError):
        return None
    return segments if joined and np.isfinite(slope).all() else None


def _only_upstream_is_priced(net: pp.pandapowerNet) -> bool:
    """Whether no generator has a cost. The external grid then pays the tariff, and not its `poly_cost`."""
    return not (net.poly_cost.et.isin(["gen", "sgen"]).any() or net.pwl_cost.et.isin(PRICED).any())


def has_placeholder_slack(net: pp.pandapowerNet) -> bool:
    """Whether `net` is one of MATPOWER's feeders, whose slack has a `min_p_mw` of 0 that is no limit on export."""
    costs = net.poly_cost[ACTIVE_TERMS].to_numpy(float).tolist()
    at_zero = net.ext_grid.reindex(columns=["min_p_mw"]).min_p_mw.eq(0).tolist()
    return _only_upstream_is_priced(net) and costs == [PLACEHOLDER_COST] and at_zero == [True]


def cost_notes(net: pp.pandapowerNet) -> Iterator[str]:
    """Notes on the external grid's cost and limits in the file, where a run does not use them."""
    if has_placeholder_slack(net):
        yield "The slack's cost and min_p_mw are MATPOWER's placeholders, so it pays the tariff and may export."
    elif _only_upstream_is_priced(net) and (net.poly_cost.et == "ext_grid").any():
        yield "No generator has a cost, so the external grid pays the prices under `objective`, not its poly_cost."


def unusable_costs(net: pp.pandapowerNet) -> Iterator[str]:
    """A message for each kind of cost term that a run cannot count. Terms of 0 do no harm."""
    poly, pwl = net.poly_cost, net.pwl_cost
    active, reactive = (poly.reindex(columns=terms).fillna(0).any(axis=1) for terms in (ACTIVE_TERMS, REACTIVE_TERMS))
    others = "costs count only on gen, sgen and ext_grid; remove the row"
    form = "`points` must be [from MW, to MW, EUR/MWh] for each segment, in rising order and without gaps; correct them"
    faults: list[tuple[str, pd.Series, str]] = [
        ("poly_cost", active & ~poly.et.isin(PRICED), others),
        ("poly_cost", reactive, f"reactive power has no cost in a run; set {', '.join(REACTIVE_TERMS)} to 0"),
        ("pwl_cost", ~pwl.et.isin(PRICED), others),
        ("pwl_cost", pwl.power_type != "p", "only active power (power_type p) has a cost in a run; remove the row"),
        ("pwl_cost", pwl.points.map(lambda points: _segments(points) is None).astype(bool), form),
    ]
    for table, faulty, cause in faults:
        if len(rows := net[table][faulty]):
            more = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
            yield f"{table} {rows.index[0]} (of {rows.et.iloc[0]} {rows.element.iloc[0]}){more}: {cause}"
