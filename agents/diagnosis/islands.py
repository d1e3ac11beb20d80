"""Outages that may have cut off a part of the grid in which few sensors, or none, can show it."""

import numpy as np
from scipy import sparse

from agents.diagnosis.causes import Cause
from agents.diagnosis.channels import DEVICES, Channels
from agents.diagnosis.residuals import ALARM_SIGMAS, ResidualGenerator, Residuals
from agents.grid.arrays import Bools, Floats
from agents.powerflow.flow import PowerFlow

MAX_ISLANDS = 8
_BRANCH_SENSORS = tuple(f"{table}.{column}" for table in ("line", "trafo") for column in ("loading_percent", "pl_mw"))


def island_outages(residual_generator: ResidualGenerator, residuals: Residuals) -> list[Cause]:
    """Outages of the branches that are the only supply of buses at which no sensor shows a voltage or a current.

    First come those with the most sensors downstream that read nothing or zero, and of these the ones
    whose buses draw the power that is missing from the import.
    """
    channels, expectation, reading = residual_generator.channels, residuals.fit.expectation, residuals.snapshot.reading
    flow, lines = expectation.flow, len(channels.grid.line)
    shares = sparse.csr_array(
        residual_generator.model.squared_distribution_factors(flow)[: lines + len(channels.grid.trafo)]
    )
    downstream = np.diff(shares.indptr)
    only_supply = (downstream > 0) & np.isclose(shares.sum(axis=1), downstream)

    expected = np.abs(expectation.mean)
    fallen = (expected > ALARM_SIGMAS * residual_generator.std(expectation)) & (np.abs(reading) < expected / 2)
    as_expected = (np.abs(reading - expectation.mean) < expected / 2) & ~residuals.fit.free
    energised = _nodes_of(channels, flow, as_expected)
    dead = _nodes_of(channels, flow, (fallen & ~residuals.fit.free) | (residuals.fit.lost & np.isnan(reading)))
    branches = np.flatnonzero(only_supply & (shares @ energised == 0))
    if not len(branches):
        return []

    point, missing = channels.unpack(residuals.fit.values), channels.unpack(np.nan_to_num(expectation.mean - reading))
    injected = flow.with_inverters(flow.injection(point), point["sgen.p_mw"] + 1j * point["sgen.q_mvar"])
    missing_mva = missing["ext_grid.p_mw"].sum() + 1j * missing["ext_grid.q_mvar"].sum()
    mismatch_mva = np.abs(shares[branches] @ injected[:-1] + missing_mva)
    order = np.lexsort((mismatch_mva, -np.round(shares[branches] @ dead)))[:MAX_ISLANDS]
    return [Cause.outage(*(("line", k) if k < lines else ("trafo", k - lines))) for k in branches[order].tolist()]


def _nodes_of(channels: Channels, flow: PowerFlow, sensors: Bools) -> Floats:
    """For each supplied node, how many of these sensors are at it: of its voltage, its devices and its branches."""
    network, lines = flow.network, len(channels.grid.line)
    ends = {"line": network.ends[:lines], "trafo": network.ends[lines : lines + len(channels.grid.trafo)]}
    at = {"bus": network.bus_node, **flow.node, **ends}
    nodes = [at[key.split(".")[0]][sensors[channels.at[key]]] for key in ("bus.vm_pu", *DEVICES, *_BRANCH_SENSORS)]
    return np.bincount(np.concatenate(nodes, axis=None), minlength=network.size + 1)[:-1].astype(float)
