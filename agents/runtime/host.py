"""Runs one agent: keeps its state, and checks that its answers follow the controller interface."""

import traceback
from asyncio import CancelledError
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np

from agents.devices.schedule import MAX_PERIODS, with_droop_in_each_row
from agents.grid.areas import Area
from agents.grid.signals import DROOP, DROOP_SETPOINT, SCHEDULE, SETPOINTS, SWITCHING, TEMPERATURE, Use, keys_with
from agents.interface.controller import (
    ESTIMATES,
    EVERYONE,
    FORECASTS,
    MAX_ROUNDS,
    SIGNALS,
    TOTAL_FORECASTS,
    Controller,
    ControllerError,
    Decision,
    Event,
    Observation,
    State,
)
from agents.interface.registry import (
    BUILT_IN,
    controller_class,
    fingerprint,
    format_exception,
    module_checksums,
    wire_name,
)
from agents.runtime.logged_signals import checked_signals
from agents.runtime.protocol.frames import Answer, Arrays, Failure, Order, Ready, Reply, Setup, Turn, plain_array

MAX_INDEX = 2**53
"""The largest whole number that stays exact in a table's column with gaps, which pandas reads as floats."""
MAX_EVENT_CHARACTERS = 1_000_000
_NOTHING: State = {}
_OF_DYNAMIC_GRIDS = (*SIGNALS, *keys_with(Use.SWITCHED, dynamic=True))
_TEXT_OR_EVENT, _BOOL, _INTEGER = (str, Event), (bool, np.bool_), (int, np.integer)


class AgentHost:
    """Holds one controller and its state, and executes the run's orders on it."""

    controller: Controller
    state: State
    _observation: Observation

    def __init__(self, own_kinds: Sequence[str] = ()) -> None:
        """It serves the built-in controllers and `own_kinds`: a run cannot make it import anything else."""
        self.kinds = {wire_name(kind): kind for kind in (*BUILT_IN, *own_kinds)}
        self.state = {}

    def handle(self, order: Order, state: State | None = None) -> Answer:
        """Executes an order. An exception becomes a Failure. With a Setup, `state` replaces the initial state."""
        try:
            return self._turn(order) if isinstance(order, Turn) else self._setup(order, state)
        except ControllerError as error:
            return Failure(_escaped(str(error)))
        except (Exception, SystemExit, GeneratorExit, CancelledError) as error:
            return Failure(_escaped(format_exception(error)), _escaped(traceback.format_exc()))

    def _setup(self, setup: Setup, state: State | None) -> Ready:
        if (kind := self.kinds.get(setup.kind)) is None:
            raise ControllerError(f"its node does not serve {setup.kind}; start the node with --controller")
        if setup.fingerprint and setup.fingerprint != fingerprint(kind):
            raise ControllerError(f"its node has another version of {setup.kind} than the run; copy the file again")
        ours = module_checksums(kind, setup.modules)
        if other := ", ".join(
            sorted(name for name, theirs in setup.modules.items() if ours.get(name, theirs) != theirs)
        ):
            raise ControllerError(
                f"its node has another version of {other:.300} than the run, and {setup.kind} needs that; "
                "copy it again, or run `gridloop deploy up`"
            )
        self.controller = controller_class(kind)(setup.area, **setup.params)
        if not hasattr(self.controller, "area"):
            raise ControllerError("its __init__ must call super().__init__(area)")
        self.state = plain_arrays(self.controller.initial_state() if state is None else state, "state")
        ready = Ready(int(self.controller.rounds), tuple(self.controller.forecasts), int(self.controller.copies))
        check_answer(ready, setup.area)
        return ready

    def _turn(self, turn: Turn) -> Reply:
        if turn.reset:
            self.state = plain_arrays(self.controller.initial_state(), "state")
        if turn.observation is not None:
            # Decoded arrays are read-only, and a controller must work alike on every transport.
            for values in (*turn.observation.values.values(), *turn.observation.forecast.values()):
                values.setflags(write=False)
            self._observation = turn.observation
        else:
            last = self._observation
            number = turn.round or last.round + 1
            self._observation = Observation(
                last.time_s, number, last.values, last.ages_s, last.forecast, last.utc_offset_s
            )
        before = dict(self.state)  # The controller may change the dict that it is given.
        decision = self.controller.step(self.state, self._observation, turn.inbox)
        self.state, reply = checked(decision, self.controller.area, before)
        return reply


