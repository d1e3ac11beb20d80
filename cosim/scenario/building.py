"""The settings of a heat pump and its building, which `add:` and `devices:` share."""

from pydantic import Field

from agents.config.base import Settings


class BuildingSettings(Settings):
    """A default that is a range is drawn for each building, by the `seed` of its `add` entry and its bus."""

    loss_mw_per_k: float | None = Field(None, ge=1e-9, le=1e5)
    """A building's heat loss for each kelvin between indoors and outdoors. Default: such that it needs 75 % to 100 % of
    its heat pump's heat at -12 °C."""
    time_constant_h: float | None = Field(None, ge=0.1, le=10_000)
    """A building's thermal capacity divided by its heat loss. Default: 40 to 80."""
    gains_mw: float | None = Field(None, ge=0, le=1e5)
    """The heat from people, appliances and the sun. Default: what warms the building by 3 K."""
    setpoint_c: float | None = Field(None, ge=0, le=40)
    """The indoor temperature that the thermostat keeps. Default: 20 to 22, within the comfort band."""
    min_temperature_c: float | None = Field(None, ge=0, le=40)
    """The bottom of the comfort band. Default: 1 K below the set-point."""
    max_temperature_c: float | None = Field(None, ge=0, le=40)
    """The top of the comfort band, above which the heat pump does not heat. Default: 2 K above the set-point."""
    temperature_c: float | None = Field(None, ge=-50, le=50)
    """The indoor temperature at the start. Default: the set-point."""
    supply_temperature_c: float | None = Field(None, ge=25, le=80)
    """The heating water's temperature at -12 °C outdoors: about 35 for floors, 55 for radiators. Default: 45 to 55."""
    carnot_share: float | None = Field(None, gt=0, le=1)
    """A heat pump's COP as a share of the Carnot limit. Default: 0.45."""
    discomfort_eur_per_k_h: float | None = Field(None, ge=0, le=1e9)
    """The cost of an hour at 1 K below the comfort band. Default: 0.25 for each kW of the heat pump's rating."""


BUILDING_KEYS = tuple(BuildingSettings.model_fields)
