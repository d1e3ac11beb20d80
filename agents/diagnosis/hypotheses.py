"""Generates the fault hypotheses that could explain a step's symptoms."""

from collections.abc import Iterator, Sequence

import numpy as np

from agents.diagnosis.causes import Cause
from agents.diagnosis.channels import CHARGE, DEVICES, Channels
from agents.diagnosis.classifier import OUTAGE_CHANNEL
from agents.diagnosis.islands import island_outages
from agents.diagnosis.measurement_model import IMPEDANCE, MeasurementModel
from agents.diagnosis.residuals import ResidualGenerator, Residuals
from agents.diagnosis.switching import SwitchStateEstimator
from agents.grid.arrays import Floats

STRONGEST, PROPOSED, MAX_NEARBY = 3, 4, 16
"""How many to consider: of the strongest symptoms, of the classifier's proposals, and of the sensors near one."""
NOTABLE_SIGMAS = 3.5
_NEAR = {"load": ("p_mw", "q_mvar"), "sgen": ("p_mw", "q_mvar"), "storage": ("p_mw",)}


def candidate_causes(
    residual_generator: ResidualGenerator,
    history: Sequence[Residuals],
    strength: Floats,
    log_odds: Floats,
    switching: SwitchStateEstimator,
) -> list[Cause]:
    """The causes to rank. `strength` is that of each channel's symptom, and `log_odds` the classifier's output."""
    channels, residuals, z = residual_generator.channels, history[-1], np.array([each.z for each in history])
    found, sums = list(switching.candidate_causes(residuals)), np.abs(z.sum(axis=0)) / len(history) ** 0.5
    for channel in _largest(np.maximum(strength, sums * channels.judged)):
        found += [Cause.sensor(channels, channel), *_other_causes(channels, residuals, channel)]
    if strength[channels.flows].any() and not residuals.fit.lost.any():
        found += _upstream(residual_generator.model, residuals, sums)
    found += island_outages(residual_generator, residuals)
    for flat in np.argsort(-log_odds, axis=None, kind="stable")[:PROPOSED].tolist():
        channel, is_out = divmod(flat, 2)
        key, row = channels.place(channel)
        target = key.split(".")[0]
        if log_odds.flat[flat] > -3 and target != "switch" and (not is_out or OUTAGE_CHANNEL.get(target) == key):
            found.append(Cause.outage(target, row) if is_out else Cause.sensor(channels, channel))
    return list(dict.fromkeys(found))


def _largest(sigmas: Floats) -> list[int]:
    return [each for each in np.argsort(-sigmas, kind="stable")[:STRONGEST].tolist() if sigmas[each] > NOTABLE_SIGMAS]


def _upstream(model: MeasurementModel, residuals: Residuals, sigmas: Floats) -> list[Cause]:
    """Faults of the power sensors at the nodes whose path to the source has the largest branch residuals."""
    channels, flow = model.channels, residuals.fit.expectation.flow
    branch_sigmas = np.concatenate(
        [
            np.maximum(*(sigmas[channels.at[f"{table}.{column}"]] for column in ("loading_percent", "pl_mw")))
            for table in ("line", "trafo")
        ]
    )
    factors = model.squared_distribution_factors(flow)[: len(branch_sigmas)]
    match = (branch_sigmas @ factors) / np.sqrt((np.ones(len(branch_sigmas)) @ factors).clip(min=1))
    near = [
        channels.of(f"{table}.{column}", each)
        for node in _largest(match * np.isin(np.arange(len(match)), flow.device_nodes()))
        for table, columns in _NEAR.items()
        for each in np.flatnonzero(flow.node[table] == node).tolist()
        for column in columns
    ]
    return [Cause.sensor(channels, each) for each in near[:MAX_NEARBY]]


def _other_causes(channels: Channels, residuals: Residuals, channel: int) -> Iterator[Cause]:
    """The causes, other than its own fault, that would change the residual of this channel."""
    (key, row), grid = channels.place(channel), channels.grid
    target = key.split(".")[0]
    reading = residuals.snapshot.reading[channel]
    mean = residuals.fit.expectation.mean[channel]
    if np.isnan(reading):
        return
    if key in DEVICES:
        yield Cause.outage(target, row)
        if target == "storage":
            yield from (Cause("actuator", target, row, channel), Cause.sensor(channels, channels.of(CHARGE, row)))
            for each in ("load.p_mw", "sgen.p_available_mw"):
                beside = np.flatnonzero(grid[each.split(".")[0]].bus == grid.storage.bus[row])[:MAX_NEARBY]
                yield from (Cause.sensor(channels, channels.of(each, k)) for k in beside.tolist())
        else:
            available = channels.of("sgen.p_available_mw", row)
            yield Cause.sensor(channels, available)
            if key == "sgen.q_mvar" or reading <= 1.1 * residuals.snapshot.reading[available]:
                yield Cause("actuator", target, row)
    elif key == CHARGE:
        yield Cause.sensor(channels, channels.of("storage.p_mw", row))
        before = residuals.snapshot.soc_percent[row]
        if mean != before and 0.3 < (reading - before) / (mean - before) < 10:
            yield Cause("capacity", target, row, channel)
    elif key == "gen.q_mvar":
        yield from (Cause.outage(target, row), Cause.sensor(channels, channels.of("gen.vm_pu", row)))
    elif key == "line.pl_mw" and mean > 0 and 0.2 < reading / mean < 20:
        yield Cause("impedance", target, row, channel, ((IMPEDANCE, row, round(float(reading / mean), 2)),))
    if key in ("bus.vm_pu", "ext_grid.vm_pu") or target in ("line", "trafo"):
        yield from (Cause.sensor(channels, channels.of("ext_grid.vm_pu", k)) for k in range(min(len(grid.ext_grid), 2)))
