"""Tells from a grid's name or file whether it is a dynamic case."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

LIBRARY = "andes:"


def is_dynamic(grid: str) -> bool:
    """Whether a scenario's `grid` is an ANDES or PSS/E case.

    ANDES and pandapower both write .json and .xlsx, but only ANDES begins its tables' names with a capital.
    """
    suffix = Path(grid).suffix.lower()
    if grid.startswith(LIBRARY) or suffix in (".raw", ".dyr"):
        return True
    with suppress(Exception):  # What is wrong with a file is for its reader to say.
        if suffix == ".json" and Path(grid).is_file():
            with open(grid, "rb") as file:
                return bool(re.match(rb'\s*\{\s*"([A-Z]\w*|_config)"\s*:\s*\[', file.read(400)))
        if suffix == ".xlsx" and Path(grid).is_file():
            with zipfile.ZipFile(grid) as book, book.open("xl/workbook.xml") as sheets:
                return b'name="Bus"' in sheets.read(2**20)
    return False
