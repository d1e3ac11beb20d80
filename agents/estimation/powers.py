"""The loads and the available powers of the present period, from the filter and from the late measurements."""

import numpy as np

from agents.estimation.causes import Causes, Effects
from agents.estimation.estimate import Uncertainty
from agents.estimation.kalman import Belief
from agents.estimation.memory import Memory
from agents.grid.areas import Area
from agents.grid.arrays import Floats

AVAILABLE = "sgen.p_available_mw"
CEILING_FACTOR, CEILING_STDS = 1.15, 3.0
"""An inverter's *ceiling* is the most power that it is likely to have available. It is the larger of two values: the
factor times the forecast with its highest recent deviation, and the expected power plus so many standard deviations."""


def present_powers(
    area: Area, causes: Causes, memory: Memory, belief: Belief
) -> tuple[dict[str, Floats], Floats, Uncertainty]:
    """The powers, each inverter's ceiling, and the uncertainty. `belief` is the filter's for the present."""
    sgen, read, now_s = area.grid.sgen, memory.read, float(memory.history.time_s[-1])
    forecast, running = memory.history.at(now_s), memory.known["sgen.in_service"]
    scales, weights, powers, stds = causes.scales(forecast), causes.weights(forecast), {}, {}
    for key, trend in memory.trends.items():
        deviation, std = trend.predicted(now_s, area.period_s, weights[key])
        timely = ~np.isnan(read[key]) & (read["time_s"] == now_s)
        powers[key] = np.where(timely, read[key], forecast[key] + scales[key] * deviation)
        stds[key] = scales[key] * std * np.isfinite(trend.time_s)
    loads, reactive = (1.0 * np.isnan(read[key]) for key in ("load.p_mw", "load.q_mvar"))
    effects = causes.effects(forecast, loads, reactive, np.isinf(memory.trends[AVAILABLE].time_s) * running)
    load_mva = effects.load_mva @ belief.mean
    powers["load.p_mw"] = powers["load.p_mw"] + load_mva.real
    powers["load.q_mvar"] = powers["load.q_mvar"] + load_mva.imag
    most_mw = np.fmax(np.maximum(sgen.sn_mva, forecast[AVAILABLE]), read[AVAILABLE]) * running
    powers[AVAILABLE] = available = (powers[AVAILABLE] + effects.sgen_mw @ belief.mean).clip(0, most_mw)

    sgen_std = (stds[AVAILABLE] + np.sqrt(effects.sgen_mw**2 @ np.diag(belief.covariance))) * running
    best = forecast[AVAILABLE] + scales[AVAILABLE] * memory.trends[AVAILABLE].best.clip(min=0)
    ceiling = np.maximum(CEILING_FACTOR * best * (sgen_std > 0), available + CEILING_STDS * sgen_std)

    metered = stds["load.p_mw"] * (1 - loads) + 1j * stds["load.q_mvar"] * (1 - reactive)
    common = memory.trends["load.p_mw"].correlation
    further = [causes.independent(metered) * (1 - common) ** 0.5, metered * common**0.5] if metered.any() else []
    of_loads = np.column_stack([effects.load_mva, *further, np.zeros((len(loads), 2))])
    of_sgens = np.zeros((len(available), of_loads.shape[1]))
    of_sgens[:, -2] = sgen_std * ~sgen.controllable
    of_sgens[:, -1] = -np.minimum(sgen_std, available) * sgen.controllable

    offset = np.zeros(causes.count)
    lines = slice(causes.count - causes.line_zones, None)
    offset[lines] = belief.mean[lines] - memory.log_impedance
    vm_variance = float(memory.source_vm_variance)
    uncertainty = Uncertainty(causes, Effects(of_loads, of_sgens), offset, belief.covariance, vm_variance)
    return powers, ceiling.clip(available, most_mw), uncertainty
