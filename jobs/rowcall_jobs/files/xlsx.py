"""Excel workbooks. One sheet is one table, and it is read whole."""

import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape

from rowcall import ConfigError
from rowcall_connectors.errors import hint
from rowcall_jobs.files.format import (
    BATCH_ROWS,
    Batches,
    DataError,
    Options,
    Output,
    SinkError,
    flattened,
    regrouped,
)
from rowcall_jobs.files.header import ROWS_SEARCHED, column_names, find_header, note_skipped
from rowcall_prompts import as_text

READ_OPTIONS = WRITE_OPTIONS = ("sheet",)

_MOST_ROWS = 2**20 - 1
_MOST_CELL_CHARS = 32767
_MOST_UNPACKED_BYTES = 2**31
_EXACT_DIGITS = 15
_COLUMN_WIDTH = 24
# What XML cannot carry as it is, and an underscore that would read as the start of an escape.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_OTHER_FORMAT = "Write CSV, JSON Lines or Parquet instead."


class XlsxReader:
    def __init__(self, path: Path, options: Options, wanted: list[str]) -> None:
        try:
            # openpyxl warns of each feature that it would drop on saving.
            with warnings.catch_warnings(), path.open("rb") as file:
                warnings.simplefilter("ignore")
                _check_size(path)
                with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                    sheet, header = _find_table(book, path, options, wanted)
                    self.sheet: str = sheet.title
                    rows = list(_rows(sheet))
        except (zipfile.BadZipFile, KeyError, SyntaxError, TypeError, ValueError, OSError):
            raise DataError(
                f"{path} is not an xlsx workbook, or is damaged or has a password. Save it again "
                "as xlsx, or name its real `format`."
            ) from None
        self.where = f"{path}, sheet {self.sheet!r}, row {header + 1}"
        self.rows_above = [_texts(row) for row in rows[:header]]
        columns = list(zip_longest(*(row for row in rows[header:] if _has_value(row))))
        names = column_names(_texts([column[0] for column in columns]), self.where)
        self.positions = {names[at]: at for at, column in enumerate(columns) if _has_value(column)}
        arrays = {name: _array(list(columns[at][1:])) for name, at in self.positions.items()}
        self._table = pa.table(arrays)
        self.schema = self._table.schema

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        yield from self._table.to_batches(BATCH_ROWS)


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(each.file_size for each in archive.infolist()) > _MOST_UNPACKED_BYTES:
            raise DataError(f"{path} unpacks to over 2 GB. Save it as CSV.")


def _find_table(book: Any, path: Path, options: Options, wanted: list[str]) -> tuple[Any, int]:
    """The named sheet, or else the first that holds the most wanted names; and its header row."""
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if "sheet" in options:
        name = str(options["sheet"])
        if name not in book.sheetnames:
            raise ConfigError(f"{path} has no sheet {name!r}. {hint(name, book.sheetnames)}")
        sheets = [book[name]]
    tops = (list(map(_texts, islice(_rows(sheet), ROWS_SEARCHED))) for sheet in sheets)
    headers = zip(sheets, (find_header(top, wanted) for top in tops), strict=True)
    if not (found := [(sheet, header) for sheet, header in headers if header]):
        raise DataError(f"{path} is empty. It needs at least a row that names its columns.")
    sheet, header = max(found, key=lambda each: each[1].fit[0])
    if tied := [each.title for each, other in found if other.fit[0] == header.fit[0] > 0][1:]:
        raise DataError(
            f"{path}: the sheets {[sheet.title, *tied]} all have the job's columns. Name one as "
            "`sheet` under `options`."
        )
    return sheet, header.row


def _rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # some programs record a size that leaves rows out
    for cells in sheet.iter_rows():
        row = list(map(_value, cells))
        while row and row[-1] is None:
            row.pop()
        yield row


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return unescape(value) or None
    # Postcodes and account numbers are often kept as numbers, shown with leading zeros.
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return value


def _has_value(values: Any) -> bool:
    return any(value is not None and str(value).strip() for value in values)


def _texts(values: list[Any]) -> list[str]:
    return ["" if value is None else _text(value) for value in values]


def _text(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, str | int) and not isinstance(value, bool):
        return str(value)
    return str(as_text(pa.array([value]), None)[0].as_py())


