"""The scenario file as typed models."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from agents.config.base import FilePath, Seconds, Settings, resolve_path, written
from agents.config.suggestions import suggest
from agents.runtime.transports.broker_settings import BrokerSettings
from cosim.communication.settings import NetworkSettings
from cosim.core.values import Duration, Start, Tariff, Zone, as_list
from cosim.disturbances import AnyDisturbance
from cosim.scenario.controller import ControllerSettings
from cosim.scenario.diagnosis import DiagnosisSettings
from cosim.scenario.document import Document
from cosim.scenario.dynamics import DynamicsSettings
from cosim.scenario.equipment import Addition, ElementSettings
from cosim.scenario.figures import NUMBERS
from cosim.scenario.identification import IdentificationSettings
from cosim.scenario.metering import MeteringSettings
from cosim.scenario.realtime import RealtimeSettings
from cosim.scenario.simulators import SimulatorSettings
from cosim.timeseries.schedule import DailySchedule
from cosim.timeseries.settings import ProfileSettings
from hil.drivers import AnyDevice

VERSION = 1
GRID_LIBRARIES = ("simbench", "pandapower", "andes")
STORED_EUR_PER_KWH = 0.20
"""The default credit for stored energy on a grid that pays the tariff."""


class Time(Settings):
    start: Start | None = None
    """The start of the first step; in `hil run` also `now`. Default: where the profiles begin."""
    duration: Duration | None = None
    """Elapsed time, a whole number of steps; in `hil run` also [`forever`](operating.md#runs-without-an-end).
    Default: one day with profiles, else one step; 10s on a dynamic grid."""
    step: Seconds = Field(written("15min"), gt=0)
    """The length of a step. On a dynamic grid, the default is 20ms."""
    zone: Zone = "Europe/Berlin"
    """The zone of tariff hours, and of all times that name none."""


class Forecast(Settings):
    horizon: Seconds = Field(written("24h"), gt=0, le=14 * 86400)
    """How far ahead it reaches."""
    error: float = Field(0.15, ge=0, le=2)
    """The standard deviation of its error in a day's energy, as a share."""
    model: Annotated[list[FilePath], BeforeValidator(as_list, json_schema_input_type=str | list[str])] | None = None
    """A learned disturbance's model of loads, of generation, or both. Its errors, which vary within a day, take the
    place of `error`."""
    profiles: list[ProfileSettings] = Field(default_factory=list)
    """Your own forecasts, written like `profiles`. Controllers get them as they are, without `error`."""

    @field_validator("profiles")
    @classmethod
    def _forecast_targets(cls, entries: list[ProfileSettings]) -> list[ProfileSettings]:
        for entry in entries:
            if entry.target in ("gen", "ext_grid", "schedule"):
                raise ValueError(f"{entry.target} has no forecast; use load, sgen, price or weather")
        return entries


class LiveSettings(Settings):
    """Values as plain JSON on an MQTT broker, while the run goes."""

    broker: BrokerSettings | None = None
    """Default: the controller's."""
    every: Seconds = written("200ms")
    """On the wall clock. The steps in between are skipped; `0s` skips none."""


def _parse_band(value: Any) -> Any:
    if str(value).lower() == "grid":
        return "grid"
    numbers = isinstance(value, list | tuple) and all(isinstance(limit, int | float) for limit in value)
    if not numbers or len(value) != 2 or not 0 <= value[0] < value[1] <= 2:
        raise ValueError("write `grid`, or the lower and upper limit in pu, such as [0.95, 1.05]")
    return [float(limit) for limit in value]


Band = Annotated[Any, PlainValidator(_parse_band, json_schema_input_type=Literal["grid"] | list[float])]


def _parse_loading(value: Any) -> Any:
    if str(value).lower() == "grid":
        return "grid"
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and 0 < float(value) < math.inf:
            return float(value)
    raise ValueError("write `grid`, or a percentage above 0, such as 80")


Loading = Annotated[Any, PlainValidator(_parse_loading, json_schema_input_type=Literal["grid"] | float)]


class ObjectiveSettings(Settings):
    import_eur_per_kwh: Tariff = Field({"06:00": 0.30, "17:00": 0.40, "21:00": 0.30, "22:00": 0.20})
    """One price, or the price from each time of day on. Not for a grid whose slack has a cost of its own."""
    export_eur_per_kwh: Tariff = Field({"00:00": 0.08})
    """The same for export. Where it would be above the import price, it is the import price."""
    wear_eur_per_kwh: float = Field(0.02, ge=0)
    """On each kWh into or out of a battery."""
    stored_eur_per_kwh: float | None = None
    """The credit for the change in stored energy. Default: 0.20, or the marginal cost if the slack has a cost."""
    unserved_eur_per_kwh: float = Field(10.0, ge=0)
    """On load that is cut off, and on all load of a step that diverges."""
    peak_eur_per_kw: float = Field(0.0, ge=0, le=1e6)
    """On the highest import through the external grids in any step. It is charged once, however long the run is."""
    schedule_mw: DailySchedule | None = None
    """The [schedule](tracking.md) of the power through the external grids; positive is import. One power, or the power
    from each time of day on, with `free` where there is none."""
    deviation_eur_per_kwh: float = Field(0.0, ge=0, le=1e3)
    """On each kWh off the schedule, or off a `redispatch` order. Either needs it."""
    tap_eur_per_move: float = Field(0.5, ge=0)
    """For each step that a tap changer moves."""
    switch_eur_per_operation: float = Field(0.5, ge=0, le=1e9)
    """For each switch, line or transformer that a command opens or closes."""
    vm_pu: Band = "grid"
    """The voltage band. `grid` is each bus's own limits, else [0.95, 1.05]."""
    max_loading_percent: Loading = "grid"
    """The limit of lines and transformers. `grid` is each one's own `max_loading_percent`, else 100."""
    max_unbalance_percent: float | None = Field(None, gt=0, le=100)
    """The limit of each bus's voltage unbalance on a three-phase grid. EN 50160 has 2. Default: none."""


class Bounds(Settings):
    min: float | None = None
    """The least that passes."""
    max: float | None = None
    """The most that passes."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        return self


def _dotted(data: Any) -> Any:
    """`cost_eur: {total: {max: 5}}` means the same as `cost_eur.total: {max: 5}`."""
    if not isinstance(data, dict):
        return data
    flat: dict[str, Any] = {}
    for key, value in data.items():
        if isinstance(value, dict) and value and all(isinstance(inner, dict) for inner in value.values()):
            flat |= {f"{key}.{inner}": bounds for inner, bounds in _dotted(value).items()}
        else:
            flat[key] = value
    return flat


def _on_or_off(value: Any) -> Any:
    """A block that may be switched on with its defaults, in any of YAML's words for that."""
    word = str(value).strip().lower() if isinstance(value, bool | str) else ""
    return {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else value


def _one_or_three(value: Any) -> Any:
    if value is not None and str(value).strip() not in ("1", "3", "1.0", "3.0"):
        raise ValueError("write 3 to solve the grid phase by phase, or 1 for a balanced one")
    return value and int(float(value))


def _summary_key(key: str) -> str:
    if key not in NUMBERS:
        raise ValueError(f"the summary has no such number; {suggest(key, NUMBERS)}")
    return key


class Scenario(Settings):
    """The settings of one run: its grid, time, profiles, disturbances, controller and objective."""

    version: int = VERSION
    """The version of this format."""
    name: str = "scenario"
    """Names the run. Default: the file's name."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides every random draw."""
    grid: str
    """`simbench:CODE`, `pandapower:NAME`, `andes:NAME`, or a .json, .xlsx, .m, .mat, .raw or OpenDSS .dss file."""
    phases: Annotated[Literal[1, 3] | None, BeforeValidator(_one_or_three)] = None
    """3 solves the grid [phase by phase](three-phase.md). Default: 3 for an OpenDSS feeder, else 1."""
    phase_seed: int = Field(0, ge=0, lt=2**63)
    """Draws the phase of each device that has `random` or none, whatever the scenario's `seed`."""
    time: Time = Field(default_factory=Time)
    dynamics: DynamicsSettings | None = None
    add: list[Addition] = Field(default_factory=list)
    devices: list[ElementSettings] = Field(default_factory=list)
    profiles: list[ProfileSettings] = Field(default_factory=list)
    forecast: Forecast = Field(default_factory=Forecast)
    disturbances: list[AnyDisturbance] = Field(default_factory=list)
    controller: Annotated[
        ControllerSettings,
        BeforeValidator(lambda value: {"kind": value} if isinstance(value, str) else value),
    ] = Field(default_factory=ControllerSettings)
    metering: MeteringSettings = Field(default_factory=MeteringSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    simulators: list[SimulatorSettings] = Field(default_factory=list)
    diagnosis: Annotated[
        DiagnosisSettings | None, BeforeValidator(_on_or_off, json_schema_input_type=DiagnosisSettings | bool)
    ] = None
    identification: IdentificationSettings | None = None
    live: Annotated[LiveSettings | None, BeforeValidator(_on_or_off, json_schema_input_type=LiveSettings | bool)] = None
    realtime: RealtimeSettings = Field(default_factory=RealtimeSettings)
    hardware: list[AnyDevice] = Field(default_factory=list)
    objective: ObjectiveSettings = Field(default_factory=ObjectiveSettings)
    expect: Annotated[dict[Annotated[str, BeforeValidator(_summary_key)], Bounds], BeforeValidator(_dotted)] = Field(
        default_factory=dict
    )
    """Bounds on numbers of the summary, by dotted key. A miss gives exit code 1."""

    _document: Document = PrivateAttr(default_factory=lambda: Document(""))

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this release reads version {VERSION}; write that, or upgrade gridloop")
        return version

    @field_validator("grid")
    @classmethod
    def _library_or_file(cls, grid: str, info: ValidationInfo) -> str:
        library, _, name = grid.partition(":")
        if library.lower() in GRID_LIBRARIES:
            return f"{library.lower()}:{name.strip()}"
        if name and len(library) > 1:
            raise ValueError(f"there is no grid library {library!r}; {suggest(library, GRID_LIBRARIES)}")
        return resolve_path(grid, info)
