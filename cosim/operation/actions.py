"""An operator's actions, as plain JSON messages such as `{"action": "trip", "target": "line", "index": 3}`."""

from typing import Annotated, Any, Literal, get_args

import msgspec

from cosim.core.errors import InputError
from cosim.core.events import RunEvent

SOURCE = "operator"
"""The `source` of an action's row in the table `events`."""
MAX_BYTES = 16_384
Branch = Literal["line", "trafo"]
Index = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _Action(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="action", tag=str.lower):
    pass


class Override(_Action, frozen=True):
    """Holds a set-point such as `sgen.2.q_mvar` at `value`, whatever a controller commands, until its `Release`."""

    quantity: str
    value: Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class Release(_Action, frozen=True):
    """Gives a set-point back to the controller."""

    quantity: str


class Switch(_Action, frozen=True):
    """An `Override` of a switch's position."""

    index: Index
    closed: bool


class Tap(_Action, frozen=True):
    """An `Override` of a transformer's tap position."""

    index: Index
    position: Annotated[int, msgspec.Meta(ge=-1000, le=1000)]


class Trip(_Action, frozen=True):
    """Takes a branch out of service, as its protection would, until its `Restore`."""

    target: Branch
    index: Index


class Restore(_Action, frozen=True):
    """Ends a `Trip`."""

    target: Branch
    index: Index


class Disturb(_Action, frozen=True):
    """Begins a disturbance. It is written as in a scenario, but without `at` and `rate`."""

    disturbance: dict[str, Any]


class Clear(_Action, frozen=True):
    """Ends an injected disturbance, by the name that the run's status gives it."""

    name: str


class Estop(_Action, frozen=True):
    """Trips all real devices at once. Only `gridloop hil reset` or a wired reset ends that."""


class Pause(_Action, frozen=True):
    """Pauses a run before its next step. A run with armed devices cannot be paused."""


class Resume(_Action, frozen=True):
    """Ends a `Pause`."""


class Step(_Action, frozen=True):
    """Lets a paused run make one step."""


class Stop(_Action, frozen=True):
    """Ends the run, as `gridloop hil stop` does."""


class Pace(_Action, frozen=True):
    """Sets the speed of a run that does not keep to the wall clock. None is full speed."""

    steps_per_s: Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)] | None


Change = Override | Release | Switch | Tap | Trip | Restore | Disturb | Clear
"""The actions that change the simulated grid, from the next step on."""
Action = Change | Estop | Pause | Resume | Step | Stop | Pace
_decoder = msgspec.json.Decoder(Action)


class Reply(msgspec.Struct):
    """Whether the run has accepted an action, with a `text` for the operator."""

    done: bool
    text: str


def read_action(message: bytes | str) -> Action:
    """The action in a JSON message. Raises InputError."""
    if len(message) > MAX_BYTES:
        raise InputError(f"the message is longer than the limit of {MAX_BYTES:,} bytes")
    try:
        return _decoder.decode(message)
    except (ValueError, RecursionError) as error:
        known = ", ".join(each.__name__.lower() for each in get_args(Action))
        raise InputError(f"this is not an action: {error!s:.200}; the actions are {known}") from error


def event_of(action: Action, time_ms: int) -> RunEvent:
    """The action's row in the table `events`. Its `detail` is the message, from which a replay repeats it."""
    target, index = None, None
    match action:
        case Override() | Release():
            target, index = action.quantity.split(".")[0], int(action.quantity.split(".")[1])
        case Switch() | Tap():
            target, index = "switch" if isinstance(action, Switch) else "trafo", action.index
        case Trip() | Restore():
            target, index = action.target, action.index
    return RunEvent(time_ms, SOURCE, type(action).__name__.lower(), target, index, msgspec.json.encode(action).decode())
