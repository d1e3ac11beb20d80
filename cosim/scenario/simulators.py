"""The scenario's `simulators:`."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import mosaik_api_v3
from pydantic import AfterValidator, BeforeValidator, Field, create_model, field_validator, model_validator

from agents.config.base import AnyCase, FilePath, Seconds, Settings, resolve_class, written
from agents.config.extras import how_to_install
from agents.interface.registry import load_class
from agents.runtime.transports.credentials import check_bare, is_loopback
from cosim.core.elements import missing_elements
from cosim.core.errors import Key, Problem
from cosim.core.quantities import COMMANDED, READABLE, TABLES, WRITABLE, Quantity
from cosim.core.values import Index
from cosim.grids.context import GridContext

OWN_NAME = "gridloop"


def _as_json(value: Any) -> Any:
    """A simulator gets the same in process as through a socket, so what YAML read as a time is text again."""
    return json.loads(json.dumps(value, default=str))


def _split(command: Any) -> Any:
    if not isinstance(command, str):
        return command
    try:
        # On Windows a backslash is part of a path.
        return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise ValueError(f"cannot be split into arguments ({error}); mend its quotes, or give a list") from None


def host_and_port(address: str) -> tuple[str, int]:
    """Split `HOST:PORT`. Raises ValueError."""
    check_bare(address)
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f"{address!r:.60} is not an address; write HOST:PORT, such as 127.0.0.1:5678")
    return host.strip("[]"), int(port)


def unusable(quantity: Quantity, grid_context: GridContext) -> str | None:
    """Why a value given to this element would do nothing, with the remedy."""
    table, element = grid_context.table(quantity.table), f"{quantity.table} {quantity.element}"
    row = table.index.tolist().index(quantity.element)
    if quantity.table == "load" and not table.in_service[row]:
        return f"{element} is out of service; choose another"
    if quantity.key in COMMANDED and hasattr(table, "controllable") and not table.controllable[row]:
        return f"{element} takes no set-points; give it `controllable: true` under `devices`"
    return None


class Wire(Settings):
    attribute: str
    """The simulator's own name for it."""
    entity: Index | str | None = None
    """An entity's id, or its place among those created, from 0. Default: the only one that has the attribute."""
    scale: float = 1.0
    """The value is multiplied by this on its way."""
    offset: float = 0.0
    """Is then added, such as 273.15 from °C to K."""
    default: float | None = None
    """Stands in, unscaled, while there is no value yet."""


class Output(Wire):
    to: str
    """The quantity that it gives, such as `load.3.p_mw`."""

    @field_validator("to")
    @classmethod
    def _writable(cls, to: str) -> str:
        return str(Quantity.parse(to, WRITABLE))

    @property
    def quantity(self) -> Quantity:
        return Quantity.parse(self.to)


if TYPE_CHECKING:
    _From = Wire
else:
    # `from` is a keyword, so no class body can declare it.
    _about = "A quantity of the step before, such as `bus.4.vm_pu`, or another simulator's `NAME.ATTRIBUTE`."
    _From = create_model("_From", __base__=Wire, **{"from": (str, Field(description=_about))})


class Input(_From):
    from_entity: Index | str | None = None
    """The other simulator's entity, chosen like `entity`."""
    delay: Seconds | None = Field(None, gt=0)
    """Holds back another simulator's value. A loop of simulators needs one."""

    @field_validator("from", check_fields=False)
    @classmethod
    def _readable(cls, source: str) -> str:
        name, _, attribute = source.partition(".")
        if name in TABLES:
            return str(Quantity.parse(source, READABLE))
        if not attribute:
            raise ValueError(f"{source!r:.60} is not a source; write one like bus.4.vm_pu, or SIMULATOR.ATTRIBUTE")
        return source

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.quantity and (self.delay or self.from_entity is not None):
            raise ValueError("`delay` and `from_entity` are for a value from another simulator; remove them")
        return self

    @property
    def source(self) -> tuple[str, str]:
        """The simulator and its attribute."""
        name, _, attribute = getattr(self, "from").partition(".")
        return name, attribute

    @property
    def quantity(self) -> Quantity | None:
        """None if it comes from another simulator."""
        return Quantity.parse(getattr(self, "from")) if self.source[0] in TABLES else None


