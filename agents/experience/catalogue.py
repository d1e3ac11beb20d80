"""A repository as an agent gets it: the contexts in an index, and each distinct controller once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.experience.context import position
from agents.experience.index import Index
from agents.grid.arrays import Floats
from agents.interface.controller import Controller, ControllerError
from agents.interface.registry import controller_class

STORABLE = ("none", "local", "balance", "consensus", "opf", "mpc", "objectnet")
"""The built-in kinds that an entry may name."""
LOCAL = 0
"""The number of `local`, which runs at the start and whenever the context is far from all stored ones."""
NEIGHBOURS = 3


@dataclass(frozen=True)
class Choice:
    """A controller's number, the name of its nearest entry, and that entry's distance from the context."""

    controller: int
    entry: str
    distance: float


def class_named(kind: str, own: Sequence[type[Controller]]) -> type[Controller]:
    """The class of an entry's kind, among the built-in ones and `own`. Nothing that an entry names is imported."""
    if kind in STORABLE:
        return controller_class(kind)
    for each in own:
        if each.__name__ == kind:
            return each
    raise ControllerError(f"its controller {kind!r:.60} is not built in; name that class in `own` of your subclass")


class Catalogue:
    """The entries of a repository, searchable by context. Controllers are numbered, and LOCAL is `local`."""

    def __init__(self, packed: Mapping[str, Any], own: Sequence[type[Controller]] = ()) -> None:
        """`packed` has the entries' `names`, `contexts` and `uses`, which are positions in its `controllers`."""
        self._controllers: list[Any] = [{"kind": "local", "params": {}, "label": "local"}, *packed["controllers"]]
        numbers = np.array([LOCAL if each["kind"] == "local" else k for k, each in enumerate(self._controllers)][1:])
        self._names, self._uses = packed["names"], numbers[packed["uses"]]
        self._index = Index(position(packed["contexts"]))
        self.classes = [class_named(each["kind"], own) for each in self._controllers]

    def label(self, controller: int) -> str:
        return self._controllers[controller]["label"]

    def params(self, controller: int) -> dict[str, Any]:
        return self._controllers[controller]["params"]

    def select(self, context: Floats) -> list[Choice]:
        """The controllers of the nearest entries, each once, and the nearest first."""
        rows, distances = self._index.nearest(position(context), NEIGHBOURS)
        choices: dict[int, Choice] = {}
        for row, controller, distance in zip(rows.tolist(), self._uses[rows].tolist(), distances.tolist(), strict=True):
            if controller not in choices:
                choices[controller] = Choice(controller, self._names[row], distance)
        return list(choices.values())
