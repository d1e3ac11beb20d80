"""The interface of a user's own device kind. docs/adding-a-device.md shows how to write one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from numpy.typing import ArrayLike

from agents.config.base import Settings
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import Signal, Use

_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_TAKEN_COLUMNS = ("time", "index", "p_mw", "q_mvar", "vm_pu", "in_service", "out_of_step")


@dataclass(frozen=True)
class StateVariable:
    """A number that each device keeps from step to step. It is observed, recorded, and can be wired to hardware."""

    column: str
    """Its name, which ends with its unit, such as `temperature_c`."""
    unit: str
    meaning: str


@dataclass(frozen=True)
class LocalInputs:
    """What a device's local rule knows at the start of a step."""

    time_s: float
    """Seconds since 1970, UTC."""
    hours: float
    """The length of the step."""
    vm_pu: Floats
    """The voltage at each device's bus in the step before. It is 1 in the first step, and after a loss of supply."""
    import_eur_per_kwh: float
    export_eur_per_kwh: float


class DeviceKind(Settings, ABC):
    """The settings, limits, local rule and dynamics of a kind of device. Positive power is consumption.

    A subclass's fields are the `params` of an entry of the scenario's `add`. In its methods, `state` has an array for
    each of `states`, with one value for each device of that entry. A result is such an array, or one number for all.
    The methods must not change their arguments or keep anything between calls.
    """

    table: ClassVar[str]
    """The name of its table, as in `table.p_mw`."""
    states: ClassVar[tuple[StateVariable, ...]] = ()

    p_mw: float
    """The rated power of each device."""

    def initial_state(self) -> Mapping[str, ArrayLike]:
        """The value of each of `states` at the start of a run."""
        return {variable.column: 0.0 for variable in self.states}

    def limits_mw(self, state: Signals, hours: float) -> tuple[ArrayLike, ArrayLike]:
        """The least and the most active power that a device can draw for this long."""
        return 0.0, self.p_mw

    @abstractmethod
    def local_rule_mw(self, state: Signals, inputs: LocalInputs) -> ArrayLike:
        """The active power that a device wants while it has no set-point. The limits then apply to it."""

    def reactive_mvar(self, p_mw: Floats) -> ArrayLike:
        """The reactive power that a device draws with this active power."""
        return 0.0

    def next_state(self, state: Signals, p_mw: Floats, hours: float) -> Mapping[str, ArrayLike]:
        """The value of each of `states` after a device has drawn `p_mw` for this long."""
        return state

    @classmethod
    def signals(cls) -> tuple[Signal, ...]:
        """This kind's rows of the signal table."""
        output = Use.RECORDED | Use.SENT
        active = output | Use.OBSERVED_BEFORE | Use.COMMANDED | Use.MEASURED
        state = output | Use.OBSERVED_STATE | Use.MEASURED
        return (
            Signal(f"{cls.table}.p_mw", "MW", "Active power; positive is consumption.", active),
            Signal(f"{cls.table}.q_mvar", "Mvar", "Reactive power; positive is consumption.", output),
            *(Signal(f"{cls.table}.{each.column}", each.unit, each.meaning, state) for each in cls.states),
        )

    @classmethod
    def check_declaration(cls) -> None:
        """Raises ValueError if the subclass lacks a part, or has a name that cannot be used."""
        if cls.__abstractmethods__ or not hasattr(cls, "table"):
            raise ValueError(f"{cls.__name__} needs a `table` and a `local_rule_mw` method; add them")
        if not isinstance(cls.states, tuple | list) or not all(isinstance(x, StateVariable) for x in cls.states):
            raise ValueError(f"the `states` of {cls.__name__} must be a tuple of StateVariable")
        columns = [variable.column for variable in cls.states]
        for name in (cls.table, *columns):
            if not _NAME.fullmatch(str(name)):
                raise ValueError(f"{cls.__name__} has the name {name!r:.60}; use up to 40 of a-z, 0-9 and _")
        for column in columns:
            if column in _TAKEN_COLUMNS or columns.count(column) > 1:
                raise ValueError(f"{cls.__name__} has the state {column}, but that name is taken; choose another")
