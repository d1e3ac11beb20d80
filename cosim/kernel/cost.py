"""The cost, the energies and the violations of solved steps, by the equations of `agents.grid.objective`.

It reads only recorded columns, named `booked.*`. So it serves any grid model, and a run that is read from its journal.
"""

from typing import Any

import numpy as np

from agents.devices import heat_pump
from agents.grid import objective
from agents.grid.arrays import Array, Floats
from agents.grid.objective import KWH_PER_MWH, LOADING_TOLERANCE_PU, VOLTAGE_TOLERANCE_PU

VIOLATION, DIVERGED, CUT_OFF = range(len(objective.COSTS), len(objective.COSTS) + 3)
"""The places of a step's flags in `step_figures`, which begins with its costs."""


def book(arrays: Any) -> None:
    """Add one step to the `totals`, and write its `step_figures`."""
    totals, terms, figures = arrays["totals"][0], arrays["cost_terms"][0], arrays["step_figures"]
    hours, buy, sell = (
        terms.hours,
        arrays["booked.price.import_eur_per_kwh"][0],
        arrays["booked.price.export_eur_per_kwh"][0],
    )
    voltage_pu, deepest_pu, dead_buses = _voltages(arrays)
    unbalance_pu, worst_unbalance_pu = _unbalances(arrays)
    line_pu, line_peak_pu = _overloads(
        totals, arrays["booked.line.loading_percent"], arrays["line.max_loading_percent"]
    )
    trafo_pu, trafo_peak_pu = _overloads(
        totals, arrays["booked.trafo.loading_percent"], arrays["trafo.max_loading_percent"]
    )
    three_pu, three_peak_pu = _overloads(
        totals, arrays["booked.trafo3w.loading_percent"], arrays["trafo3w.max_loading_percent"]
    )
    overload_peak_pu = max(line_peak_pu, trafo_peak_pu, three_peak_pu)
    exchange_mw, bought_mw, ext_grid_eur_per_h, gen_eur_per_h, source_mva, source_peak_mva = _sources(arrays)
    sgen_eur_per_h, curtailed_mw, reactive_mvar = _inverters(arrays)
    diverged = dead_buses == len(arrays["booked.bus.vm_pu"])
    unserved_mw, uncharged_mw = (
        (_unserved_mw(arrays) if dead_buses else 0.0) + _unserved_on_phases_mw(arrays),
        _total(arrays["booked.load.uncharged_mwh"]) / hours,
    )

    overload_pu = line_pu + trafo_pu + three_pu
    penalty = objective.limit_penalty_eur_per_h(terms.supply_mva, voltage_pu + unbalance_pu, overload_pu, source_mva)
    if diverged or penalty > 0:
        ceiling, load_mw = arrays["ceiling"][0], _total_size(arrays["booked.load.p_demand_mw"])
        penalty = min(penalty, objective.penalty_cap_eur_per_h(ceiling, load_mw))
        penalty = objective.diverged_eur_per_h(ceiling, load_mw, buy, sell) if diverged else penalty
    stored_mwh, peak_mw = (
        _stored_mwh(arrays),
        objective.peak_import_mw(totals.peak_mw, _total(arrays["booked.ext_grid.p_mw"])),
    )
    discomfort_eur_per_h, heat_lost_eur = _buildings(arrays, buy, sell)
    deviation_mw = _deviation_mw(arrays)
    costs = objective.cost_parts_eur(
        terms,
        hours,
        objective.exchange_eur_per_h(bought_mw, buy, sell) + ext_grid_eur_per_h,
        gen_eur_per_h + sgen_eur_per_h,
        penalty,
        _total_size(arrays["booked.storage.p_mw"]),
        _tap_moves(arrays),
        stored_mwh - totals.stored_mwh,
        unserved_mw + uncharged_mw,
        discomfort_eur_per_h,
        peak_mw - totals.peak_mw,
        deviation_mw,
        heat_lost_eur,
    )
    for k in range(VIOLATION):
        figures[k] = costs[k]
    figures[DIVERGED], figures[CUT_OFF] = diverged, unserved_mw > 0 and not diverged
    exceeded = max(deepest_pu, worst_unbalance_pu) > VOLTAGE_TOLERANCE_PU or overload_peak_pu > LOADING_TOLERANCE_PU
    figures[VIOLATION] = diverged or unserved_mw > 0 or exceeded or source_peak_mva > terms.source_tolerance_mva
    for k in range(len(figures)):
        arrays["summed_figures"][k] += figures[k]

    totals.stored_mwh, totals.peak_mw, totals.steps = stored_mwh, peak_mw, totals.steps + 1
    totals.import_kwh += max(exchange_mw, 0.0) * hours * KWH_PER_MWH
    totals.export_kwh += max(-exchange_mw, 0.0) * hours * KWH_PER_MWH
    totals.losses_kwh += _losses_mw(arrays) * hours * KWH_PER_MWH
    totals.curtailed_kwh += curtailed_mw * hours * KWH_PER_MWH
    totals.unserved_kwh += unserved_mw * hours * KWH_PER_MWH
    totals.uncharged_kwh += uncharged_mw * hours * KWH_PER_MWH
    totals.deviation_kwh += deviation_mw * hours * KWH_PER_MWH
    totals.reactive_kvarh += reactive_mvar * hours * KWH_PER_MWH
    totals.pu_hours += voltage_pu * hours
    totals.depth_pu, totals.overload_pu = max(totals.depth_pu, deepest_pu), max(totals.overload_pu, overload_peak_pu)
    totals.source_mva = max(totals.source_mva, source_peak_mva)