def check_answer(answer: Answer, area: Area) -> None:
    """Raises ControllerError if an answer does not fit the area. A node in another language has had no other check."""
    if isinstance(answer, Ready):
        if unknown := set(answer.forecasts) - {*FORECASTS, *TOTAL_FORECASTS, TEMPERATURE, *SCHEDULE}:
            known = ", ".join((*FORECASTS, *TOTAL_FORECASTS, TEMPERATURE, *SCHEDULE))
            raise ControllerError(f"there is no forecast of {', '.join(sorted(unknown))}; there are {known}")
        if not 0 <= answer.rounds <= MAX_ROUNDS:
            raise ControllerError(f"it asks for {answer.rounds} rounds, but they must be 0 to {MAX_ROUNDS:,}")
    elif isinstance(answer, Reply):
        _check_receivers(answer.outbox, area)
        answer.events = [_plain_event(event) for event in answer.events]
        if answer.setpoints:
            answer.setpoints = _setpoints(answer.setpoints, area)
        if answer.estimates:
            answer.estimates = _estimates(answer.estimates, area)


def _commandable(area: Area) -> tuple[str, ...]:
    if area.machines is not None:
        return _OF_DYNAMIC_GRIDS
    return (*SETPOINTS, *DROOP, *SWITCHING, *(f"{table}.p_mw" for table in area.grid.custom))


def _setpoints(arrays: Arrays, area: Area) -> Arrays:
    """Set-points with a value for each element, or with a row of them for each period of a schedule."""
    arrays = _by_element(arrays, _commandable(area), "set-point", area, MAX_PERIODS)
    for key in filter(arrays.__contains__, SWITCHING):
        if len(wrong := arrays[key][(arrays[key] != 0) & (arrays[key] != 1) & ~np.isnan(arrays[key])]):
            raise ControllerError(f"{key} must be 1 to close, 0 to open or NaN to leave it, not {wrong[0]:g}")
    if arrays.keys().isdisjoint(DROOP):
        return arrays
    if missing := [key for key in (DROOP_SETPOINT, *DROOP[:2]) if key not in arrays]:
        raise ControllerError(f"a droop needs {' and '.join(missing)} in the same decision")
    periods = len(arrays[DROOP_SETPOINT]) if arrays[DROOP_SETPOINT].ndim == 2 else 1
    if longer := [key for key in DROOP if key in arrays and arrays[key].ndim == 2 and len(arrays[key]) > periods]:
        raise ControllerError(f"{longer[0]} has more rows than {DROOP_SETPOINT}, which has {periods}")
    slope, vm_pu, least, most = map(with_droop_in_each_row(arrays).get, DROOP, repeat(np.array(np.nan)))
    if np.count_nonzero((slope < 0) | np.isinf(slope)):
        raise ControllerError(f"{DROOP[0]} must be finite and at least 0; reactive power falls as the voltage rises")
    if np.count_nonzero(np.isinf(vm_pu)):
        raise ControllerError(f"{DROOP[1]} must be finite")
    if np.count_nonzero(least > most):
        raise ControllerError(f"{DROOP[2]} is above {DROOP[3]}")
    return arrays


def _check_receivers(outbox: Mapping[int, Any], area: Area) -> None:
    for receiver in outbox:
        if receiver != EVERYONE and receiver not in range(area.count):
            raise ControllerError(f"there is no agent {receiver} to send to (they are 0 to {area.count - 1})")


