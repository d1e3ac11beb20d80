"""The circuit that OpenDSS has compiled, as the engine's process returns it. Units are OpenDSS's: V, S, kV and kW."""

from typing import Any

import msgspec
import numpy as np

from agents.grid.arrays import Complexes
from cosim.grids.errors import GridFileError


class Element(msgspec.Struct):
    """One OpenDSS object, such as a line. `values` has its properties, by their names in lower case."""

    kind: str
    name: str
    values: dict[str, Any]
    given: list[str] = []
    """The properties that the script has set."""
    enabled: bool = True
    phases: int = 0
    buses: list[str] = []
    nodes: list[list[int]] = []
    """For each terminal, the node number of each conductor; 0 is the ground."""
    opened: list[list[bool]] = []
    yprims: list[bytes] = []
    """The primitive admittance matrix, closed and with all steps. A regulator has a second one, at twice its tap."""

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    @property
    def label(self) -> str:
        """Its class and name, for messages."""
        return f"{self.kind}.{self.name}"

    def yprim(self, which: int = 0) -> Complexes:
        """One of `yprims`, in siemens."""
        size = sum(map(len, self.nodes))
        return np.frombuffer(self.yprims[which], complex).reshape(size, size).T


class Bus(msgspec.Struct):
    """`kv` is the base voltage from line to neutral, and `no_load_kv` the voltage of each node without any load."""

    kv: float
    no_load_kv: dict[int, float]


class CompiledCircuit(msgspec.Struct, tag=True):
    """The whole circuit. `options` has the options of OpenDSS's `Set` command that affect a run."""

    name: str
    buses: dict[str, Bus]
    elements: dict[str, list[Element]]
    options: dict[str, str]
    guessed_bases: list[str]
    """The buses in service to which the script gives no base voltage."""


class Failure(msgspec.Struct, tag=True):
    """OpenDSS's message. `command` is the number of the command that failed, or -1 if that was after the last."""

    command: int
    message: str


def require(element: Element, **allowed: Any) -> None:
    """Raises GridFileError unless each of these properties has the given value, or one of a tuple of them."""
    for name, values in allowed.items():
        value, options = element[name], values if isinstance(values, tuple) else (values,)
        if (value.lower() if isinstance(value, str) else value) not in options:
            words = [("no", "yes")[each] if isinstance(each, bool) else f"{each}" for each in (value, *options)]
            remedy = f"make it {' or '.join(words[1:])}" if words[1] else "remove it"
            raise GridFileError(f"{element.label}: {name.replace('pct', '%')}={words[0]} is not supported; {remedy}")
