"""CSV, Excel and Parquet files as tables."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cosim.core.errors import InputError
from cosim.timeseries.layout import Rows, check_size, table_of, timed_rows
from cosim.timeseries.nem12 import nem12_start, read_nem12
from cosim.timeseries.table import SAMPLE, CellTable, input_error, normalised, quoted
from cosim.timeseries.weather import epw_start, read_epw, read_tmy3, tmy3_start
from cosim.timeseries.wide import row_of_dates, stack_daily_rows, transposed

MAX_BYTES = 256 * 2**20
"""The limit on a file's size, before and after decompression."""
SEPARATORS = "\t;|,"
_SPECIAL_LAYOUTS = (
    (nem12_start, read_nem12),
    (epw_start, read_epw),
    (tmy3_start, read_tmy3),
    (row_of_dates, transposed),
)
"""For each layout other than a plain table: the function that finds its first row, and the one that reads it."""


def read_table(path: Path, sheet: str | None) -> CellTable:
    """A table with a row for each time. Raises InputError or OSError."""
    return stack_daily_rows(_as_stored(path, sheet))


def _as_stored(path: Path, sheet: str | None) -> CellTable:
    """The file's table in its own layout. The content decides the format, since exports are often misnamed."""
    _check_bytes(path, path.stat().st_size, "is")
    if is_excel(path):
        return _excel(path, sheet)
    if sheet:
        raise input_error("sheet", f"{path.name} is not an Excel file, so it has no sheets; remove the key")
    if _magic(path) != b"PAR1":
        return _csv(path)
    with _reading(path, "Parquet"):
        return _parquet(path)


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def is_excel(path: Path) -> bool:
    """Whether the content is that of an .xlsx file. Raises InputError if it is empty, or an old Excel file."""
    if not (magic := _magic(path)):
        raise input_error("file", f"{path.name} is empty; export it again")
    if magic == b"\xd0\xcf\x11\xe0":
        raise input_error("file", f"{path.name} is an old or protected Excel file; save it as .xlsx with no password")
    return magic == b"PK\x03\x04"


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The libraries raise almost anything on a damaged file.
        raise input_error(
            "file", f"{path.name} is not a valid {kind} file ({error!s:.150}); export it again"
        ) from error


def _check_bytes(path: Path, size: int, verb: str = "unpacks to") -> None:
    if size > MAX_BYTES:
        raise input_error(
            "file", f"{path.name} {verb} more than the limit of {MAX_BYTES >> 20} MiB; export a part of it"
        )


def _sheet(name: str, numbered: Rows, separator: str = "") -> CellTable:
    filled = ((line, row) for line, row in numbered if "".join(row).strip())
    head = list(islice(filled, SAMPLE))
    cells, rows = [row for _, row in head], chain(head, filled)
    check_size(name, 0, max(map(len, cells), default=0), 0)
    for start_of, read in _SPECIAL_LAYOUTS:
        if (start := start_of(cells)) is not None:
            return read(name, rows, start, separator)
    return table_of(name, rows, separator)


def csv_text(path: Path) -> str:
    """The text of a CSV file."""
    from bs4 import UnicodeDammit

    # The encodings are tried in order. Statistical detectors misjudge files that are nearly all digits.
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def _csv(path: Path) -> CellTable:
    data = csv_text(path).encode()

    def rows(separator: str, size: int | None = None) -> Iterator[tuple[int, list[str]]]:
        lines = io.TextIOWrapper(io.BytesIO(data[:size]), "utf-8", "ignore")
        reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
        try:
            for row in reader:
                if reader.line_num > line and any(re.search(r"\n.*\d[-/.:]\d\d?[-/.:, ]", cell) for cell in row):
                    raise csv.Error
                yield line, row
                line = reader.line_num + 1
        except csv.Error:
            message = f"{path.name}, line {line}: a quote is not closed, or a cell is far too long; correct the row"
            raise input_error("file", message) from None

    def fit(separator: str) -> int:
        head = []
        with suppress(InputError):
            for _, row in islice(rows(separator, 2**20), SAMPLE):
                head.append(row)
        return len(timed_rows(head)[1])

    separator = max(SEPARATORS, key=fit)
    check_size(path.name, max(data.count(b"\n"), data.count(b"\r")), 0, data.count(separator.encode()))
    return _sheet(path.name, rows(separator), separator)


