"""A point list as a file: read from CSV or Excel, and written as CSV."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from agents.config.base import lowered
from agents.config.suggestions import suggest
from cosim.core.errors import InputError, Problem
from cosim.core.spreadsheets import FORMULA
from cosim.grids.context import GridContext
from cosim.scenario.element_names import point_indexer
from cosim.scenario.loading import explain
from cosim.simulation.point_lists.cells import QUANTITY, ROLE, UNIT, Row, read_rows
from cosim.simulation.validation.hardware import point_problem
from hil.drivers.point_list import ListedPoint
from hil.points import ROLES, Point

MAX_PROBLEMS = 20
_FIRST_COLUMNS = ("address", "type", ROLE, QUANTITY, "element_name", UNIT)


def read_point_list(path: Path, kind: type[ListedPoint], grid_context: GridContext) -> list[ListedPoint]:
    """The points of a file, checked against the grid. Raises InputError, whose problems name the rows."""
    fields = kind.model_fields
    types = {key: set(get_args(field.annotation) or [field.annotation]) for key, field in fields.items()}
    numbers = [key for key in fields if types[key] <= {int, float, type(None)}]
    try:
        rows = read_rows(path, [*fields, ROLE, QUANTITY, UNIT], numbers)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    points, problems, indexed, sources = [], [], point_indexer(grid_context.net), dict[tuple[str, str], str]()
    for place, row in rows:
        try:
            points.append(point := indexed(_point_of(row, kind)))
            if why := point_problem(point, grid_context, sources, place):
                raise ValueError(why)
        except ValidationError as error:
            first = error.errors()[0]
            problems.append(Problem((), ": ".join([place, *map(str, first["loc"][:1]), explain(first)])))
        except ValueError as error:
            problems.append(Problem((), f"{place}: {error}"))
        if len(problems) == MAX_PROBLEMS:
            break
    if problems:
        raise InputError(problems)
    return points


def _point_of(row: Row, kind: type[ListedPoint]) -> ListedPoint:
    keys: dict[str, Any] = dict(row)
    role, quantity, unit = lowered(keys.pop(ROLE, "")), keys.pop(QUANTITY, ""), keys.pop(UNIT, "")
    if role or quantity:
        if role not in ROLES:
            raise ValueError(f"{f'{role!r:.60} is no role' if role else 'has no `role`'}; {suggest(role, ROLES)}")
        if not quantity or role in keys:
            raise ValueError("needs one `quantity`, such as bus.4.vm_pu")
        keys[role] = quantity
    point = kind.model_validate(keys)
    if unit and point.value_unit and unit.lower().replace(".", "") != point.value_unit.lower():
        raise ValueError(
            f"{point.name} is in {point.value_unit}, and not in {unit:.20}; correct the unit, "
            "and give the `scale` by which the number on the wire is multiplied"
        )
    return point


def point_list_text(points: Sequence[Point]) -> str:
    """The points as CSV, with a column for each key that any of them has."""
    rows = list(map(_row_of, points))
    used = dict.fromkeys(key for row in rows for key in row)
    columns = [key for key in _FIRST_COLUMNS if key in used] + [key for key in used if key not in _FIRST_COLUMNS]
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _row_of(point: Point) -> dict[str, Any]:
    if isinstance(point, ListedPoint):
        row = point.listed() | {UNIT: point.value_unit}
    else:
        row = point.model_dump(mode="json", exclude_none=True)
    row |= {ROLE: point.role, QUANTITY: row.pop(point.role)}
    return {key: FORMULA.sub(r"'\1", cell) if isinstance(cell, str) else cell for key, cell in row.items()}
