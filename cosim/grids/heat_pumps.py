"""The table `heat_pump`, which gridloop adds to a pandapower network, and the defaults of the buildings."""

from collections.abc import Mapping

import numpy as np
import pandapower as pp
import pandas as pd

from agents.devices.heat_pump import DESIGN_INDOOR_C, DESIGN_OUTDOOR_C, cop
from agents.grid.arrays import Floats, Ints
from agents.grid.tables import HeatPumps
from cosim.core.elements import spans
from cosim.core.random_streams import Stream
from cosim.grids.columns import common, flags, numbers

DESIGN_LOAD_SHARE = (0.75, 1.0)
"""A building's heat loss at the design temperatures, as a share of the heat that its heat pump gives there."""
TIME_CONSTANT_H = (40.0, 80.0)
SETPOINT_C = (20.0, 22.0)
SUPPLY_TEMPERATURE_C = (45.0, 55.0)
BELOW_SETPOINT_K, ABOVE_SETPOINT_K = 1.0, 2.0
GAINS_K = 3.0
CARNOT_SHARE = 0.45
DISCOMFORT_EUR_PER_K_H_MW = 250.0
_COLUMNS = {"name": object, "bus": int, "load": int, "sn_mva": float, "seed": int, "in_service": bool}


def heat_pump_frame(net: pp.pandapowerNet) -> pd.DataFrame:
    """The network's table of heat pumps, or an empty one. A setting that is blank has its default."""
    frame = net.get("heat_pump")
    if isinstance(frame, pd.DataFrame) and set(_COLUMNS) <= set(frame.columns):
        return frame
    return pd.DataFrame({column: np.zeros(0, kind) for column, kind in _COLUMNS.items()})


def create_heat_pumps(net: pp.pandapowerNet, loads: Ints, p_mw: float, seed: int, given: Mapping[str, float]) -> None:
    """Add a heat pump of this electrical rating on each of these loads."""
    new = net.load.loc[loads, ["name", "bus"]].assign(load=loads, sn_mva=p_mw, seed=seed, in_service=True, **given)
    earlier = heat_pump_frame(net)
    net["heat_pump"] = pd.concat([earlier, new] if len(earlier) else [new], ignore_index=True)


def heat_pumps_of(net: pp.pandapowerNet) -> HeatPumps:
    """The table `heat_pump`, with all defaults filled in. Raises ValueError if a heat pump has lost its load.

    One with a rating of 0 has no building, and is left out. The others keep their indices.
    """
    frame = heat_pump_frame(net)
    frame = frame[frame.sn_mva != 0]
    if len(frame) and (lost := net.load.bus[net.load.in_service].reindex(frame.load).to_numpy() != frame.bus).any():
        raise ValueError(f"heat_pump {spans(frame.index[lost])} needs its load, in service and at its own bus")
    sn_mva, seed, bus = numbers(frame, "sn_mva"), frame.seed.to_numpy(np.int64), frame.bus.to_numpy(np.int64)

    def drawn(name: str, between: tuple[float, float]) -> Floats:
        return between[0] + (between[1] - between[0]) * Stream(0, f"building/{name}").uniform(seed, bus)

    supply_c = numbers(frame, "supply_temperature_c", drawn("supply", SUPPLY_TEMPERATURE_C))
    carnot_share = numbers(frame, "carnot_share", CARNOT_SHARE)
    design_heat_mw = sn_mva * cop(supply_c, carnot_share, np.array([DESIGN_OUTDOOR_C]))
    sized = design_heat_mw * drawn("loss", DESIGN_LOAD_SHARE) / (DESIGN_INDOOR_C - DESIGN_OUTDOOR_C)
    loss_mw_per_k = numbers(frame, "loss_mw_per_k", sized)
    low_c, high_c = numbers(frame, "min_temperature_c"), numbers(frame, "max_temperature_c")
    setpoint_c = numbers(frame, "setpoint_c", np.fmin(np.fmax(drawn("setpoint", SETPOINT_C), low_c), high_c))
    return HeatPumps(
        **common(frame),
        load=frame.load.to_numpy(np.int64),
        sn_mva=sn_mva,
        controllable=flags(frame, "controllable", True),
        loss_mw_per_k=loss_mw_per_k,
        time_constant_h=numbers(frame, "time_constant_h", drawn("time_constant", TIME_CONSTANT_H)),
        gains_mw=numbers(frame, "gains_mw", GAINS_K * loss_mw_per_k),
        setpoint_c=setpoint_c,
        min_temperature_c=numbers(frame, "min_temperature_c", setpoint_c - BELOW_SETPOINT_K),
        max_temperature_c=numbers(frame, "max_temperature_c", setpoint_c + ABOVE_SETPOINT_K),
        temperature_c=numbers(frame, "temperature_c", setpoint_c),
        supply_temperature_c=supply_c,
        carnot_share=carnot_share,
        discomfort_eur_per_k_h=numbers(frame, "discomfort_eur_per_k_h", DISCOMFORT_EUR_PER_K_H_MW * sn_mva),
    )
