"""The coming steps as a controller predicts them from its state estimate and a forecast."""

import numpy as np

from agents.grid.arrays import Floats, Signals


def predicted_steps(estimate: Signals, forecast: Signals, hours: Floats) -> dict[str, Floats]:
    """The (steps, elements) signals of a horizon: the present estimate, then the forecast.

    `hours` is the length of each step. A signal without a forecast stays as it is, and no new car arrives.
    """
    rows = {key: np.tile(values, (len(hours), 1)) for key, values in estimate.items()}
    for key, values in forecast.items():
        rows[key][1:] = values.reshape(len(hours), -1)[1:]
    rows["sgen.p_available_mw"] *= rows["sgen.in_service"]
    buy, sell = rows["price.import_eur_per_kwh"], rows["price.export_eur_per_kwh"]
    np.minimum(sell, buy, out=sell)

    # All that a car still needs counts as deferred, and what later steps cannot deliver is due in this one.
    least, need = estimate["charger.min_p_mw"] * hours[0], estimate["charger.need_mwh"]
    ends = hours.cumsum()[:, None]
    stay = np.maximum(estimate["charger.departure_h"], 1e-9)
    rating = estimate["charger.plug_mw"] / np.minimum(stay / hours[0], 1)
    plug = rating * ((stay - ends) / hours[:, None] + 1).clip(0, 1)
    plug[0] = estimate["charger.max_p_mw"]
    return rows | {
        "charger.plug_mw": plug,
        "charger.early_mw": 0 * plug,
        "charger.deferred_mwh": 0 * plug + np.maximum(need, least),
        "charger.deferrable_mwh": np.minimum(rating * (stay - ends), need - least).clip(min=0),
    }