def _array(values: list[Any]) -> pa.Array:
    """Of the cells' one type, or else text."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds == {datetime}:
        timed = any(value.time() != time() for value in present)
        return pa.array(values).cast(pa.timestamp("us") if timed else pa.date32())
    numbers = kinds and kinds <= {int, float}
    if kinds in ({bool}, {date}, {float}) or (numbers and max(map(abs, present)) <= 2**53):
        return pa.array(values)
    return pa.array([None if value is None else _text(value) for value in values], pa.string())


def read(path: Path, options: Options, wanted: list[str]) -> XlsxReader:
    reader = XlsxReader(path, options, wanted)
    note_skipped(reader.rows_above, reader.where)
    return reader


def checked(batches: Batches, rows: int = 0) -> Iterator[pa.Table]:
    """The rows, flattened. Refuses what a sheet that already has `rows` rows would cut off."""
    for batch in regrouped(batches):
        table = flattened(pa.table(batch))
        if (rows := rows + len(table)) > _MOST_ROWS:
            raise SinkError(f"A sheet holds at most {_MOST_ROWS:,} rows. {_OTHER_FORMAT}")
        for name in table.column_names:
            if pa.types.is_primitive(table[name].type):
                continue
            longest = pc.max(pc.utf8_length(as_text(table[name], None))).as_py() or 0
            if longest > _MOST_CELL_CHARS:
                raise SinkError(
                    f"The column {name!r} has a text of {longest:,} characters, and a cell holds "
                    f"at most {_MOST_CELL_CHARS:,}. {_OTHER_FORMAT}"
                )
        yield table


def write(output: Output, batches: Batches) -> None:
    names = flattened(output.schema.empty_table()).column_names
    if output.base is None:
        book = openpyxl.Workbook(write_only=True)
        sheet = _new_sheet(book, str(output.options.get("sheet", "Results")), names)
        positions, rows = {name: at for at, name in enumerate(names)}, 0
    else:
        base = XlsxReader(output.base, output.options, names)
        book = openpyxl.load_workbook(output.base)
        sheet, positions = book[base.sheet], base.positions
        rows = sheet.max_row - 1
    for table in checked(batches, rows):
        columns: list[list[Any]] = [[None] * len(table)] * (max(positions.values()) + 1)
        for name, position in positions.items():
            columns[position] = _cells(sheet, table[name])
        for row in zip(*columns, strict=True):
            sheet.append(row)
    book.save(output.path)


def _new_sheet(book: Any, title: str, names: list[str]) -> Any:
    sheet = book.create_sheet(title)
    sheet.freeze_panes = "A2"
    header = [_typed_cell(sheet, name, "s") for name in names]
    for number, cell in enumerate(header, 1):
        cell.font = Font(bold=True)
        sheet.column_dimensions[get_column_letter(number)].width = _COLUMN_WIDTH
    sheet.append(header)
    return sheet


def _cells(sheet: Any, column: pa.ChunkedArray) -> list[Any]:
    """A number, a date or a truth value where Excel can hold it exactly, and else text."""
    kind, texts = column.type, as_text(column, None).to_pylist()
    plain = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
    values = column.to_pylist() if plain else texts
    return [
        None if text is None else _cell(sheet, value, text)
        for value, text in zip(values, texts, strict=True)
    ]


def _cell(sheet: Any, value: Any, text: str) -> Any:
    if isinstance(value, datetime):
        exact = value.tzinfo is None and value.year > 1900 and not re.search(r"\.\d{4}", text)
        return value if exact else _typed_cell(sheet, text, "s")
    if isinstance(value, bool) or (isinstance(value, date) and value.year > 1900):
        return value
    is_number = isinstance(value, float) and math.isfinite(value)
    if isinstance(value, int | Decimal):
        is_number = len(Decimal(value).as_tuple().digits) <= _EXACT_DIGITS
    return _typed_cell(sheet, text, "n" if is_number else "s")


def _typed_cell(sheet: Any, text: str, kind: str) -> Any:
    # Left to itself, openpyxl makes a formula of "=..." and rounds a number to 16 digits.
    cell: Any = WriteOnlyCell(sheet)
    cell._value = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    cell.data_type = kind
    return cell