def _number(value: float) -> float:
    return 0.0 if np.isnan(value) else value


def _total(values: Floats) -> Array:
    total = 0.0
    for k in range(len(values)):
        total += _number(values[k])
    return total


def _total_size(values: Floats) -> float:
    total = 0.0
    for k in range(len(values)):
        total += abs(_number(values[k]))
    return total


def _deviation_mw(arrays: Any) -> float:
    if not len(arrays["booked.schedule.p_mw"]):
        return 0.0
    above, below = arrays["booked.schedule.counts_above"][0], arrays["booked.schedule.counts_below"][0]
    exchange_mw = _total(arrays["booked.ext_grid.p_mw"])
    return objective.schedule_deviation_mw(exchange_mw, arrays["booked.schedule.p_mw"][0], above, below)


def _losses_mw(arrays: Any) -> float:
    trafos_mw = _total(arrays["booked.trafo.pl_mw"]) + _total(arrays["booked.trafo3w.pl_mw"])
    others_mw = _total(arrays["booked.impedance.pl_mw"]) + _total(arrays["booked.dcline.pl_mw"])
    return _total(arrays["booked.line.pl_mw"]) + trafos_mw + others_mw


def _voltages(arrays: Any) -> tuple[float, float, int]:
    """The sum and the largest of the voltages' excesses in pu, and the number of buses without supply.

    With phases, a bus's excess is that of its worst phase.
    """
    totals, vm_pu, buses = arrays["totals"][0], arrays["booked.bus.vm_pu"], arrays["bus.terms"]
    total, deepest, dead, lowest, highest = 0.0, 0.0, 0, totals.min_vm_pu, totals.max_vm_pu
    a, b, c = arrays["booked.bus.vm_a_pu"], arrays["booked.bus.vm_b_pu"], arrays["booked.bus.vm_c_pu"]
    for k in range(len(vm_pu)):
        if np.isnan(vm_pu[k]):
            dead += 1
        else:
            low = high = vm_pu[k]
            excess = objective.excess_vm_pu(vm_pu[k], buses[k].min_vm_pu, buses[k].max_vm_pu)
            if len(a):
                low, high = np.fmin(np.fmin(a[k], b[k]), c[k]), np.fmax(np.fmax(a[k], b[k]), c[k])
                for each in (low, high):
                    excess = max(excess, objective.excess_vm_pu(each, buses[k].min_vm_pu, buses[k].max_vm_pu))
            lowest, highest = low if low < lowest else lowest, high if high > highest else highest
            if excess > 0:
                total, deepest = total + excess, max(deepest, excess)
    totals.min_vm_pu, totals.max_vm_pu = lowest, highest
    return total, deepest, dead


