"""One entry of a scenario's `profiles:` list."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    model_validator,
)

from agents.config.base import AnyCase, FilePath, Seconds, Settings, lowered
from agents.config.suggestions import suggest
from agents.grid.signals import SCHEDULE, TEMPERATURE
from cosim.core.values import Indices, Names, as_text, parse_timestamp, show_timestamp
from cosim.timeseries.units import UNITS, Kind, unit_named
from cosim.timeseries.zones import zone_named

SIGNALS: dict[str, dict[str, tuple[str, tuple[Kind, ...]]]] = {
    "load": {"p_mw": ("load.p_mw", ("power", "share")), "q_mvar": ("load.q_mvar", ("reactive", "share"))},
    "sgen": {"p_mw": ("sgen.p_available_mw", ("power", "irradiance", "share"))},
    "gen": {"p_mw": ("gen.p_mw", ("power", "irradiance", "share"))},
    "ext_grid": {"vm_pu": ("ext_grid.vm_pu", ("share", "voltage"))},
    "price": {side: (f"price.{side}_eur_per_kwh", ("price",)) for side in ("import", "export")},
    "weather": {"temperature": (TEMPERATURE, ("temperature",))},
    "schedule": {"p_mw": (SCHEDULE[0], ("power",))},
}
"""For each target and quantity, the signal's key and the kinds of unit that fit. The first quantity is the default."""


def _unit(text: str) -> str:
    if not (unit := unit_named(text, temperature=True)):
        raise ValueError(f"{text!r:.60} is not a known unit; {suggest(text, (unit.name for unit in UNITS), 40)}")
    return unit.name


def _zone(text: str) -> str:
    if not (zone := zone_named(text)):
        raise ValueError(f"{text!r:.60} is not a time zone; name one like Europe/Berlin, UTC or UTC-7")
    return str(zone)


def _mark(value: Any) -> Any:
    return {".": "point", ",": "comma"}.get(str(value), lowered(value))


def _alignment(value: Any) -> str | datetime:
    if lowered(value) == "season":
        return "season"
    try:
        return parse_timestamp(value)
    except ValueError:
        remedy = "write `season`, or the file's time that is the run's start, such as 2021-06-07 00:00"
        raise ValueError(f"{value!r:.60} is no alignment; {remedy}") from None


Alignment = Annotated[
    Literal["season"] | datetime,
    PlainValidator(_alignment),
    PlainSerializer(lambda align: show_timestamp(align) if isinstance(align, datetime) else align),
    as_text("season or time", "season"),
]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
_ONE_OR_MORE = BeforeValidator(
    lambda v: v if isinstance(v, list | tuple) else [v], json_schema_input_type=str | float | list[str | float]
)
Texts = Annotated[list[Text], Field(min_length=1), _ONE_OR_MORE]


