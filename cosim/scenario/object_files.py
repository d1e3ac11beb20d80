"""The files that stand for a scenario's Python objects: networks, time series, arrays, classes and functions.

They lie in a temporary folder of this process, and are named by their content. A run or a study copies them like any
other input file.
"""

import copy
import hashlib
import inspect
import io
import os
import sys
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from agents.config.user_modules import PACKAGES, imports_of
from agents.interface.registry import BUILT_IN, load_function
from cosim.core.atomic import write_whole
from cosim.core.names import safe_name
from cosim.scenario.definitions import NoSource
from cosim.scenario.standalone_module import standalone_source

_NOT_INPUT = ("converged", "OPF_converged")


@cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gridloop-objects-", ignore_cleanup_errors=True)


@cache
def _folder() -> Path:
    return Path(_temporary().name).resolve()


def short_name(text: str) -> str:
    """The text with each of these files named without the temporary folder, which differs in the next process."""
    return text.replace(f"{_folder()}{os.sep}", "") if _folder.cache_info().currsize else text


def _stored(stem: str, suffix: str, content: bytes, beside: Mapping[str, bytes] = {}) -> str:
    """The path of a file with this content. With files `beside` it, it gets a folder of its own."""
    digest = hashlib.sha256(content + repr(sorted(beside.items())).encode()).hexdigest()[:12]
    name = f"{safe_name(stem)}-{digest}"
    path = _folder() / name / f"{name}{suffix}" if beside else _folder() / f"{name}{suffix}"
    for place, data in {**beside, path.name: content}.items():
        if not (file := path.parent / place).exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            write_whole(file, data)
    return str(path)


def is_network(value: object) -> bool:
    """Whether it is a pandapower network. There can be one only if pandapower has been imported."""
    return isinstance(value, getattr(sys.modules.get("pandapower"), "pandapowerNet", ()))


def network_file(net: Any) -> str:
    """A network as pandapower's JSON, without the results of its last power flow."""
    import pandapower as pp

    inputs = copy.copy(net)
    for key in [key for key in net if key.startswith("res_") or key in _NOT_INPUT]:
        del inputs[key]
    try:
        return _stored(str(net.get("name") or "grid"), ".json", pp.to_json(inputs).encode())
    except (TypeError, ValueError, RecursionError, OverflowError) as error:
        raise ValueError(f"pandapower.to_json cannot write this network ({error}); correct that table") from error


def series_file(data: Any) -> str:
    """A Series or a DataFrame as a Parquet file."""
    if not isinstance(data, pd.Series | pd.DataFrame):
        raise ValueError(
            f"got a {type(data).__name__}, but expected a pandas Series or DataFrame with the times as its index, "
            "such as pandas.Series(values, pandas.date_range(START, periods=len(values), freq='15min'))"
        )
    frame = data.to_frame("value" if data.name is None else data.name) if isinstance(data, pd.Series) else data
    if isinstance(frame.index, pd.PeriodIndex):
        frame = frame.to_timestamp()
    if isinstance(data, pd.Series) and frame.index.inferred_type in ("integer", "floating", "timedelta64"):
        raise ValueError("its index has no dates; give it a DatetimeIndex, as pandas.date_range makes")
    headers = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    try:
        return _stored("data", ".parquet", frame.set_axis(headers, axis=1).to_parquet())
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(f"it is no plain table ({error!s:.200}); give each column one name and one type") from error


def array_file(array: np.ndarray) -> str:
    """An array as a .npy file."""
    if array.dtype.kind not in "biufc":
        raise ValueError(f"an array of {array.dtype} holds no numbers; give a list")
    np.save(content := io.BytesIO(), array, allow_pickle=False)
    return _stored("array", ".npy", content.getvalue())


def reference_to(definition: Any) -> str:
    """A class or a function as `module:NAME` if it is installed, and else as `file.py:NAME`. Raises ValueError."""
    home, name = definition.__module__, definition.__name__
    module = sys.modules.get(home)
    named = home != "__main__" and getattr(module, name, None) is definition
    if named and _is_installed(home):
        return next((kind for kind, each in BUILT_IN.items() if each == f"{home}:{name}"), f"{home}:{name}")
    try:
        return _copied(definition)
    except ValueError as error:
        if named and module is not None:
            return f"{home}:{name}" if "." in home else f"{inspect.getfile(module)}:{name}"
        if isinstance(error, NoSource):
            raise NoSource(f"{error}; define it in a file, or in a notebook's cell that begins with no %%") from None
        remedy = "make that value inside it, give it in `params`, or define it in a module that you import"
        raise ValueError(f"{name} cannot be saved for the run: {error}; {remedy}") from None


def _is_installed(module: str) -> bool:
    if module.partition(".")[0] in PACKAGES:
        return True
    file = Path(getattr(sys.modules[module], "__file__", None) or "site-packages")
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _copied(definition: Any) -> str:
    """The reference to a copy of the definition, with the user's modules that it imports beside it."""
    source, name = standalone_source(definition)
    reference = f"{_stored(name, '.py', source.encode())}:{name}"
    modules = {place: path for place, path in imports_of(reference).elsewhere.items() if path.suffix == ".py"}
    if beside := {place: path.read_bytes() for place, path in modules.items()}:
        reference = f"{_stored(name, '.py', source.encode(), beside)}:{name}"
    load_function(reference)
    return reference