def _unbalances(arrays: Any) -> tuple[float, float]:
    """The sum and the largest of the excesses of voltage unbalance, in pu."""
    totals, percent = arrays["totals"][0], arrays["booked.bus.unbalance_percent"]
    total, worst, highest, limit = 0.0, 0.0, totals.max_unbalance_percent, arrays["cost_terms"][0].max_unbalance_percent
    for k in range(len(percent)):
        highest = percent[k] if percent[k] > highest else highest
        if percent[k] > limit:
            excess = objective.overload_pu(percent[k], limit)
            total, worst = total + excess, max(worst, excess)
    totals.max_unbalance_percent = highest
    return total, worst


def _overloads(totals: Any, loading_percent: Floats, limit_percent: Floats) -> tuple[float, float]:
    """The sum and the largest of one table's overloads, in pu."""
    total, worst, highest = 0.0, 0.0, totals.max_loading_percent
    for k in range(len(loading_percent)):
        highest = loading_percent[k] if loading_percent[k] > highest else highest
        if loading_percent[k] > limit_percent[k]:
            overload = objective.overload_pu(loading_percent[k], limit_percent[k])
            total, worst = total + overload, max(worst, overload)
    totals.max_loading_percent = highest
    return total, worst


def _unserved_mw(arrays: Any) -> float:
    vm_pu, demand_mw, load_bus = arrays["booked.bus.vm_pu"], arrays["booked.load.p_demand_mw"], arrays["load.bus"]
    total = 0.0
    for k in range(len(demand_mw)):
        total += demand_mw[k].clip(min=0) if np.isnan(vm_pu[load_bus[k]]) else 0.0
    for k in range(len(vm_pu)):
        total += arrays["bus.terms"][k].fixed_demand_mw if np.isnan(vm_pu[k]) else 0.0
    return total


def _unserved_on_phases_mw(arrays: Any) -> float:
    """The demand on the lost phases of buses that still have others."""
    vm_pu, share, total = arrays["booked.bus.vm_pu"], arrays["booked.load.supplied_share"], 0.0
    for k in range(len(share)):
        if share[k] < 1 and not np.isnan(vm_pu[arrays["load.bus"][k]]):
            total += arrays["booked.load.p_demand_mw"][k].clip(min=0) * (1 - share[k])
    a, b, c = arrays["booked.bus.vm_a_pu"], arrays["booked.bus.vm_b_pu"], arrays["booked.bus.vm_c_pu"]
    for k in range(len(a)):
        bus = arrays["bus.terms"][k]
        if bus.fixed_demand_mw > 0 and not np.isnan(vm_pu[k]):
            total += bus.fixed_demand_mw * (1 - (int(a[k] >= 0) + int(b[k] >= 0) + int(c[k] >= 0)) / bus.phases)
    return total


def _priced_eur_per_h(arrays: Any, unit: Any, p_mw: float) -> float:
    """The cost of a source or an inverter; 0 where it has none, or its power is NaN."""
    if np.isnan(unit.constant + p_mw):
        return 0.0
    total, kinks = objective.polynomial_eur_per_h(unit.constant, unit.linear, unit.quadratic, p_mw), arrays["kinks"]
    for k in range(unit.first_kink, unit.end_kink):
        total += objective.kink_eur_per_h(kinks[k].p_mw, kinks[k].rise, p_mw)
    return _number(total)


def _sources(arrays: Any) -> tuple[float, float, float, float, float, float]:
    """The slacks' MW, the MW at the tariff, the external grids' and the generators' costs, and two excesses in MVA."""
    sources, ext_grids = arrays["source.terms"], len(arrays["booked.ext_grid.p_mw"])
    exchange_mw = bought_mw = ext_grid_eur_per_h = gen_eur_per_h = total = worst = 0.0
    for k in range(len(sources)):
        source = sources[k]
        if k < ext_grids:
            p_mw, q_mvar, running = (
                arrays["booked.ext_grid.p_mw"][k],
                arrays["booked.ext_grid.q_mvar"][k],
                source.in_service,
            )
            ext_grid_eur_per_h += _priced_eur_per_h(arrays, source, p_mw) * running
        else:
            p_mw, q_mvar = arrays["booked.gen.p_mw"][k - ext_grids], arrays["booked.gen.q_mvar"][k - ext_grids]
            running = arrays["booked.gen.in_service"][k - ext_grids]
            gen_eur_per_h += _priced_eur_per_h(arrays, source, p_mw) * running
        exchange_mw += _number(p_mw) if k < ext_grids or source.slack else 0.0
        bought_mw += _number(p_mw) if source.at_tariff else 0.0
        if running > 0 and not np.isnan(arrays["booked.bus.vm_pu"][source.bus]):
            of_p = _number(objective.excess_mva(p_mw, source.min_p_mw, source.max_p_mw)) if source.p_is_judged else 0.0
            of_q = _number(objective.excess_mva(q_mvar, source.min_q_mvar, source.max_q_mvar))
            total, worst = total + of_p + of_q, max(worst, of_p, of_q)
    return exchange_mw, bought_mw, ext_grid_eur_per_h, gen_eur_per_h, total, worst


