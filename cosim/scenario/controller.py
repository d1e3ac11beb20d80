"""The scenario's `controller:`: what decides, over which areas, and where its agents run."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from agents.config.base import AnyCase, FilePath, Seconds, Settings, resolve_class, resolve_path, written
from agents.config.suggestions import suggest
from agents.interface.registry import BUILT_IN
from agents.runtime.transports.broker_settings import BrokerSettings
from agents.runtime.transports.credentials import check_name, parse_endpoint
from cosim.core.names import SHIPPED
from cosim.core.values import Index, as_list
from cosim.scenario.array_params import ARRAY, read_array, with_arrays

MAX_AGENTS = 256
MAX_RANGE = 1_000_000
OWN, ANY = "own", "any"


def _expand_ranges(value: Any) -> Any:
    buses: list[Any] = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        if match := re.fullmatch(r"(\d{1,12}) *(?:-|–|to|\.\.) *(\d{1,12})", str(entry).strip()):
            if not 0 <= int(match[2]) - int(match[1]) < MAX_RANGE - len(buses):
                raise ValueError(f"{entry} is not a range of at most {MAX_RANGE:,} buses; write it like 5-12")
            buses += range(int(match[1]), int(match[2]) + 1)
        else:
            buses.append(entry)
    return buses


def _node(name: str) -> str:
    return name.lower() if name.lower() in (OWN, ANY) else check_name(name)


def _repository(source: str, info: ValidationInfo) -> str:
    return SHIPPED if source.lower() == SHIPPED else resolve_path(source, info)


class AreaSettings(Settings):
    """One agent's area. If no area has `buses`, the grid is split evenly."""

    buses: Annotated[list[Index], BeforeValidator(_expand_ranges, json_schema_input_type=Any)] | None = Field(
        None, min_length=1
    )
    """Indices, and ranges such as `5-12`. One area may leave this out, and gets the rest."""
    node: Annotated[str, AfterValidator(_node)] | None = None
    """The name of the node that runs it, or `own` or `any`. Default: as `nodes` says."""


class ControllerSettings(Settings):
    kind: str = "none"
    """A built-in controller, or your own as `file.py:Class` or `module:Class`."""
    agents: int | None = Field(None, ge=1, le=MAX_AGENTS)
    """How many areas a distributed controller splits the grid into. Default: 3, or on a dynamic grid one a
    generator. A central one has one."""
    areas: list[AreaSettings] | None = Field(None, min_length=1, max_length=MAX_AGENTS)
    """Your own areas, and their nodes."""
    transport: Annotated[Literal["inproc", "zmq", "mqtt"], AnyCase] = "inproc"
    """Agents in the run's own process, or in one process each over ZeroMQ or MQTT."""
    model: FilePath | None = None
    """The file of `objectnet`, `neural_mpc`, `policy`, `reconfigure`, `pss`, `dhp` or `ctrnn`, or the discerning
    networks of `experience`. Default: the shipped model. `policy` has none."""
    repository: (
        Annotated[
            list[Annotated[str, AfterValidator(_repository)]],
            BeforeValidator(as_list, json_schema_input_type=str | list[str]),
            Field(min_length=1),
        ]
        | None
    ) = None
    """The folder that `experience` chooses from, or several. `shipped` is the shipped one, and the default."""
    period: Seconds | None = Field(None, gt=0)
    """The time between decisions, a whole number of steps. Default: one step."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the controller's class. `{npy: FILE}` gives it the NumPy array in that file."""
    nodes: Annotated[Literal["own", "any"], AnyCase] | None = None
    """Who runs an area that names no node: a process that the run starts, or any idle node. Default: `own`,
    but `any` over ZeroMQ with `listen`."""
    listen: str | None = None
    """`HOST:PORT`, where nodes reach the run over ZeroMQ. Off loopback it needs a `key`."""
    broker: BrokerSettings | None = None
    """Your MQTT broker. Default: one that the run starts on loopback."""
    key: FilePath | None = None
    """The run's file from `gridloop keys`."""
    timeout: Seconds = Field(written("60s"), gt=0)
    """How long, on the wall clock, an agent may take to answer. In process, that includes its start; in another
    process, its return after a crash."""
    wait: Seconds = Field(written("2min"), gt=0)
    """How long, on the wall clock, the run waits for its agents at the start."""

    @property
    def placement(self) -> list[str]:
        """For each agent, its node's name, OWN or ANY."""
        default = self.nodes or (ANY if self.listen and self.transport == "zmq" else OWN)
        named = [area.node for area in self.areas] if self.areas else [None] * (self.agents or 1)
        return [name or default for name in named]

    @field_validator("kind")
    @classmethod
    def _known(cls, kind: str, info: ValidationInfo) -> str:
        if ":" in kind:
            return resolve_class(kind, info)
        if kind.lower() not in BUILT_IN:
            remedy = f"add the class, as in {kind}:MyController" if kind.endswith(".py") else suggest(kind, BUILT_IN)
            raise ValueError(f"there is no controller {kind!r}; {remedy}")
        return kind.lower()

    @field_validator("params")
    @classmethod
    def _arrays(cls, params: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        params = with_arrays(params, lambda path: {ARRAY: resolve_path(path, info)})
        with_arrays(params, read_array)
        return params

    @field_validator("listen")
    @classmethod
    def _endpoint(cls, listen: str | None) -> str | None:
        return listen and "{}:{}".format(*parse_endpoint(listen))
