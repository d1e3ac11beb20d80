"""The tables of a pandapower file, JSON or Excel, as a network in the installed release's format."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd
from packaging.version import Version

from cosim.grids.characteristics import tabulate_characteristics
from cosim.grids.checks import ELEMENTS, PRICED
from cosim.grids.controllers import apply_controllers
from cosim.grids.errors import GridFileError, shown, wrap_errors

UNUSED = "unused_content"
"""The key of a network under which the reader lists the file's content that it has left out."""
_STATES = ("in_service", "closed")
_TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


@cache
def _empty_net() -> pp.pandapowerNet:
    return pp.create_empty_network()


def empty_net() -> pp.pandapowerNet:
    """An empty pandapower network. It is a copy, which takes a fraction of the time of creating one."""
    return copy.deepcopy(_empty_net())


def standard_columns(name: str) -> dict[str, str]:
    """The columns and types that pandapower gives this table, if it is one of its own."""
    table = _empty_net().get(name)
    return {column: str(kind) for column, kind in table.dtypes.items()} if isinstance(table, pd.DataFrame) else {}


def is_dropped(name: str) -> bool:
    """Whether a table is a result, a cache or derived from other tables, and so is no input of `runpp`."""
    objects = ("output_writer", "q_capability_characteristic")
    return name.startswith(("_", "res_")) or name in (*objects, "q_capability_curve_characteristic")


def frame(name: str, index: Sequence[Any], columns: Mapping[Any, Any], declared: Mapping[str, str]) -> pd.DataFrame:
    """The table `name` from its cells, with pandapower's column types or else the `declared` ones.

    `astype` is not used, as it would read "false" and a blank as true, and bus 1.5 as bus 1.
    """
    standard = standard_columns(name)
    labels = _index(name, index, strict=name in ELEMENTS)
    typed = {}
    for column, values in columns.items():
        cells = np.fromiter(values, object, len(labels))
        kind = str(standard.get(column) or declared.get(column) or _inferred(cells))
        try:
            typed[column] = _column(name, column, labels, cells, kind)
        except GridFileError:
            if name in ELEMENTS or name.endswith("_characteristic_table"):
                raise
            typed[column] = cells
    return pd.DataFrame(typed, labels)


def _index(name: str, index: Sequence[Any], strict: bool) -> pd.Index:
    numbers = np.array([_number(label) for label in index], float)
    whole = (numbers == np.round(numbers)) & (np.abs(numbers) < 2**53)
    if whole.all():
        return pd.Index(numbers.astype(np.int64))
    if strict:
        row = int(whole.argmin())
        raise GridFileError(f"table {name}: row {row + 1} has the index {shown(index[row])}; give it a whole number")
    return pd.Index(index, dtype=object, tupleize_cols=False)