def checked(decision: Decision, area: Area, before: State = _NOTHING) -> tuple[State, Reply]:
    """A decision as plain arrays. Raises ControllerError if it breaks the interface. `before` is the last state."""
    if not isinstance(decision, Decision):
        raise ControllerError(f"step must return a Decision, not {type(decision).__name__}")
    _check_receivers(decision.outbox, area)
    outbox = {int(receiver): plain_arrays(data, "message") for receiver, data in decision.outbox.items()}
    if setpoints := plain_arrays(decision.setpoints, "set-point"):
        setpoints = _setpoints(setpoints, area)
    estimates = _estimates(plain_arrays(decision.estimates, "estimate"), area)
    if isinstance(decision.events, _TEXT_OR_EVENT):
        raise ControllerError("events must be a list of Events")
    events = [_plain_event(event) for event in decision.events]
    if not isinstance(decision.idle, _BOOL):
        raise ControllerError(f"idle must be True or False, not {decision.idle!r:.60}")
    if not isinstance(decision.wake_round, _INTEGER) or not 0 <= decision.wake_round <= MAX_ROUNDS:
        raise ControllerError(f"wake_round must be the number of a round, not {decision.wake_round!r:.60}")
    reply = Reply(outbox, setpoints, events, estimates, bool(decision.idle), int(decision.wake_round))
    return plain_arrays(decision.state, "state", before), reply


def _estimates(arrays: Arrays, area: Area) -> Arrays:
    """Those of `ESTIMATES` with a value for each element, and the controller's own signals."""
    if not arrays:
        return arrays
    known = _by_element({key: arrays[key] for key in ESTIMATES if key in arrays}, ESTIMATES, "estimate", area)
    return known | checked_signals({key: values for key, values in arrays.items() if key not in known})


def _plain_event(event: Event) -> Event:
    """An event as the table `events` can hold it."""
    if not isinstance(event, Event):
        raise ControllerError(f"an event must be an Event, not {type(event).__name__}")
    target = None if event.target is None else _event_text(event.target, "target")
    index = None if event.index is None else _event_index(event.index)
    return Event(_event_text(event.kind, "kind"), target, index, _event_text(event.detail, "detail"))


def _event_index(value: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        if abs(index := int(value)) <= MAX_INDEX and index == float(value):
            return index
    raise ControllerError(f"an event's index must be a whole number within ±2^53, or None, not {value!r:.60}")


def _event_text(value: Any, field: str) -> str:
    if len(text := str(value)) > MAX_EVENT_CHARACTERS:
        raise ControllerError(f"an event's {field} is past the limit of {MAX_EVENT_CHARACTERS:,} characters")
    if (escaped := _escaped(text)) != text:
        raise ControllerError(f"an event's {field} is not valid Unicode: {escaped:.60}")
    return escaped


def _escaped(text: str) -> str:
    """Text that can be sent and stored: each surrogate, which UTF-8 cannot hold, becomes its escape sequence."""
    return text.encode(errors="backslashreplace").decode()


def _by_element(arrays: Arrays, keys: tuple[str, ...], what: str, area: Area, periods: int = 0) -> Arrays:
    """`periods` is the most rows that an array may have."""
    for key, values in arrays.items():
        if key not in keys:
            raise ControllerError(f"{key} is not a {what}; there are {', '.join(keys)}")
        count = len(area.own[key.partition(".")[0]])
        if values.shape == (count,) and values.dtype == float:
            continue
        is_schedule = values.shape[1:] == (count,) and 0 < len(values) <= periods
        if not (is_schedule or values.shape in ((), (count,))) or values.dtype.kind == "c":
            rows = f"; a schedule has up to {periods} rows of {count}" if periods and values.ndim > 1 else ""
            raise ControllerError(f"{key} needs one real number or {count}, not the shape {values.shape}{rows}")
        if not values.shape or values.dtype != float:
            arrays[key] = np.full(values.shape or count, values, float)
    return arrays


def plain_arrays(values: Any, what: str, plain: State = _NOTHING) -> dict[str, np.ndarray]:
    """A mapping as read-only arrays that the wire carries. `what` names it in the ControllerError.

    Arrays that it has taken over from `plain`, an earlier result of this function, are not checked again.
    """
    if type(values) is not dict and not isinstance(values, Mapping):
        raise ControllerError(f"a {what} must be a dict of arrays, not {type(values).__name__}")
    arrays: dict[str, Any] = {}
    for key, value in values.items():
        try:
            arrays[str(key)] = value if plain.get(key, _NOTHING) is value else plain_array(value)
        except (TypeError, ValueError) as error:
            raise ControllerError(f"the {what} {key!r}: {error}") from error
    return arrays
