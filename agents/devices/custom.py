"""The devices of users' own kinds through time. Each device's power is part of one row of the table `load`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from agents.devices.hold import SetpointHold
from agents.devices.kind import DeviceKind, LocalInputs
from agents.grid.arrays import Bools, Floats, Ints, Signals
from agents.grid.portable import where
from agents.grid.signals import PRICES
from agents.grid.tables import CustomTable, Grid


@dataclass(frozen=True)
class DeviceGroup:
    """Devices of one kind that have the same settings."""

    kind: DeviceKind
    bus: Ints
    load: Ints
    """For each device, the index of the load that carries its power."""

    def array(self, value: ArrayLike, method: str) -> Floats:
        """A result of the kind's `method` as one finite number for each device. Raises ValueError."""
        array = np.asarray(value, float)
        if array.shape not in ((), self.bus.shape) or not np.isfinite(array).all():
            name = f"{type(self.kind).__name__}.{method}"
            raise ValueError(f"{name} gave {value!r:.60}; it must give one finite number, or {len(self.bus)}")
        return np.full(self.bus.shape, array)

    def state(self, values: Mapping[str, ArrayLike], method: str) -> dict[str, Floats]:
        """A result of the kind's `method` as an array for each state variable. Raises ValueError."""
        columns = [variable.column for variable in self.kind.states]
        if not isinstance(values, Mapping) or set(values) != set(columns):
            raise ValueError(f"{type(self.kind).__name__}.{method} must give a dict with the keys {columns}")
        return {column: self.array(values[column], method) for column in columns}


def custom_tables(groups: Sequence[DeviceGroup]) -> dict[str, CustomTable]:
    """A table for each kind. Its devices are numbered from 0, in the order of the groups."""
    tables = {}
    for name in dict.fromkeys(group.kind.table for group in groups):
        own = [group for group in groups if group.kind.table == name]
        bus, load = np.concatenate([group.bus for group in own]), np.concatenate([group.load for group in own])
        rating = np.concatenate([np.full(len(group.bus), group.kind.p_mw) for group in own])
        tables[name] = CustomTable(np.arange(len(bus)), bus, np.ones(len(bus), bool), rating, load)
    return tables


def initial_states(groups: Sequence[DeviceGroup]) -> dict[str, Floats]:
    """The state variables of all devices at the start of a run, by `table.column`."""
    states: dict[str, Floats] = {}
    for group in groups:
        for column, values in group.state(group.kind.initial_state(), "initial_state").items():
            key = f"{group.kind.table}.{column}"
            states[key] = np.append(states.get(key, []), values)
    return states


class CustomDevices:
    """In each step, call `act`, solve the grid, then call `settle`.

    Where the conditions have a key `actual.table.column`, its values other than NaN are measurements of real devices,
    which take the place of the model's.
    """

    def __init__(self, grid: Grid, groups: Sequence[DeviceGroup], hours: float, period_steps: int) -> None:
        self._hours, self._states = hours, initial_states(groups)
        self._groups = [(x, np.flatnonzero(np.isin(grid.custom[x.kind.table].load, x.load))) for x in groups]
        self._bus = {name: grid.bus.rows(table.bus) for name, table in grid.custom.items()}
        self._load = {name: grid.load.rows(table.load) for name, table in grid.custom.items()}
        self._hold = SetpointHold({f"{name}.p_mw": x.in_service for name, x in grid.custom.items()}, period_steps)
        self._vm_pu = np.ones(len(grid.bus))
        self._powers: dict[str, Floats] = {}

    def act(
        self, step: int, time_s: float, conditions: Signals, setpoints: Signals, released: Mapping[str, Bools]
    ) -> dict[str, Floats]:
        """The step's conditions, with the devices' active and reactive power added to their loads."""
        self._hold.release(released)
        held = self._hold.update(step, setpoints)
        prices = [float(conditions[key][0]) for key in PRICES]
        target, p_mw, q_mvar = ({name: np.zeros(len(bus)) for name, bus in self._bus.items()} for _ in range(3))
        for group, rows in self._groups:
            kind, name, state = group.kind, group.kind.table, self._state_of(group, rows)
            wanted = held[f"{name}.p_mw"][rows]
            if (local := np.isnan(wanted)).any():
                inputs = LocalInputs(time_s, self._hours, self._vm_pu[self._bus[name][rows]], *prices)
                wanted = np.where(local, group.array(kind.local_rule_mw(state, inputs), "local_rule_mw"), wanted)
            least, most = (group.array(limit, "limits_mw") for limit in kind.limits_mw(state, self._hours))
            target[name][rows] = wanted.clip(least, most)
            p_mw[name][rows] = measured_or(target[name], conditions, f"{name}.p_mw")[rows]
            q_mvar[name][rows] = group.array(kind.reactive_mvar(p_mw[name][rows]), "reactive_mvar")
        loads = {key: conditions[key].copy() for key in ("load.p_mw", "load.q_mvar")}
        for name, rows in self._load.items():
            loads["load.p_mw"][rows] += p_mw[name]
            loads["load.q_mvar"][rows] += q_mvar[name]
            self._powers |= {f"{name}.p_mw": p_mw[name], f"{name}.q_mvar": q_mvar[name]}
            self._powers[f"target.{name}.p_mw"] = target[name]
        return {**conditions, **loads}

    def settle(self, conditions: Signals, vm_pu: Floats, supplied_share: Floats | None = None) -> dict[str, Floats]:
        """Advance the states, given the solved bus voltages. Returns the devices' signals at the end of the step.

        A device without supply draws 0. In a step that diverged its power is NaN, and its state advances as with 0.
        `supplied_share` is that of each load on a three-phase grid.
        """
        unsupplied, results = np.isnan(vm_pu), {}
        self._vm_pu = np.where(unsupplied, 1.0, vm_pu)
        for key, values in self._powers.items():
            # Like the targets of the built-in devices, this one is NaN without supply, so hardware gets a safe value.
            unknown = unsupplied.all() or key.startswith("target.")
            table = key.split(".")[-2]
            stopped = unsupplied[self._bus[table]] | (
                supplied_share is not None and supplied_share[self._load[table]] == 0
            )
            results[key] = np.where(stopped, np.nan if unknown else 0.0, values)
        states = {key: values.copy() for key, values in self._states.items()}
        for group, rows in self._groups:
            p_mw = np.nan_to_num(results[f"{group.kind.table}.p_mw"][rows])
            after = group.kind.next_state(self._state_of(group, rows), p_mw, self._hours)
            for column, values in group.state(after, "next_state").items():
                states[f"{group.kind.table}.{column}"][rows] = values
        self._states = {key: measured_or(values, conditions, key) for key, values in states.items()}
        return results | self._states

    def _state_of(self, group: DeviceGroup, rows: Ints) -> dict[str, Floats]:
        return {each.column: self._states[f"{group.kind.table}.{each.column}"][rows] for each in group.kind.states}


def measured_or(modelled: Floats, conditions: Signals, key: str) -> Floats:
    """The model's values of `key`, but those of real devices where the conditions have them."""
    measured = conditions.get(f"actual.{key}")
    return modelled if measured is None else unless_measured(modelled, measured)


def unless_measured(modelled: Floats, measured: Floats) -> Floats:
    """The model's values, but a real device's where `measured` is not NaN."""
    return where(np.isnan(measured), modelled, measured)