class HelicsSettings(Settings):
    """gridloop's federate in a [HELICS federation](helics.md). The broker's address alone is enough."""

    broker: str
    """The broker's `HOST:PORT`."""
    core: Annotated[Literal["zmq", "zmq_ss", "tcp", "tcp_ss"], AnyCase] = "zmq"
    """The federation's core type."""
    federate: str = Field(OWN_NAME, min_length=1)
    """gridloop's name in the federation."""

    @model_validator(mode="before")
    @classmethod
    def _address_alone(cls, data: Any) -> Any:
        return data if isinstance(data, dict | cls) else {"broker": data}

    @field_validator("broker")
    @classmethod
    def _is_an_address(cls, broker: str) -> str:
        host_and_port(broker := broker.removeprefix("tcp://"))
        return broker


class SimulatorSettings(Settings):
    """Another simulator: [mosaik's](mosaik.md) by `python`, `command` or `connect`, or an `fmu`, or `helics`."""

    name: str
    """Names it in messages, and in other simulators' `inputs`."""
    python: Annotated[str, AfterValidator(resolve_class)] | None = None
    """`module:Class` or `file.py:Class`, to run in this process."""
    command: Annotated[list[str], BeforeValidator(_split, json_schema_input_type=str | list[str])] | None = None
    """Starts it, without a shell. `%(addr)s` is where it must connect, and `%(python)s` is gridloop's Python."""
    connect: str | None = None
    """The `HOST:PORT` at which it waits."""
    fmu: FilePath | None = None
    """An [FMU](fmi.md) for co-simulation, of FMI 2 or 3. It is native code, which the run executes."""
    helics: HelicsSettings | None = None
    """A [HELICS federation](helics.md) to join."""
    plain: bool = False
    """Allows `connect` and `helics` off loopback, although they have no authentication and no encryption."""
    folder: FilePath = "."
    """Its working folder, with `python`, `command` and `fmu`."""
    params: Annotated[dict[str, Any], BeforeValidator(_as_json)] = Field(default_factory=dict)
    """For its `init`, or an FMU's start values. Here and in `entity`, `%(start)s` is the run's start, as text."""
    model: str | None = None
    """The model to create. Default: its only public one."""
    entity: Annotated[dict[str, Any] | list[dict[str, Any]], BeforeValidator(_as_json)] = Field(default_factory=dict)
    """For its `create`, or a list for several calls. Each may have its own `model`, and a `num`."""
    time_resolution: Seconds = Field(written("1s"), gt=0)
    """What one unit of its mosaik time stands for."""
    step: Seconds | None = Field(None, gt=0)
    """An FMU's communication step. Default: the run's step, unless the FMU has a fixed one."""
    start_time: Seconds | None = None
    """An FMU's own time at the run's start. Default: that of its default experiment, or 0."""
    timeout: Seconds = Field(written("60s"), gt=0, le=7 * 86400)
    """On the wall clock, for its start and for each answer."""
    outputs: list[Output] = Field(default_factory=list)
    """What it gives the grid."""
    inputs: list[Input] = Field(default_factory=list)
    """What it is given."""

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if not name.replace("-", "_").isidentifier():
            raise ValueError(f"{name!r:.60} is not a name; use a letter, then letters, digits, - and _")
        if name in (*TABLES, OWN_NAME):
            raise ValueError(f"{name} is gridloop's own; choose another name")
        return name

    @field_validator("python")
    @classmethod
    def _names_a_class(cls, python: str | None) -> str | None:
        if python is not None and not all(python.rpartition(":")):
            raise ValueError(f"{python!r:.60} names no class; write module:Class or file.py:Class")
        return python

    @field_validator("command")
    @classmethod
    def _has_the_address(cls, command: list[str] | None) -> list[str] | None:
        if command is not None and not any("%(addr)s" in argument for argument in command):
            raise ValueError("does not tell the simulator where to connect; add the argument %(addr)s")
        return command

    @field_validator("connect")
    @classmethod
    def _is_an_address(cls, connect: str | None) -> str | None:
        if connect is not None:
            host_and_port(connect)
        return connect

    @field_validator("params")
    @classmethod
    def _no_resolution(cls, params: dict[str, Any]) -> dict[str, Any]:
        if "time_resolution" in params:
            raise ValueError("`time_resolution` is a key of the simulator; move it beside `params`, with a unit")
        return params

    @model_validator(mode="after")
    def _one_way_to_start(self) -> Self:
        if sum(way is not None for way in (self.python, self.command, self.connect, self.fmu, self.helics)) != 1:
            raise ValueError("give exactly one of `python`, `command` and `connect`, or else `fmu` or `helics`")
        return self

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.fmu is None and (self.step is not None or self.start_time is not None):
            raise ValueError("`step` and `start_time` are for an `fmu`; remove them")
        if self.fmu is None and self.helics is None:
            return self
        given = {
            "params": self.helics and self.params,
            "model": self.model,
            "entity": self.entity or any(wire.entity is not None for wire in (*self.inputs, *self.outputs)),
            "time_resolution": self.time_resolution != 1,
        }
        if key := next((key for key, value in given.items() if value), None):
            raise ValueError(f"`{key}` has no meaning with `{'fmu' if self.fmu else 'helics'}`; remove it")
        attributes = [wire.attribute for wire in self.inputs]
        if twice := next((each for k, each in enumerate(attributes) if each in attributes[:k]), None):
            raise ValueError(f"{twice!r:.60} is given by two `inputs`; keep one")
        return self

    def check(self, grid_context: GridContext) -> Iterator[Problem]:
        """The problems that show without starting the simulator. Only the run checks a mosaik model's attributes."""
        yield from self._check_start()
        for key, wires, end in (("outputs", self.outputs, "to"), ("inputs", self.inputs, "from")):
            for number, quantity in enumerate(wire.quantity for wire in wires):
                if quantity is None:
                    continue
                known = grid_context.table(quantity.table).index
                if missing := next(missing_elements(quantity.table, known, [quantity.element]), None):
                    yield Problem((key, number, end), missing.message)
                elif key == "outputs" and (reason := unusable(quantity, grid_context)):
                    yield Problem((key, number, end), reason)

    def _check_start(self) -> Iterator[Problem]:
        for key, extra, library in (("fmu", "fmi", "fmpy"), ("helics", "helics", "helics")):
            if getattr(self, key) is not None and not find_spec(library):
                yield Problem((key,), f"needs an optional extra; {how_to_install(extra)}")
        if self.helics and not self.plain and not is_loopback(host_and_port(self.helics.broker)[0]):
            cause = "is off loopback, and HELICS has no authentication or encryption here"
            yield Problem(("helics",), f"{cause}; on a network that you trust, set `plain: true`")
        if self.connect is not None:
            if not self.plain and not is_loopback(host_and_port(self.connect)[0]):
                cause = "is off loopback, and mosaik's protocol has no authentication or encryption"
                yield Problem(("connect",), f"{cause}; use an SSH tunnel, or set `plain: true`")
        elif not Path(self.folder).is_dir():
            yield Problem(("folder",), f"there is no folder {self.folder}; paths are relative to the scenario file")
        elif self.python is not None:
            try:
                self.simulator_class()
            except ValueError as error:
                yield Problem(("python",), str(error))
        elif self.command and "%(python)s" not in self.command[0] and self.program() is None:
            yield Problem(("command",), f"there is no program {self.command[0]}; install it, or give its path")

    def simulator_class(self) -> type:
        """Import the class that `python` names. Raises ValueError with the cause."""
        try:
            return load_class(self.python or "", mosaik_api_v3.Simulator)
        except ValueError as error:
            # One written for the older package `mosaik_api` has another base class.
            try:
                found = load_class(self.python or "", object)
            except ValueError:
                raise error from None
            if not all(hasattr(found, method) for method in ("init", "create", "step", "get_data", "finalize")):
                raise
            return found

    def program(self) -> str | None:
        """The command's executable: on the PATH, or relative to `folder`."""
        name = (self.command or [""])[0]
        return shutil.which(os.path.join(self.folder, name) if os.path.dirname(name) else name)


def wired_outputs(name: str, simulators: Sequence[SimulatorSettings]) -> Iterator[tuple[Key, str, Input | Output]]:
    """Each wire that reads the simulator `name`: its key in the scenario, the attribute that it reads, and itself."""
    for number, simulator in enumerate(simulators):
        for place, output in enumerate(simulator.outputs if simulator.name == name else ()):
            yield ("simulators", number, "outputs", place, "attribute"), output.attribute, output
        for place, wire in enumerate(simulator.inputs):
            if wire.source[0] == name:
                yield ("simulators", number, "inputs", place, "from"), wire.source[1], wire
