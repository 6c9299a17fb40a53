"""What the file formats have in common."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TextIO

import pyarrow as pa

from rowcall import ConfigError, RowcallError

BATCH_ROWS = 8192
BATCH_BYTES = 16 * 2**20

Batches = Iterable[pa.RecordBatch]
Options = dict[str, Any]


class DataError(ConfigError):
    """A file cannot be read as it is."""


class SinkError(RowcallError):
    """The sink cannot be written. Stored answers are kept."""


class Reader(Protocol):
    schema: pa.Schema

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """The rows, from the first, with at least these columns."""


@dataclass
class Output:
    """One file to write."""

    path: Path
    schema: pa.Schema
    options: Options
    base: Path | None
    """A file whose rows come first."""
    answers: list[str]
    """The columns that a model wrote."""
    guarded_cells: int = 0


class Format(Protocol):
    """A module of this package."""

    READ_OPTIONS: tuple[str, ...]
    WRITE_OPTIONS: tuple[str, ...]

    def read(self, path: Path, options: Options, wanted: list[str]) -> Reader:
        """`wanted` are columns that the job is known to need, which mark the header."""

    def write(self, output: Output, batches: Batches) -> None: ...


def encoding_of(options: Options, default: str) -> str:
    encoding = str(options.get("encoding", default))
    try:
        "".encode(encoding)
    except LookupError:
        raise ConfigError(
            f"options.encoding: there is no {encoding!r}. Try utf-8, windows-1252 or utf-16."
        ) from None
    return encoding


def wrong_encoding(where: object, options: Options) -> DataError:
    return DataError(
        f"{where} is not {options.get('encoding', 'UTF-8')} text. Name its `encoding` under "
        "`options`, such as windows-1252 or utf-16, or save it as UTF-8."
    )


@contextmanager
def text_lines(path: Path, options: Options, newline: str = "") -> Iterator[Iterator[str]]:
    """Each line with its ending. The file is decompressed if its name says so."""
    encoding = encoding_of(options, "utf-8")

    def lines(text: TextIO) -> Iterator[str]:
        first = text.readline().removeprefix("\ufeff")
        # UTF-16 without a byte order mark decodes as UTF-8, with a NUL beside each letter.
        if "\0" in first:
            raise wrong_encoding(path, options)
        yield first
        yield from text

    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding, newline=newline) as text:
            yield lines(text)
    except UnicodeError:
        raise wrong_encoding(path, options) from None


@contextmanager
def text_output(output: Output, default_encoding: str) -> Iterator[TextIO]:
    """Open at the start of a line, after the text of `output.base`."""
    encoding = encoding_of(output.options, default_encoding)
    # Python writes a byte order mark only to a stream that it can see is at its start.
    marked = "".encode(encoding)
    unmarked = {"utf16": "utf-16-le", "utf32": "utf-32-le"}.get(encoding.lower().replace("-", ""))
    with pa.output_stream(output.path) as stream:
        if unmarked:
            stream.write(marked)
        with io.TextIOWrapper(stream, unmarked or encoding, newline="") as text:
            if output.base is not None:
                with text_lines(output.base, output.options) as lines:
                    line = ""
                    for line in lines:
                        text.write(line)
                text.write("" if line.endswith(("\n", "\r")) else "\n")
            try:
                yield text
            except UnicodeEncodeError as error:
                raise SinkError(
                    f"{encoding} has no {error.object[error.start]!r}. Remove the sink's "
                    "`encoding`, to write UTF-8."
                ) from None


def regrouped(batches: Batches, rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
    """Joins small batches, since answers arrive a few at a time."""
    held: list[pa.RecordBatch] = []
    count = size = 0
    for batch in filter(len, batches):
        held.append(batch)
        count += len(batch)
        size += batch.nbytes
        if count >= rows or size >= BATCH_BYTES:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, count, size = [], 0, 0
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


def flattened(rows: pa.Table) -> pa.Table:
    """A column for each field of a struct, named as in `sentiment_error.kind`."""
    while any(pa.types.is_struct(kind) for kind in rows.schema.types):
        rows = rows.flatten()
    return rows
