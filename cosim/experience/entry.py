"""One entry of a repository, as JSON with a format number and a checksum. It is data: nothing in it is ever run."""

import hashlib
import json
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from agents.experience.context import UNITS

FORMAT = 1
MAX_BYTES = 2**20
Hash = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Factor = Annotated[float, Meta(gt=0, le=1e6)]


class CorruptEntryError(ValueError):
    """An entry or its model is damaged. The message gives the cause."""


class PlantModel(Struct, frozen=True, forbid_unknown_fields=True):
    """The plant on which the controller was evaluated: a grid, and how its elements differ from their nominal data."""

    grid: str
    capacity: dict[int, Factor] = {}
    efficiency: dict[int, Factor] = {}
    impedance: dict[int, Factor] = {}
    closed: dict[int, bool] = {}


class StoredController(Struct, frozen=True, forbid_unknown_fields=True):
    """The controller of an entry."""

    kind: Annotated[str, Meta(pattern=r"^\w{1,100}$")]
    """A built-in kind, or the bare name of a class."""
    params: dict[str, Any] = {}
    model: Hash | None = None
    """The SHA-256 of its file in `models/`. None is the shipped model."""

    @property
    def label(self) -> str:
        """The kind, with its parameters and its model, for tables and messages."""
        words = [f"{key}={value}" for key, value in self.params.items()]
        if self.model:
            words.append(f"model {self.model:.8}")
        return f"{self.kind} ({', '.join(words)})" if words else self.kind


class Score(Struct, frozen=True, forbid_unknown_fields=True):
    """How an entry's controller did in its context. `violation_share` is of the steps, from 0 to 1."""

    eur_per_day: float
    violation_share: float
    days: float
    """The simulated days, summed over all seeds."""
    others: dict[str, float] = {}
    """The cost in EUR per day of each other controller that was evaluated."""


class Entry(Struct, frozen=True, forbid_unknown_fields=True):
    """A context, by the names in `UNITS`, with the plant that it was tried on and its best controller."""

    context: dict[str, Annotated[float, Meta(ge=-1e6, le=1e6)]]
    plant: PlantModel
    controller: StoredController
    score: Score

    def __post_init__(self) -> None:
        if self.context.keys() != UNITS.keys() or self.context["impedance"] <= 0:
            raise ValueError(f"its context must have {', '.join(UNITS)}, and an impedance above 0")

    @property
    def name(self) -> str:
        """A hash of the context, the plant and the controller, so that filling again adds nothing."""
        return _checksum(_plain([self.context, self.plant, self.controller]))[:12]

    def to_json(self) -> dict[str, Any]:
        """The entry as its file's JSON data, with the format number and the checksum."""
        content = _plain(self)
        return {"format": FORMAT, "sha256": _checksum(content), **content}


def parsed(content: bytes) -> Any:
    """The JSON data in a file's content. Raises CorruptEntryError."""
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise CorruptEntryError(f"it is cut off, or not JSON ({error!s:.80})") from error


def from_json(data: Any) -> Entry:
    """The entry that `Entry.to_json` gave this data for. Raises CorruptEntryError."""
    if not isinstance(data, dict) or "format" not in data:
        raise CorruptEntryError("it is not an entry")
    content = dict(data)
    if (found := content.pop("format")) != FORMAT:
        raise CorruptEntryError(f"it has format {found!r:.20}, and this release reads format {FORMAT}")
    stated = content.pop("sha256", None)
    try:
        entry = msgspec.convert(content, Entry, str_keys=True)
    except (msgspec.ValidationError, RecursionError) as error:
        raise CorruptEntryError(f"it is not a whole entry ({error!s:.160})") from error
    if stated != _checksum(_plain(entry)):
        raise CorruptEntryError("its content does not match its checksum")
    return entry


def _plain(value: Any) -> Any:
    return msgspec.to_builtins(value, str_keys=True)


def _checksum(content: Any) -> str:
    """The SHA-256 of the values. It does not depend on indentation, the order of keys or line endings."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
