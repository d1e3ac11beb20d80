"""What the distributed optimal power flow minimises: the safety step's cost, or the whole cost of the step."""

import numpy as np

from agents.admm.problem import Tariff
from agents.grid.areas import Area
from agents.grid.objective import KWH_PER_MWH, pays_tariff
from agents.grid.signals import PEAK, PRICES, SCHEDULE
from agents.safety.controls import ControlVariables
from agents.safety.cost import DEVIATION, ENERGY_EUR_PER_MWH, Cost, marginal_price

MERIT_PRICE = "merit_eur_per_mwh"


def cost_constants(whole: Area) -> dict[str, float]:
    """The feeder constant that both objectives need: the price of a lost MWh, or NaN if the feeder pays a tariff."""
    return {MERIT_PRICE: np.nan if pays_tariff(whole.grid) else marginal_price(whole)}


def correction_cost(controls: ControlVariables) -> tuple[Cost, Tariff]:
    """The safety step's cost: losses, curtailment, and moves off the plan."""
    return Cost(controls, _merit_price(controls.area)), Tariff()


def step_cost(controls: ControlVariables) -> tuple[Cost, Tariff]:
    """The run's cost of this step, for a plan with idle batteries. Heat pumps move only to hold a limit.

    The safety step's cost values each MW at one price. So every other price enters as its difference from that one.
    """
    area, plan, merit_price = controls.area, controls.plan, _merit_price(controls.area)
    objective, price = area.objective, merit_price or ENERGY_EUR_PER_MWH
    costs, per_eur_per_kwh = Cost(controls, price), KWH_PER_MWH / price
    wear, stored = objective.wear_eur_per_kwh * per_eur_per_kwh, objective.stored_eur_per_kwh * per_eur_per_kwh
    efficiency = area.grid.storage.efficiency
    costs.slopes[:, controls.batteries] = 1 + wear - stored * efficiency, wear + stored / efficiency - 1
    costs.slopes[:, controls.chargers] = [[1 - stored], [stored - 1]]
    if merit_price:
        return costs, Tariff()
    buy, sell = (float(plan[key][0]) * per_eur_per_kwh for key in PRICES)
    for part in (controls.heating, controls.shedding):
        costs.slopes[:, part] += [[max(1 - sell, 0.0) + DEVIATION], [max(buy - 1, 0.0)]]
    kinks = [(0.0, buy - sell)]
    if len(plan.get(PEAK, ())):
        kinks.append((plan[PEAK].max(), objective.peak_eur_per_kw * per_eur_per_kwh * 3600 / area.period_s))
    if SCHEDULE[0] in plan:
        scheduled_mw, above, below = (float(plan[key][0]) for key in SCHEDULE)
        deviation = objective.deviation_eur_per_kwh * per_eur_per_kwh
        kinks.append((scheduled_mw, (above + below) * deviation))
        sell -= below * deviation
    kinks_mw, rises = np.array([kink for kink in kinks if kink[1] > 0]).reshape(-1, 2).T
    return costs, Tariff(sell - 1, kinks_mw, rises)


def _merit_price(area: Area) -> float | None:
    assert area.feeder is not None
    price = float(area.feeder.constants[MERIT_PRICE])
    return None if np.isnan(price) else price
