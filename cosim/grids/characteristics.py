"""Converts pandapower 2's objects for tap-dependent impedances to the table that pandapower 3 uses."""

from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd
from scipy.interpolate import PchipInterpolator, interp1d

from agents.grid.arrays import Floats
from cosim.grids.errors import GridFileError, wrap_errors

CURVES = ("Characteristic", "SplineCharacteristic")
MAX_STEPS = 1000
_REMEDY = "describe it in trafo_characteristic_table, or unset tap_dependent_impedance"
_VOLTAGES = {
    "trafo": ["vk_percent", "vkr_percent"],
    "trafo3w": [f"{part}_{side}_percent" for side in ("hv", "mv", "lv") for part in ("vk", "vkr")],
}


def tabulate_characteristics(net: pp.pandapowerNet, curves: pd.DataFrame) -> None:
    """Writes `net.trafo_characteristic_table` from the file's table `characteristic`, given as `curves`.

    `curves.object` holds each object's attributes as a dict, with its class under `_class`.
    """
    for name, voltages in _VOLTAGES.items():
        table = net[name]
        # runpp ignores the objects once a table has the newer column.
        if "tap_dependent_impedance" in table and "tap_dependency_table" not in table:
            dependent = table.tap_dependent_impedance.isin([True]).to_numpy()
            parts = [net.trafo_characteristic_table] if "trafo_characteristic_table" in net else []
            first = int(parts[0].id_characteristic.max()) + 1 if parts and len(parts[0]) else 0
            ids = first + np.cumsum(dependent) - 1
            for number, (index, trafo) in zip(ids[dependent], table[dependent].iterrows(), strict=True):
                with wrap_errors(f"{name} {index}: its characteristic cannot be read", _REMEDY):
                    parts.append(_rows(f"{name} {index}", trafo, voltages, curves).assign(id_characteristic=number))
            if dependent.any():
                net["trafo_characteristic_table"] = pd.concat(parts, ignore_index=True)
            table["tap_dependency_table"] = dependent
            table["id_characteristic_table"] = pd.Series(ids, table.index, "Int64").where(dependent)
        old = ["tap_dependent_impedance", *(f"{voltage}_characteristic" for voltage in voltages)]
        net[name] = table.drop(columns=old, errors="ignore")


def _rows(place: str, trafo: pd.Series, voltages: list[str], curves: pd.DataFrame) -> pd.DataFrame:
    if trafo.get("tap_at_star_point"):
        raise GridFileError(f"{place}: a characteristic with the tap at the star point is not read; {_REMEDY}")
    given = trafo[["tap_min", "tap_max", "tap_pos"]].to_numpy(float)
    if not np.nanmax(given) - np.nanmin(given) < MAX_STEPS:
        raise GridFileError(
            f"{place}: its characteristic needs a tap range of under {MAX_STEPS} steps; correct the range"
        )
    steps = np.union1d(np.arange(np.nanmin(given), np.nanmax(given)), given[~np.isnan(given)])
    ratio = _ratio(trafo, steps)
    rows = pd.DataFrame({"step": steps, "voltage_ratio": np.abs(ratio), "angle_deg": np.angle(ratio, deg=True)})
    for voltage in voltages:
        number = trafo.get(f"{voltage}_characteristic")
        if pd.isna(number):
            rows[voltage] = trafo[voltage]
            continue
        curve = curves["object"].get(int(number)) if "object" in curves else None
        if not isinstance(curve, dict):
            raise GridFileError(
                f"{place}: characteristic {int(number)} is missing or not a {' or '.join(CURVES)}; {_REMEDY}"
            )
        rows[voltage] = _values(curve, steps)
    return rows


def _ratio(trafo: pd.Series, steps: Floats) -> np.ndarray:
    """The tap changer's complex ratio, which the table has to state as well."""
    settings = trafo.reindex(["tap_neutral", "tap_step_percent", "tap_step_degree"]).to_numpy(float)
    from_neutral = np.nan_to_num(steps - settings[0])
    share, angle = np.nan_to_num(settings[1]) / 100, np.radians(np.nan_to_num(settings[2]))
    if trafo.get("tap_changer_type") == "Ideal":
        return np.exp(1j * (from_neutral * angle if angle else 2 * np.arcsin(from_neutral * share / 2)))
    return 1 + from_neutral * share * np.exp(1j * angle) * (trafo.get("tap_changer_type") in ("Ratio", "Symmetrical"))


def _values(curve: dict[str, Any], steps: Floats) -> Floats:
    x, y = np.array(curve["x_vals"], float), np.array(curve["y_vals"], float)
    if curve["_class"] == "Characteristic":
        return np.interp(steps, x, y)
    if curve.get("interpolator_kind") == "Pchip":
        return PchipInterpolator(x, y, **curve.get("kwargs", {}))(steps)
    # Early releases keep the options as attributes.
    options = {"kind": curve.get("kind", "quadratic"), "fill_value": curve.get("fill_value", "extrapolate")}
    return interp1d(x, y, **({"bounds_error": False} | options | curve.get("kwargs", {})))(steps)
