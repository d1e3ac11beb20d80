"""The `cars` of an added charger."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agents.config.base import Settings
from cosim.core.values import time_of_day

TimeOfDay = Annotated[str, BeforeValidator(time_of_day)]
DAY_MINUTES = 24 * 60


def _minutes(time: str) -> int:
    return int(time[:2]) * 60 + int(time[3:])


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= bounds[0] <= bounds[1] <= 1e5:
        raise ValueError("give the least and then the most, from 0 to 100,000, such as [5, 25]")
    return bounds


def _pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


class Cars(Settings):
    """One car for each charger, with at most one stay a day. Each stay is drawn uniformly within these ranges.

    A single value in place of a range is the same in every stay.
    """

    probability: float = Field(0.5, ge=0, le=1)
    """The probability that the car is plugged in on a given day."""
    arrival: Annotated[tuple[TimeOfDay, TimeOfDay], BeforeValidator(_pair)] = ("16:00", "21:00")
    """The earliest and the latest time of arrival, in local time."""
    departure: Annotated[tuple[TimeOfDay, TimeOfDay], BeforeValidator(_pair)] = ("06:00", "08:00")
    """The earliest and the latest time of the departure that follows."""
    energy_kwh: Annotated[tuple[float, float], BeforeValidator(_pair), AfterValidator(_ordered)] = (5.0, 25.0)
    """The least and the most energy that the car needs. What the charger cannot deliver in the stay is uncharged."""
    unit_mw: float | None = Field(None, ge=1e-6, le=1e5)
    """The rating of one charger. With it, `p_mw` stands for `p_mw / unit_mw` chargers whose cars come and go together,
    and `energy_kwh` is multiplied by that number."""

    @property
    def minutes(self) -> list[int]:
        """The two bounds of `arrival`, then those of `departure`, in rising minutes from midnight before the first."""
        minutes = [_minutes(self.arrival[0])]
        for time in (self.arrival[1], *self.departure):
            minutes.append(minutes[-1] + (_minutes(time) - minutes[-1]) % DAY_MINUTES)
        return minutes

    @model_validator(mode="after")
    def _one_stay_at_a_time(self) -> Self:
        first, last_arrival, first_departure, last = self.minutes
        if last_arrival == first_departure or last - first >= DAY_MINUTES:
            raise ValueError("the times of `arrival` and of `departure` overlap; keep them apart")
        return self


def _switched(value: Any) -> Any:
    return {} if value is True else None if value is False else value


OptionalCars = Annotated[Cars | None, BeforeValidator(_switched, json_schema_input_type=Cars | bool | None)]
"""`true` stands for the defaults."""