@contextmanager
def worksheets(path: Path) -> Iterator[list[Any]]:
    """The sheets of an .xlsx file, for `rows_of`. Raises InputError if it is damaged or too large."""
    import openpyxl

    with _reading(path, "Excel (.xlsx)"):
        with zipfile.ZipFile(path) as archive:
            _check_bytes(path, sum(member.file_size for member in archive.infolist()))
            if "[Content_Types].xml" not in archive.namelist():
                cause = f"{path.name} is a ZIP archive and not an Excel (.xlsx) file"
                raise input_error("file", f"{cause}; unpack it, or save it as .xlsx")
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            yield book.worksheets


def _excel(path: Path, wanted: str | None) -> CellTable:
    with worksheets(path) as every:
        sheets = [sheet for sheet in every if not wanted or normalised(sheet.title) == normalised(wanted)]
        if not sheets:
            titles = quoted([sheet.title for sheet in every])
            raise input_error("sheet", f'{path.name} has no sheet "{wanted}"; use one of {titles}')
        timed = [sheet for sheet in sheets if _has_times([row for _, row in islice(rows_of(sheet), SAMPLE)])]
        if len(timed) > 1:
            titles = quoted([sheet.title for sheet in timed])
            raise input_error("sheet", f"{path.name} has several sheets with times; add `sheet` with one of {titles}")
        sheet = (timed or sheets)[0]
        return _sheet(f'{path.name}, sheet "{sheet.title}"', rows_of(sheet))


def _has_times(head: list[list[str]]) -> bool:
    return len(timed_rows(head)[1]) > 1 or row_of_dates(head) is not None


def rows_of(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """The number of each row of a sheet, and its cells as text."""
    # The size that a sheet states for itself is often wrong.
    sheet.reset_dimensions()
    for line, row in enumerate(sheet.iter_rows(), 1):
        yield line, [_text(cell) for cell in row]


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool):
        percent = "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format)
        text = repr(value * 100 if percent else value)
        # The exponent says that the point is not a thousands separator.
        return text + ("e0" if "." in text and "e" not in text else "") + ("%" if percent else "")
    if isinstance(value, datetime):
        # Excel counts in fractions of a day, which drift by a few milliseconds when filled down.
        near = (value + timedelta(milliseconds=20)).replace(microsecond=0)
        value = near if abs(near - value) <= timedelta(milliseconds=20) else value
        return "24:00" if value == datetime(1900, 1, 1) else str(value)
    if isinstance(value, timedelta):
        seconds = round(value.total_seconds())
        return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "" if value is None else str(value)


def _parquet(path: Path) -> CellTable:
    with pq.ParquetFile(path) as file:
        about = file.metadata
        check_size(path.name, about.num_rows, about.num_columns, about.num_rows * about.num_columns)
        _check_bytes(path, sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups)))
        # Repeated texts are stored once, so the stated size is not yet the size in memory.
        batches, size = [], 0
        for batch in file.iter_batches(1024):
            batches.append(batch)
            _check_bytes(path, size := size + batch.nbytes)
        data = pa.Table.from_batches(batches, file.schema_arrow)
    if not len(data):
        raise input_error("file", f"{path.name} has no rows; export it again")
    columns, names = [], []
    for name, chunks in zip(data.column_names, data.columns, strict=True):
        column = chunks.combine_chunks()
        integer, unnamed = pa.types.is_integer(column.type), name.startswith("__index_level_")
        if pa.types.is_nested(column.type) or (unnamed and integer):
            continue
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        elif pa.types.is_timestamp(column.type) and column.type.tz:
            # Arrow needs a database of zones, which Windows lacks, to print anything but UTC.
            utc = column.cast(pa.timestamp(column.type.unit)).cast(pa.string())
            column = pc.fill_null(pc.binary_join_element_wise(utc, "Z", ""), "")
        elif not integer:
            column = pc.fill_null(pc.utf8_trim_whitespace(column.cast(pa.string())), "")
        columns.append(column)
        names.append("index" if unnamed else name)
    return CellTable(
        path.name, names, [[name] for name in names], columns, np.arange(1, len(data) + 1), [], place="row"
    )