class ProfileSettings(Settings):
    """A time series from a file of your own."""

    target: Annotated[Literal["load", "sgen", "gen", "ext_grid", "price", "weather", "schedule"], AnyCase]
    """The table whose elements follow the series, or the price, the weather or the schedule at the substation."""
    index: Indices | None = None
    """Which elements. Default: all, or with a column for each element, those that have one."""
    name: Names | None = None
    """Or the elements by their names."""
    quantity: Annotated[Literal["p_mw", "q_mvar", "vm_pu", "import", "export", "temperature"], AnyCase] | None = None
    """`p_mw` (the default), or a load's `q_mvar`; `vm_pu` for `ext_grid`; `import` (the default) or `export` price;
    `temperature` for `weather`."""
    file: FilePath
    """A CSV, Excel (.xlsx), Parquet, NEM12, EPW or TMY3 file."""
    sheet: Text | None = None
    """The sheet of an Excel file. Default: the only one with a time series."""
    column: Texts | None = None
    """A header, or a unique part of it; a list is added up. Default: a column for each element, by its name."""
    ignore: Texts | None = None
    """With a column for each element, the columns that belong to none."""
    where: dict[Text, Texts] | None = None
    """Only the rows with these words in these columns, such as `{Register: Import}`."""
    combine: Annotated[Literal["sum", "mean"], AnyCase] | None = None
    """How to combine several rows with the same time. Default: they are an error, unless they are copies."""
    unit: Annotated[str, AfterValidator(_unit)] | None = None
    """Such as kW, kvar, kWh, W/m2, pu, %, EUR/MWh, ct/kWh, kV or °C. Default: the one that the file states."""
    counter: bool | None = None
    """True if the values are running meter readings, false if each is the energy of its own interval."""
    missing: Annotated[list[Text], _ONE_OR_MORE] | None = None
    """Numbers or words that mean no value. Default: numbers such as -999, if far from all others; `[]` for none."""
    scale: float = 1.0
    """Multiplies each value."""
    offset: float = 0.0
    """Is added to each value after `scale`, in the file's unit."""
    decimal: Annotated[Literal["point", "comma"], BeforeValidator(_mark)] | None = None
    """The decimal mark. Default: the one that the values show."""
    time: Texts | None = None
    """The column with the time, or those with the date and the time of day. Default: found by their content."""
    dates: Annotated[Literal["day_first", "month_first", "year_first"], AnyCase] | None = None
    """How to read 01/02/2024. Default: the one order that fits all dates."""
    zone: Annotated[str, AfterValidator(_zone)] | None = None
    """The zone of times with no offset, such as Europe/Brussels or UTC-7. Default: the file's, else the scenario's."""
    stamp: Annotated[Literal["start", "end"], AnyCase] | None = None
    """Which end of its interval a row's time is. Default: the start, unless the file shows otherwise."""
    step: Seconds | None = Field(None, gt=0)
    """The length of a row's interval. Default: until its stated end, else the usual distance between rows."""
    fill: Annotated[Literal["zero", "hold", "interpolate"], AnyCase] | None = None
    """Fills gaps; `zero` and `hold` also before and after the data. Default: a gap inside the run is an error."""
    align: Alignment | None = None
    """Moves the data to the run's dates. `season` keeps the season, the weekday and the local time of day. A time is
    the file's time that becomes the run's start. Default: the data stay at their own dates."""

    @property
    def signal(self) -> str:
        """The signal that the series sets, such as `load.p_mw`."""
        return self._meaning[0]

    @property
    def is_power(self) -> bool:
        """Whether zero and a sum make sense, which they do not for a price, a voltage or a temperature."""
        return self.target not in ("price", "ext_grid", "weather")

    @property
    def is_grid_wide(self) -> bool:
        """Whether the series belongs to no element."""
        return self.target in ("price", "weather", "schedule")

    @property
    def units(self) -> list[str]:
        """The names of the units that fit the quantity."""
        return [unit.name for unit in UNITS if unit.kind in self._meaning[1]]

    @property
    def _meaning(self) -> tuple[str, tuple[Kind, ...]]:
        quantities = SIGNALS[self.target]
        return quantities[self.quantity] if self.quantity else next(iter(quantities.values()))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.quantity and self.quantity not in SIGNALS[self.target]:
            choices = " or ".join(SIGNALS[self.target])
            raise ValueError(f"{self.target} has no quantity {self.quantity}; use {choices}")
        if self.unit and self.unit not in self.units:
            cause = f"the unit {self.unit} does not fit {self.signal}, which is in {', '.join(self.units)}"
            raise ValueError(f"{cause}; check `target`, `quantity` and `column`")
        if self.is_grid_wide and (self.index or self.name):
            what = "a price" if self.target == "price" else f"the {self.target}"
            raise ValueError(f"{what} has no `index` or `name`; remove it")
        if self.target in ("ext_grid", "weather") and self.fill == "zero":
            what = "a voltage" if self.target == "ext_grid" else "a temperature"
            raise ValueError(f"{what} cannot be filled with zero; use `fill: hold` or `fill: interpolate`")
        if self.column and self.ignore:
            raise ValueError("`ignore` applies only without `column`; remove one of the two")
        return self
