"""Which quantities a grid model has, as read from the signal table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from agents.grid.signals import PRICES, SCHEDULE, SIGNAL_TABLE, TEMPERATURE, Signal, Use, columns_by_table, keys_with


@dataclass(frozen=True)
class Ports:
    """A model's quantities, as `table.column`."""

    recorded: Mapping[str, tuple[str, ...]]
    """The columns of each table of elements. The prices are always recorded too."""
    present: tuple[str, ...]
    """The conditions of the present step that controllers see, such as loads, availability and prices."""
    carried: tuple[str, ...]
    """The devices' states at the start of the step that controllers see, such as the state of charge."""
    previous: tuple[str, ...]
    """The results of the previous step that controllers see, such as voltages."""
    setpoints: tuple[str, ...]
    """The quantities that controllers can command, with the positions of switches and breakers."""
    readable: tuple[str, ...]
    """The quantities that can be sent to hardware or to another simulator."""
    measured: tuple[str, ...]
    """The simulated devices' values that a real device's measurement can take the place of."""
    profiled: tuple[str, ...]
    """The profiles that a measurement, or another simulator's value, can take the place of."""
    metered: tuple[str, ...] = ()
    """Results that follow from what controllers see under complete metering, and so are measured only without it."""
    locks: tuple[str, ...] = ()
    """The further conditions that a controller sees if it has `observes_locks`."""
    with_switching: tuple[str, ...] = ()
    """The further columns of a run in which a switch can move."""

    @classmethod
    def of(
        cls,
        signals: Sequence[Signal] = SIGNAL_TABLE,
        dynamic: bool = False,
        weather: bool = False,
        schedule: bool = False,
    ) -> Self:
        """The ports of a steady-state grid with these signals, or of a `dynamic` one.

        The outdoor temperature is observed only with `weather`, and the schedule only with `schedule`.
        """

        absent = {*(() if weather else (TEMPERATURE,)), *(() if schedule else SCHEDULE)}

        def keys(use: Use) -> tuple[str, ...]:
            return keys_with(use, signals, dynamic)

        return cls(
            recorded=columns_by_table(key for key in keys(Use.RECORDED) if key not in PRICES + SCHEDULE),
            present=tuple(key for key in keys(Use.OBSERVED_NOW) if key not in absent),
            carried=keys(Use.OBSERVED_STATE),
            previous=keys(Use.OBSERVED_BEFORE),
            setpoints=keys(Use.COMMANDED) + keys(Use.SWITCHED),
            readable=keys(Use.SENT),
            measured=keys(Use.MEASURED),
            profiled=keys(Use.PROFILED),
            metered=keys(Use.METERED),
            locks=keys(Use.LOCK),
            with_switching=keys(Use.RECORDED_WITH_SWITCHING),
        )

    def with_meters(self) -> Self:
        """With the further results that controllers see under a scenario's `metering`."""
        return replace(self, previous=self.previous + self.metered)

    def with_locks(self) -> Self:
        """With the `locks` among what controllers see."""
        return replace(self, present=self.present + self.locks)

    @property
    def givable(self) -> tuple[str, ...]:
        """The quantities that hardware or another simulator can replace."""
        return self.measured + self.profiled


STEADY_PORTS, DYNAMIC_PORTS = Ports.of(), Ports.of(dynamic=True)
"""With the built-in devices only."""