def _inverters(arrays: Any) -> tuple[float, float, float]:
    """The inverters' cost in EUR/h, their curtailed MW, and the sum of their absolute Mvar."""
    sgens, vm_pu, hours = arrays["sgen.terms"], arrays["booked.bus.vm_pu"], arrays["cost_terms"][0].hours
    p_mw, available_mw = arrays["booked.sgen.p_mw"], arrays["booked.sgen.p_available_mw"]
    eur_per_h = curtailed_mw = 0.0
    for k in range(len(sgens)):
        sgen = sgens[k]
        if not np.isnan(sgen.constant):
            eur_per_h += _priced_eur_per_h(arrays, sgen, p_mw[k]) * arrays["booked.sgen.in_service"][k]
        # A firm generator that is turned down keeps its fuel, so it is not curtailed.
        if not (sgen.firm or np.isnan(vm_pu[sgen.bus])):
            curtailed_mw += _number(available_mw[k] - p_mw[k])
            sgen.delivered_mwh += _number(p_mw[k]) * hours
            sgen.available_mwh += _number(available_mw[k]) * hours
    return eur_per_h, curtailed_mw, _total_size(arrays["booked.sgen.q_mvar"])


def _stored_mwh(arrays: Any) -> float:
    """The batteries' energy, less the charging that cars have deferred."""
    soc_percent, e_mwh = arrays["booked.storage.soc_percent"], arrays["booked.storage.e_mwh"]
    rated_mwh, total = arrays["storage.rated_mwh"], 0.0
    for k in range(len(soc_percent)):
        # Where a battery has faded, its charge in percent no longer tells its energy, which is then recorded too.
        has_faded = abs(e_mwh[k] / rated_mwh[k] * 100 - soc_percent[k]) > 0
        total += e_mwh[k] if has_faded else soc_percent[k] / 100 * rated_mwh[k]
    return total - _total(arrays["booked.charger.deferred_mwh"])


def _tap_moves(arrays: Any) -> float:
    before, now, moves = arrays["trafo.tap_before"], arrays["booked.trafo.tap_pos"], 0.0
    for k in range(len(now)):
        moves, before[k] = moves + abs(now[k] - before[k]), now[k]
    return moves


def _buildings(arrays: Any, buy: float, sell: float) -> tuple[float, float]:
    """The cost of discomfort in EUR/h, and this step's rise in the cost of the heat that the buildings lack.

    The sum of these rises depends only on the start and the end of the run.
    """
    totals, pumps = arrays["totals"][0], arrays["heat_pump"]
    eur_per_h, missing_eur, before_eur = 0.0, 0.0, totals.missing_heat_eur
    for k in range(len(pumps)):
        temperature_c, outdoor_c = arrays["booked.heat_pump.temperature_c"][k], arrays["booked.heat_pump.outdoor_c"][k]
        eur_per_h += objective.discomfort_eur_per_h(pumps[k], temperature_c)
        missing_eur += heat_pump.heat_deficit_eur(pumps[k], temperature_c, outdoor_c, buy, sell)
        if totals.steps == 0:
            before_eur += heat_pump.heat_deficit_eur(pumps[k], pumps[k].temperature_c, outdoor_c, buy, sell)
    totals.missing_heat_eur = missing_eur
    return eur_per_h, missing_eur - before_eur