def _number(cell: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return float(cell)
    return None


def _inferred(cells: np.ndarray) -> str:
    kinds = {"boolean": "bool", "integer": "int64", "floating": "float64", "mixed-integer-float": "float64"}
    return kinds.get(pd.api.types.infer_dtype(cells), "object")


def _column(name: str, column: str, index: pd.Index, cells: np.ndarray, kind: str) -> Any:
    def refuse(bad: Any, remedy: str) -> None:
        if len(rows := np.flatnonzero(bad)):
            value = "missing" if cells[rows[0]] is None else shown(cells[rows[0]])
            raise GridFileError(f"{name} {index[rows[0]]}: {column} is {value}; {remedy}")

    if kind.startswith("bool"):
        # As in pandapower, a generator is controllable unless it says otherwise.
        blank = None if column in _STATES else column == "current_source" or (name, column) == ("gen", "controllable")
        flags = [blank if cell is None or cell != cell else _TRUTH.get(str(cell).lower()) for cell in cells]
        refuse([flag is None for flag in flags], "write true or false")
        return np.array(flags, bool)
    if not kind.lower().startswith(("float", "int", "uint")):
        return np.where(pd.isna(cells), np.array(None), cells)
    try:
        numbers = cells.astype(float)
    except (TypeError, ValueError, OverflowError):
        bad = [cell is not None and _number(cell) is None for cell in cells]
        refuse(bad, "write a plain number, with a point for decimals and no unit")
        raise
    if kind.lower().startswith("float"):
        return numbers
    given = ~np.isnan(numbers)
    low, high = (0, 2**32) if kind == "uint32" else (-(2**53), 2**53)
    bad_number = given & ~((numbers == np.round(numbers)) & (numbers >= low) & (numbers < high))
    if column not in standard_columns(name) and bad_number.any():
        return numbers
    refuse(bad_number, f"write a whole number{'' if low else ' from 0 up'}")
    if kind[0].isupper():
        return pd.array(numbers, "Int64")
    return numbers.astype(np.uint32 if kind == "uint32" else np.int64) if given.all() else numbers


def assemble(entries: dict[str, Any]) -> pp.pandapowerNet:
    """The network from `entries`, which holds a file's tables and settings by their names in the network."""
    net = empty_net()
    for name, value in entries.items():
        for kind, word in ((pd.DataFrame, "table"), (dict, "mapping")):
            if isinstance(net.get(name), kind) and not isinstance(value, kind):
                raise GridFileError(f"{name} is not a plain {word}; make it one in pandapower and save the grid again")
    if "bus" not in entries:
        raise GridFileError("there is no bus table; save the grid with pandapower.to_json or to_excel")
    if _format(entries) < Version("2"):
        # convert_format expects kilowatts in these, also where a file leaves out its empty tables.
        for name in ("gen", "sgen"):
            net[name] = net[name].rename(columns={"p_mw": "p_kw", "q_mvar": "q_kvar"})
        if len(entries.get("piecewise_linear_cost", ())):
            raise GridFileError(
                "table piecewise_linear_cost: pandapower cannot convert it from release 1; remove its rows"
            )
    net.format_version = str(_format(entries))
    net.update({name: value for name, value in entries.items() if name != "format_version"})
    net.version, net.name = str(net.version), str(net.name or "")
    for key in ("f_hz", "sn_mva"):
        net[key] = _number(net[key]) or net[key]
    net.std_types = {kind: {} for kind in _empty_net().std_types} | net.std_types
    characteristics, protection = (net.pop(name, pd.DataFrame()) for name in ("characteristic", "protection"))
    controllers, net.controller = net.controller, _empty_net().controller.copy()

    # convert_format gives up on a whole grid over one odd coordinate.
    places = {name: net[name].geo for name in ("bus", "line", "bus_dc", "line_dc") if "geo" in net[name]}
    for name in ("bus", "line", "bus_dc", "line_dc"):
        net[name]["geo"] = None
    with wrap_errors(f"pandapower cannot convert this file from release {net.version}", "check its tables' columns"):
        pp.convert_format(net, drop_invalid_geodata=True)
    for name, geo in places.items():
        if geo.notna().any():
            net[name]["geo"] = [json.dumps(place) if isinstance(place, dict) else place for place in geo]

    tabulate_characteristics(net, characteristics)
    for name in ELEMENTS:
        _complete(net, name)
    _refuse_capability_curves(net)
    net[UNUSED] = [*apply_controllers(net, controllers), *_drop_stale_costs(net)]
    if isinstance(protection, pd.DataFrame) and len(protection):
        net[UNUSED].append("the protection devices")
    return net


def _format(entries: dict[str, Any]) -> Version:
    """The version of the file's format. Units and signs depend on it, so it is never guessed."""
    try:
        release = Version(Version(str(entries.get("version"))).base_version)
        version = min(release, Version(str(entries.get("format_version") or release)))
    except ValueError:
        raise GridFileError(
            f"the pandapower version is {shown(entries.get('version'))} and the format_version "
            f"{shown(entries.get('format_version'))}; restore them (in Excel, on the sheet parameters)"
        ) from None
    if version > Version(pp.__format_version__):
        raise GridFileError(
            f"format {version} is newer than pandapower {pp.__version__} reads; save it with that release"
        )
    return version


def _complete(net: pp.pandapowerNet, name: str) -> None:
    """Adds, blank, the optional columns that convert_format leaves out. `check_net` reports the required ones."""
    table = net[name]
    required = " ".join(ELEMENTS[name]).split() if len(table) else []
    for column, kind in standard_columns(name).items():
        if column not in table and column not in required:
            if column in _STATES and len(table):
                raise GridFileError(f"table {name}: there is no column {column}; add it")
            table[column] = _column(name, column, table.index, np.full(len(table), None), kind)


def _drop_stale_costs(net: pp.pandapowerNet) -> Iterator[str]:
    """Drops and yields the cost rows of elements that were removed. Such a row must not price an added one."""
    for name in ("poly_cost", "pwl_cost"):
        for kind in PRICED if {"et", "element"} <= set(net[name]) else ():
            costs = net[name]
            stale = (costs.et == kind) & costs.element.notna() & ~costs.element.isin(net[kind].index)
            if stale.any():
                more = f" and {stale.sum() - 1} more" if stale.sum() > 1 else ""
                yield f"{name} {costs.index[stale][0]}{more} (there is no {kind} {shown(costs.element[stale].iloc[0])})"
                net[name] = costs[~stale]


def _refuse_capability_curves(net: pp.pandapowerNet) -> None:
    for name in ("gen", "sgen") if net.user_pf_options.get("enforce_q_lims") else ():
        if len(index := net[name].index[net[name].reactive_capability_curve.to_numpy(bool)]):
            raise GridFileError(
                f"{name} {index[0]}: enforce_q_lims would use its q_capability_characteristic, which is not read; "
                "give it min_q_mvar and max_q_mvar, and unset reactive_capability_curve"
            )
