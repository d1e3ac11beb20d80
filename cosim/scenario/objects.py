"""Turns settings that hold Python objects into plain data, such as a YAML file gives. The objects are only read."""

import datetime
import inspect
import os
import sys
from collections.abc import KeysView, Mapping, ValuesView
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pydantic import BaseModel

from agents.config.base import show_seconds
from agents.interface.controller import Controller
from cosim.core.errors import InputError, Key, Problem
from cosim.core.values import show_timestamp
from cosim.scenario.array_params import ARRAY
from cosim.scenario.definitions import NoSource
from cosim.scenario.document import MAX_DEPTH, MAX_VALUES
from cosim.scenario.object_files import array_file, is_network, network_file, reference_to, series_file

_LISTS = (list, tuple, range, np.ndarray, pd.Index, pd.Series, KeysView, ValuesView)


def plain_settings(value: Any, key: Key = (), notes: list[str] | None = None) -> Any:
    """A copy of the settings at `key` with only numbers, text, lists and dicts. Raises InputError.

    With `notes`, a class of the main program whose source is lost is used as it is, and a note says what follows.
    """
    conversion = _Conversion(notes)
    plain = conversion.plain(value, key)
    if conversion.problems:
        raise InputError(conversion.problems)
    return plain


def file_key(dotted: str) -> str:
    """A dotted key in which a profile's `data` has become its `file`."""
    return f"{dotted.removesuffix('data')}file" if _is_data(_words((dotted,))) else dotted


def _words(key: Key) -> list[str]:
    """The names in a key, whose parts may be dotted keys themselves, without the numbers."""
    words = (word for part in key for word in str(part).replace("[", ".").replace("]", "").split("."))
    return [word for word in words if not word.isdecimal()]


def _is_data(words: list[str]) -> bool:
    return words[-2:] == ["profiles", "data"]


def _lists_choices(key: Key) -> bool:
    """Whether a study expects the list of a key's values here."""
    return (key[:1] == ("vary",) and len(key) == 2) or (key[:2] == ("sample", "ranges") and len(key) == 3)


class _Conversion:
    def __init__(self, notes: list[str] | None) -> None:
        self.problems: list[Problem] = []
        self._notes, self._count = notes, 0

    def plain(self, value: Any, key: Key) -> Any:
        self._count += 1
        if len(key) > MAX_DEPTH or self._count > MAX_VALUES:
            limits = f"the limit of {MAX_DEPTH} levels or of {MAX_VALUES:,} values"
            raise InputError([Problem(key[:2], f"is past {limits}; give data as a Series or an array")])
        try:
            return self._converted(value, key)
        except ValueError as error:
            self.problems.append(Problem(key, str(error)))
            return None

    def _converted(self, value: Any, key: Key) -> Any:
        words = _words(key)
        choices = _lists_choices(key) and isinstance(value, _LISTS)
        if _is_data(words) and not (choices and not isinstance(value, pd.Series)):
            return series_file(value)
        if "params" in words and not choices:
            if isinstance(value, np.ndarray) and value.ndim and "controller" in words:
                return {ARRAY: array_file(value)}
            if isinstance(value, pd.Series | datetime.timedelta | np.timedelta64 | datetime.date):
                raise ValueError(f"a {type(value).__name__} cannot be a parameter; give a number, text or an array")
        match value:
            case _ if is_network(value):
                return network_file(value)
            case BaseModel():
                return self.plain(value.model_dump(mode="json", exclude_unset=True), key)
            case Mapping():
                return self._mapping(value, key)
            case np.ndarray() if not value.ndim:
                return self._converted(value[()], key)
            case pd.Series() if isinstance(value.index, pd.DatetimeIndex):
                raise ValueError("a time series goes into an entry of `profiles`, as its `data`")
            case pd.Series() if value.index.inferred_type in ("string", "time"):
                return self._mapping(value.to_dict(), key)
            case set() | frozenset():
                return sorted((self.plain(item, key) for item in value), key=lambda item: (str(type(item)), item))
            case _ if isinstance(value, _LISTS):
                return [self.plain(item, (*key, number)) for number, item in enumerate(value)]
            case _ if inspect.isclass(value) or inspect.isfunction(value):
                return self._reference(value, words)
        return _scalar(value)

    def _mapping(self, value: Mapping[Any, Any], key: Key) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for given, inner in value.items():
            name = str(_scalar(given))
            is_data = _is_data(_words((*key, name)))
            if is_data and inner is None:
                continue
            if (new := f"{name.removesuffix('data')}file" if is_data else name) in plain:
                raise ValueError("has both `data` and `file`; keep one" if "file" in new else f"has {new} twice")
            plain[new] = self.plain(inner, (*key, name))
        return plain

    def _reference(self, definition: Any, words: list[str]) -> str:
        name = definition.__name__
        if "params" in words:
            raise ValueError(f"{name} is code, which cannot be a parameter; call it from your class")
        is_controller = words[-1:] == ["controller"] or words[-2:] == ["controller", "kind"]
        if is_controller and not (inspect.isclass(definition) and issubclass(definition, Controller)):
            raise ValueError(f"{name} is not a controller; give a class that derives from agents.Controller")
        try:
            return reference_to(definition)
        except NoSource:
            if self._notes is None or getattr(sys.modules["__main__"], name, None) is not definition:
                raise
        self._notes.append(
            f"Python has not kept the source of {name}, so it runs only in this process, and the run's folder cannot "
            "be run again. Define it in a file or in a notebook."
        )
        return f"__main__:{name}"


def _scalar(value: Any) -> Any:
    if value is pd.NaT or (isinstance(value, np.datetime64 | np.timedelta64) and np.isnat(value)):
        raise ValueError("is NaT; give a time or a duration")
    match value:
        case None | bool():
            return value
        case datetime.timedelta() | np.timedelta64() | pd.offsets.Tick():
            seconds = pd.Timedelta(value).total_seconds()
            if seconds < 0 or abs(1000 * seconds - round(1000 * seconds)) > 1e-4:
                raise ValueError(f"{value} is not a whole number of milliseconds from 0 up")
            return show_seconds(seconds) if seconds else "0s"
        case np.datetime64() | datetime.datetime():
            return show_timestamp(pd.Timestamp(value).to_pydatetime())
        case datetime.date() | datetime.time():
            return value.isoformat()
        case np.floating():
            return float(str(value))
        case np.bool_() | np.integer() | np.str_():
            return value.item()
        case str():
            return str.__str__(value)
        case int() | float():
            return int(value) if isinstance(value, int) else float(value)
        case os.PathLike():
            return os.fspath(value)
        case ZoneInfo() | datetime.tzinfo():
            return str(value)
        case Controller():
            raise ValueError(f"give the class {type(value).__name__} itself, and its arguments in `params`")
        case pd.DataFrame():
            raise ValueError("a DataFrame goes into an entry of `profiles`, as its `data`")
    raise ValueError(f"a {type(value).__name__} cannot be a setting; give a number, text, a list or a dict")
