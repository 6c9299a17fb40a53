"""JSON Lines. A first pass finds each column's type, so a late line cannot upset it."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from rowcall_jobs.files.format import (
    CELL_BYTES,
    Batches,
    DataError,
    Options,
    Output,
    grouped,
    regrouped,
    text_lines,
    text_output,
)
from rowcall_prompts import as_text

READ_OPTIONS = WRITE_OPTIONS = ("encoding",)

_MOST_COLUMNS = 20_000
_MOST_FIELDS = 1000
_MOST_LEVELS = 20
_log = logging.getLogger("rowcall")
_strictly = msgspec.json.Decoder(dict[str, Any]).decode


class _Shape:
    """What has been seen at one place in the rows. What fits no one type is kept as JSON text."""

    def __init__(self, level: int) -> None:
        self._level = level
        self._kinds: set[type] = set()
        self._largest = 0
        self.inner: dict[str, _Shape] = {}
        """An object's fields, or under "" a list's items."""

    def add(self, values: list[Any]) -> None:
        values = [value for value in values if value is not None]
        self._kinds.update(map(type, values))
        if int in self._kinds:
            whole = (abs(value) for value in values if type(value) is int)
            self._largest = max(self._largest, max(whole, default=0))
        inner: dict[str, list[Any]] = {}
        if self._kinds == {list}:
            inner[""] = list(chain.from_iterable(values))
        elif self._kinds == {dict}:
            for name, each in chain.from_iterable(map(dict.items, values)):
                inner.setdefault(name, []).append(each)
        most = _MOST_FIELDS if self._level else _MOST_COLUMNS
        for name, found in inner.items():
            if self._level < _MOST_LEVELS and len(self.inner) <= most:
                self.inner.setdefault(name, _Shape(self._level + 1)).add(found)

    @property
    def fields(self) -> int:
        """At every level. In a typed column, each row has room for all of them."""
        return sum(1 + shape.fields for shape in self.inner.values())

    @property
    def type(self) -> pa.DataType | None:
        kinds = self._kinds
        if kinds <= {str} or kinds == {bool}:
            return pa.bool_() if bool in kinds else pa.string()
        if kinds == {int} and self._largest < 10**38:
            return pa.int64() if self._largest < 2**63 else pa.decimal128(38, 0)
        if kinds <= {int, float} and self._largest <= 2**53:
            return pa.float64()
        if len(kinds) > 1 or not 0 < self.fields <= _MOST_FIELDS:
            return None
        inner = {name: shape.type for name, shape in self.inner.items()}
        if None in inner.values():
            return None
        return pa.list_(inner[""]) if kinds == {list} else pa.struct(inner)


@dataclass
class JsonReader:
    path: Path
    options: Options
    schema: pa.Schema
    mixed: set[str]
    """The columns that hold JSON text."""
    row_bytes: int

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for rows in grouped(_rows(self.path, self.options, self.row_bytes)):
            arrays = [self._array(name, [row.get(name) for row in rows]) for name in columns]
            yield pa.record_batch(arrays, names=columns)

    def _array(self, name: str, values: list[Any]) -> pa.Array:
        if name not in self.mixed:
            return pa.array(values, self.schema.field(name).type)
        texts = (
            each if isinstance(each, str | None) else msgspec.json.encode(each) for each in values
        )
        return pa.array(list(texts), pa.string())


def _rows(path: Path, options: Options, row_bytes: int) -> Iterator[tuple[dict[str, Any], int]]:
    with text_lines(path, options) as lines:
        for number, line in enumerate(lines, 1):
            try:
                # Parsed, a line of small values takes several times its length.
                yield _decode(line), 4 * len(line) + row_bytes
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                if line.strip():
                    raise DataError(
                        f"{path}, line {number}: {error}. Each line must be one whole JSON object."
                    ) from None


def _decode(line: str) -> dict[str, Any]:
    if "NaN" not in line and "Infinity" not in line:
        return _strictly(line)
    # Python's own json writes these two as bare words, and only it reads them.
    row: dict[str, Any] = json.loads(line)
    _strictly(msgspec.json.encode(row))
    return row


def read(files: list[Path], options: Options, wanted: list[str]) -> list[JsonReader]:
    """The types come from all files, since a column may be null throughout one of them."""
    shape = _Shape(0)
    for path in files:
        for rows in grouped(_rows(path, options, 0)):
            shape.add(rows)
            if len(shape.inner) > _MOST_COLUMNS:
                raise DataError(f"{path} has over {_MOST_COLUMNS:,} different top-level keys.")
    types = {name: each.type for name, each in shape.inner.items()}
    schema = pa.schema((name, kind or pa.string()) for name, kind in types.items())
    if mixed := {name for name, kind in types.items() if kind is None}:
        _log.warning("The values of %s fit no one type, so they are text.", sorted(mixed))
    cells = len(types) + sum(shape.inner[name].fields for name in types.keys() - mixed)
    return [JsonReader(path, options, schema, mixed, CELL_BYTES * cells) for path in files]


def write(output: Output, batches: Batches) -> None:
    with text_output(output, "utf-8") as text:
        for batch in regrouped(batches):
            text.write("\n".join(as_text(batch.to_struct_array(), None).to_pylist()) + "\n")
