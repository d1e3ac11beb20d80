"""Which observations and actions a learner has in a scenario, by default and by choice."""

from collections.abc import Sequence

from agents.config.suggestions import suggest
from agents.grid.areas import Area
from agents.grid.signals import CLOSED_PHASES, PEAK, PRICES, SCHEDULE, SWITCHING, TEMPERATURE, by_phase
from agents.interface.controller import TOTAL_FORECASTS
from agents.policy.actions import RANGES
from agents.policy.encoding import Encoding
from cosim.core.errors import InputError
from cosim.core.ports import Ports
from cosim.disturbances.sensor import QUANTITIES

_ALWAYS_OBSERVED = (
    *("load.p_mw", "load.q_mvar", "sgen.p_available_mw", "sgen.in_service", "storage.in_service", "gen.in_service"),
    *("gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu", "line.in_service", "trafo.in_service", "switch.closed", *PRICES),
    *("storage.soc_percent", "trafo.tap_pos", "bus.vm_pu", "line.loading_percent", "line.pl_mw"),
    *("trafo.loading_percent", "trafo.pl_mw", "sgen.p_mw", "sgen.q_mvar", "storage.p_mw", "gen.q_mvar"),
    *("ext_grid.p_mw", "ext_grid.q_mvar"),
    *("charger.min_p_mw", "charger.max_p_mw", "charger.need_mwh", "charger.plug_mw", "charger.departure_h"),
)
"""The default observations. Trained learners depend on their order. Others are added only where a grid needs them."""
_OBSERVED_BY_PHASE = (
    *(key for total in ("bus.vm_pu", "ext_grid.p_mw", "ext_grid.q_mvar") for key in by_phase(total)),
    *("bus.unbalance_percent", *CLOSED_PHASES),
)
"""The further defaults on a three-phase grid."""
_ON_REQUEST = ("storage.q_mvar",)
"""The set-points that are actions only if they are asked for."""
_SENSOR_FAULT_KEYS = {f"{table}.{column}" for table, columns in QUANTITIES.items() for column in columns}
_SENSOR_FAULT_KEYS -= {"switch.closed"}


def encoding_for(
    area: Area,
    ports: Ports,
    forecast_intervals: int,
    *,
    observations: Sequence[str] | None = None,
    actions: Sequence[str] | None = None,
    delayed: bool = False,
) -> Encoding:
    """The encoding with these observations and actions, or else the default ones. Raises InputError for a wrong name.

    With `delayed`, the default observations include the age of the measurements.
    """
    signals = ports.present + ports.carried + ports.previous
    totals, times = TOTAL_FORECASTS + PRICES, ("time.day", "time.week")
    forecasts = [f"forecast.{key}" for key in (*totals, TEMPERATURE)]
    schedule = [prefix + key for prefix in ("", "forecast.") for key in SCHEDULE if key in signals]
    if actions is None:
        actions = [key for key in dict.fromkeys((*RANGES, *ports.setpoints)) if key not in (*_ON_REQUEST, *SWITCHING)]
    if observations is None:
        tables = {*area.grid.custom, "heat_pump"}
        measured = [*_ALWAYS_OBSERVED, *(key for key in signals if key.partition(".")[0] in tables or key == PEAK)]
        measured += _OBSERVED_BY_PHASE if area.grid.phases else ()
        measured += [key for key in _ON_REQUEST if key in actions]
        missing = [f"missing.{key}" for key in measured if key in _SENSOR_FAULT_KEYS or key in ports.previous]
        forecast = forecasts if len(area.grid.heat_pump) else forecasts[: len(totals)]
        observations = [*measured, *missing, *forecast, *times, *(["measurement.age"] if delayed else []), *schedule]
    known = [*signals, *(f"missing.{key}" for key in signals), *forecasts, *times, "measurement.age"]
    known += [key for key in schedule if key not in signals]
    return Encoding(
        _chosen("observations", observations, known), _chosen("actions", actions, ports.setpoints), forecast_intervals
    )


def _chosen(argument: str, keys: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    keys = [keys] if isinstance(keys, str) else list(keys)
    if not keys:
        raise InputError(f"{argument}: is empty; name at least one, or leave it out for the default")
    for key in keys:
        if key not in known:
            raise InputError(f"{argument}: there is no {key!r:.60}; {suggest(str(key), known)}")
    return tuple(dict.fromkeys(keys))
