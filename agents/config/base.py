"""The base class of all blocks of settings, and the types of durations and paths in them."""

import ast
import inspect
import re
import textwrap
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    PlainSerializer,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from agents.config.suggestions import suggest

_UNITS_S = {"d": 86400.0, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 0.001}
_SPELLINGS_S = {
    **_UNITS_S,
    **dict.fromkeys(("y", "a", "yr", "year", "years"), 365 * 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400.0),
    **dict.fromkeys(("day", "days"), 86400.0),
    **dict.fromkeys(("hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("m", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("sec", "secs", "second", "seconds"), 1.0),
}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_AMOUNT = re.compile(rf"({_NUMBER}) *([a-z]+) *")
LONGEST_S = 100 * 365 * 86400.0


class UnknownKey:
    """Stands in for the value of an unknown key, and carries a hint to the error."""

    def __init__(self, hint: str) -> None:
        self.hint = hint


class Settings(BaseModel):
    """A block of a scenario file."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_default=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        marked = {}
        for key, value in data.items():
            if key not in cls.model_fields:
                comma = value is None and str(key)[:1].isdigit()
                value = UnknownKey("write decimals with a point" if comma else suggest(key, cls.model_fields))
            elif value is None and not cls.model_fields[key].is_required():
                continue
            marked[key] = value
        return marked

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler, /) -> dict[str, Any]:
        """Each field's docstring is its description. pydantic would read them at import, which doubles its time."""
        schema = handler(core_schema)
        described = {name: text for base in reversed(cls.__mro__) for name, text in _field_docstrings(base).items()}
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, field in cls.model_fields.items():
            if described.get(name) and (about := properties.get(field.alias or name)) is not None:
                about.setdefault("description", described[name])
        return schema


def _field_docstrings(cls: type) -> dict[str, str]:
    """For each field that the class itself declares, the text below it."""
    if not issubclass(cls, Settings):
        return {}
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    except OSError:  # It was made by `create_model`.
        return {}
    found = {}
    for statement, after in pairwise([*getattr(definition, "body", ()), ast.Pass()]):
        if isinstance(statement, ast.AnnAssign):
            found[ast.unparse(statement.target)] = ast.get_docstring(ast.Module([after], [])) or ""
    return found


def parse_seconds(value: Any) -> float:
    """The seconds in a duration such as `15min` or `1h 30min`. Raises ValueError for anything else."""
    text = str(value).strip().lower()[:100]
    if text in ("0", "0.0"):
        return 0.0
    parts = _AMOUNT.findall(text)
    if not parts or _AMOUNT.sub("", text) or any(unit not in _SPELLINGS_S for _, unit in parts):
        raise ValueError(f"{value!r:.60} is not a duration; write a number and a unit, such as 15min, 2h or 7d")
    seconds = sum(float(number) * _SPELLINGS_S[unit] for number, unit in parts)
    if seconds > LONGEST_S:
        raise ValueError(f"{value} is longer than the limit of 100 years")
    if abs(seconds * 1000 - round(seconds * 1000)) > 1e-3:
        raise ValueError(f"{value} is not a whole number of milliseconds, the finest time there is")
    return round(seconds * 1000) / 1000


def show_seconds(seconds: float) -> str:
    """A duration as text, in the largest unit that gives a whole number. Zero is `0s`."""
    if not (ms := round(seconds * 1000)):
        return "0s"
    unit = next(unit for unit, size in _UNITS_S.items() if ms % round(size * 1000) == 0)
    return f"{ms // round(_UNITS_S[unit] * 1000)}{unit}"


def written(text: str) -> Any:
    """A default that is given as text, as in a scenario file. It is typed `Any`, so that type checkers accept it."""
    return text


def lowered(value: Any) -> Any:
    """Text in lower case and without surrounding spaces. Any other value stays as it is."""
    return value.strip().lower() if isinstance(value, str) else value


def resolve_path(value: str, info: ValidationInfo) -> str:
    """The absolute form of a path in a settings file. Raises ValueError for a URL.

    A relative one starts at the `folder` of the validation context, or else the working folder.
    """
    if re.match(r"\w{2,}://", value):
        # The message leaves it out, as it may hold a password.
        raise ValueError("is a URL, and gridloop downloads nothing; save the file, and give its path")
    folder = (info.context or {}).get("folder", Path.cwd())
    return str((folder / Path(value.replace("\\", "/")).expanduser()).resolve())


def resolve_class(value: str, info: ValidationInfo) -> str:
    """`file.py:Class` with its file made absolute. Anything else stays as it is."""
    where, _, name = value.rpartition(":")
    return f"{resolve_path(where, info)}:{name}" if where.endswith(".py") else value


def as_text(title: str, example: str) -> WithJsonSchema:
    """The JSON Schema of a value that is written as text."""
    return WithJsonSchema({"type": "string", "x-kind": title, "examples": [example]})


Seconds = Annotated[float, BeforeValidator(parse_seconds), PlainSerializer(show_seconds), as_text("duration", "15min")]
FilePath = Annotated[str, AfterValidator(resolve_path)]
AnyCase = BeforeValidator(lowered)
