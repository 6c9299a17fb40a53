"""CSV. Every cell is text, so `00123` stays as it is, and a line that does not fit is an error."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from rowcall import ConfigError
from rowcall_jobs.files.format import (
    BATCH_BYTES,
    BATCH_ROWS,
    Batches,
    DataError,
    Options,
    Output,
    flattened,
    regrouped,
    text_lines,
    text_output,
)
from rowcall_jobs.files.header import ROWS_SEARCHED, Header, column_names, find_header, note_skipped
from rowcall_prompts import as_text

READ_OPTIONS = WRITE_OPTIONS = ("delimiter", "sep", "encoding", "header")
FORMULA = r"^\s*[=+\-@]"
"""Text that a spreadsheet would run, unless it is a `NUMBER`."""
NUMBER = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$"
LINES_SEARCHED = 10 * ROWS_SEARCHED

_DELIMITERS = ",;\t|"
_MOST_CELL_CHARS = 2**26


def stated_delimiter(options: Options) -> str | None:
    if str(options.get("header", True)).lower() != "true":
        raise ConfigError("options.header: a CSV file needs a line that names its columns.")
    stated = options.get("delimiter", options.get("sep"))
    delimiter = None if stated is None else str(stated).replace("\\t", "\t")
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ConfigError('options.delimiter: must be one character, such as ";" or "\\t".')
    return delimiter


def find_layout(
    lines: list[str], options: Options, wanted: list[str], where: object
) -> tuple[str, list[list[str]]]:
    """The delimiter, and the rows up to the header, which is the last of them."""
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL_CHARS))
    readings: list[tuple[Header, str, list[list[str]]]] = []
    for delimiter in stated_delimiter(options) or _DELIMITERS:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # the full read says where
            rows.extend(islice(csv.reader(lines, delimiter=delimiter), ROWS_SEARCHED))
        if header := find_header(rows, wanted):
            readings.append((header, delimiter, rows))
    if not readings:
        raise DataError(f"{where} is empty. It needs at least a line that names its columns.")
    header, delimiter, rows = max(readings, key=lambda reading: reading[0].fit)
    return delimiter, rows[: header.row + 1]


class CsvReader:
    def __init__(self, path: Path, options: Options, wanted: list[str]) -> None:
        self._path = path
        self._options = options
        with text_lines(path, options) as lines:
            first = list(islice(lines, LINES_SEARCHED))
        self.delimiter, self._top = find_layout(first, options, wanted, path)
        header = list(self._top[-1])
        while not header[-1].strip():
            header.pop()
        # As in "id, text, day". Anywhere else, a leading space is part of the cell.
        self._spaced = len(header) > 1 and all(cell == f" {cell.strip()}" for cell in header[1:])
        self.where = f"{path}, row {len(self._top)}"
        self.rows_above = self._top[:-1]
        self.schema = pa.schema((name, pa.string()) for name in column_names(header, self.where))

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        positions = [self.schema.get_field_index(name) for name in columns]
        for rows in self._groups():
            cells = list(zip(*rows, strict=True)) if positions else []
            arrays = [pa.array(cells[position], pa.string()) for position in positions]
            arrays = [pc.if_else(pc.equal(each, ""), None, each) for each in arrays]
            yield pa.record_batch(arrays, names=columns)

    def _groups(self) -> Iterator[list[list[str]]]:
        width = len(self.schema)
        rows: list[list[str]] = []
        size = line = 0
        with text_lines(self._path, self._options) as lines:
            line = above = self._skip_top(lines)
            reader = csv.reader(
                lines, delimiter=self.delimiter, skipinitialspace=self._spaced, strict=True
            )
            try:
                for row in reader:
                    text = "".join(row)
                    # A line of just "" is the one way to write a null in a file of one column.
                    if (text and not text.isspace()) or (width == 1 and row == [""]):
                        rows.append(row if len(row) == width else self._fitted(row, line + 1))
                        size += len(text)
                    if len(rows) >= BATCH_ROWS or size >= BATCH_BYTES:
                        yield rows
                        rows, size = [], 0
                    line = above + reader.line_num
            except csv.Error as error:
                raise DataError(f"{self._path}, line {line + 1}: {_explained(error)}") from None
        if rows:
            yield rows

    def _skip_top(self, lines: Iterable[str]) -> int:
        reader = csv.reader(lines, delimiter=self.delimiter)
        for _ in self._top:
            next(reader)
        return reader.line_num

    def _fitted(self, row: list[str], line: int) -> list[str]:
        width = len(self.schema)
        if len(row) < width or "".join(row[width:]).strip():
            raise DataError(
                f"{self._path}, line {line}: this row has {len(row)} cells, and the header names "
                f"{width}. Give it one cell for each column, with quotes around any that holds "
                f"{self.delimiter!r} or a line break."
            )
        return row[:width]


def _explained(error: csv.Error) -> str:
    if re.search("unexpected end|field limit", str(error)):
        return "a quote opens a cell here and is never closed, or the cell is over 64 MB."
    if "expected after" in str(error):
        return 'a quoted cell goes on after its closing quote. Write a quote inside a cell as "".'
    return f"{error}."


def read(path: Path, options: Options, wanted: list[str]) -> CsvReader:
    reader = CsvReader(path, options, wanted)
    note_skipped(reader.rows_above, reader.where)
    return reader


def write(output: Output, batches: Batches) -> None:
    names = flattened(output.schema.empty_table()).column_names
    answers = flattened(output.schema.empty_table().select(output.answers)).column_names
    tabs = ".tsv" in output.path.name.lower()
    delimiter = stated_delimiter(output.options) or ("\t" if tabs else ",")
    if output.base is not None:
        base = CsvReader(output.base, output.options, names)
        names, delimiter = base.schema.names, base.delimiter
    # Without the byte order mark, Excel reads UTF-8 as the system's code page.
    with text_output(output, "utf-8-sig") as text:
        writer = csv.writer(text, delimiter=delimiter)
        if output.base is None:
            writer.writerow(names)
        for batch in regrouped(batches):
            table = flattened(pa.table(batch))
            columns = {name: as_text(table[name], None) for name in names}
            columns |= {name: _guarded(columns[name], output) for name in answers}
            writer.writerows(zip(*(each.to_pylist() for each in columns.values()), strict=True))


def _guarded(texts: pa.Array, output: Output) -> pa.Array:
    runs = pc.and_not(
        pc.match_substring_regex(texts, FORMULA), pc.match_substring_regex(texts, NUMBER)
    )
    if not runs.true_count:
        return texts
    output.guarded_cells += runs.true_count
    return pc.if_else(runs, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)
