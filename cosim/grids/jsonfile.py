"""pandapower's JSON, read as data. pandapower's reader imports the modules that a file names."""

import json
from typing import Any

import pandapower as pp
import pandas as pd

from cosim.grids.characteristics import CURVES
from cosim.grids.controllers import TAP_CONTROLLERS
from cosim.grids.dataframes import assemble, frame, is_dropped, standard_columns
from cosim.grids.errors import GridFileError, limit_size, wrap_errors

MAX_DEPTH = 64
_SAVE_AGAIN = "save the grid again with pandapower.to_json"
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep; {_SAVE_AGAIN}"
_NESTED = {dict, list}


def parse_json(content: bytes) -> pp.pandapowerNet:
    """The network in a pandapower JSON file, with floats at full precision. Does not call `check_net`."""
    limit_size(len(content), "the file")
    with wrap_errors("not a pandapower network", _SAVE_AGAIN):
        saved = _loads(content, "")
        if isinstance(saved, dict) and saved.get("_class") == "pandapowerNet":
            saved = saved["_object"]
            # Up to release 2.0, the network is JSON inside a string.
            saved = _loads(saved, "the network's text, ") if isinstance(saved, str) else saved
        if not isinstance(saved, dict) or "bus" not in saved:
            raise GridFileError(f"this JSON holds no pandapower network; {_SAVE_AGAIN}")
        entries = {}
        for name, value in saved.items():
            if not is_dropped(name):
                with wrap_errors(f"{name[:80]} is damaged", _SAVE_AGAIN):
                    entries[name] = _entry(name, value)
        entries.pop("dtypes", None)
        if "version" not in entries and "parameters" in entries:
            entries |= entries.pop("parameters")["parameter"]
        return assemble(entries)


def _loads(text: str | bytes, inside: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise GridFileError(_TOO_DEEP) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise GridFileError(f"line {line}: the text is not UTF-8; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        place = f"{inside}line {error.lineno}, column {error.colno}"
        raise GridFileError(f"{place}: not valid JSON ({error.msg}); correct it, or {_SAVE_AGAIN}") from None


def _entry(name: str, value: Any) -> Any:
    if standard_columns(name) and isinstance(value, dict) and "_class" not in value:
        return _table(name, value, {"orient": "columns"}, 1)
    return plain(value, name)


def plain(value: Any, name: str, depth: int = 1) -> Any:
    """A JSON value as numbers, text, containers and tables. Of any other object, at most the class name is kept."""
    if type(value) not in _NESTED:
        return value
    if depth > MAX_DEPTH:
        raise GridFileError(f"{name}: {_TOO_DEEP}")
    if isinstance(value, list):
        return [plain(item, name, depth + 1) for item in value]
    if "_class" not in value:
        return {key: plain(item, f"{name}.{key[:80]}"[:160], depth + 1) for key, item in value.items()}
    kind, inner = str(value["_class"]), value.get("_object")
    if kind in ("DataFrame", "GeoDataFrame", "Series", *CURVES, *TAP_CONTROLLERS) and isinstance(inner, str):
        inner = _loads(inner, f"table {name}, ")
    if kind == "DataFrame":
        return _table(name, inner, value, depth)
    if kind == "GeoDataFrame":
        rows = {feature["id"]: feature["properties"] for feature in inner["features"]}
        return _table(name, pd.DataFrame.from_dict(rows, "index", object).to_dict("split"), {"orient": "split"}, depth)
    if kind == "Series":
        return plain(inner.get("data", inner), name, depth + 1)
    if kind in (*CURVES, *TAP_CONTROLLERS):
        return plain(inner, name, depth + 1) | {"_class": kind}
    if kind in ("bool", "bool_"):
        return inner in (True, "true")
    if kind in ("array", "tuple", "set", "frozenset") or (kind.endswith("Index") and isinstance(inner, list)):
        return (tuple if kind == "tuple" else list)(plain(inner, name, depth + 1))
    if kind.rstrip("0123456789") in ("int", "uint", "intc", "longlong", "float"):
        return float(inner) if kind.startswith("float") else int(inner)
    return {"_class": kind} if name == "controller" else None


def _table(name: str, data: Any, header: dict[str, Any], depth: int) -> pd.DataFrame:
    if header.get("orient", "split") == "columns":
        index = list(dict.fromkeys(label for cells in data.values() for label in cells))
        if any(len(cells) != len(index) for cells in data.values()):
            raise GridFileError(f"table {name}: its columns differ in length; {_SAVE_AGAIN}")
        names, columns = list(data), [tuple(cells[label] for label in index) for cells in data.values()]
    else:
        index, names, rows = data["index"], data["columns"], data["data"]
        if names and (len(rows) != len(index) or any(len(row) != len(names) for row in rows)):
            raise GridFileError(f"table {name}: its rows do not match its index and columns; {_SAVE_AGAIN}")
        columns = list(zip(*rows, strict=True)) if rows and names else [()] * len(names)
    if len(set(names)) < len(names) and standard_columns(name):
        raise GridFileError(f"table {name}: two columns have the same name; remove one")
    cells = {
        column: values if _NESTED.isdisjoint(map(type, values)) else plain(list(values), name, depth + 1)
        for column, values in zip(names, columns, strict=True)
    }
    declared = header.get("dtype")
    table = frame(name, index, cells, declared if isinstance(declared, dict) else {})
    table.index.name = header.get("index_name")
    return table
