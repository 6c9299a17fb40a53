"""Finds the header among the first rows of a CSV file or a sheet."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from rowcall_jobs.files.format import DataError

ROWS_SEARCHED = 100
_FULL_ROWS_THAT_MAKE_A_TABLE = 3

_log = logging.getLogger("rowcall")


class Header(NamedTuple):
    """Of two readings of a file, the likelier has the greater `fit`."""

    row: int
    fit: tuple[int, int, int]


class Headed(Protocol):
    """A file whose header has been found."""

    schema: pa.Schema
    where: str
    rows_above: list[list[str]]


def find_header(rows: list[list[str]], wanted: list[str]) -> Header | None:
    """The row that holds the wanted names, or else the first that is more than a title."""
    filled = {index: count for index, row in enumerate(rows) if (count := _filled(row))}
    if not filled:
        return None
    names = {name.strip().casefold() for name in wanted}
    held = {
        index: len(names & {cell.strip().casefold() for cell in rows[index]}) for index in filled
    }
    most = max(held.values())
    holding = [index for index in filled if held[index] == most]
    found = next((index for index in holding if filled[index] > 1), holding[0])
    above = [count for index, count in filled.items() if index < found]
    # Then the names are values in some row of data, and the rows above must not be dropped.
    inside_table = sum(count >= filled[found] for count in above) >= _FULL_ROWS_THAT_MAKE_A_TABLE
    below = [len(rows[index]) > 1 for index in filled if index > found]
    if most and inside_table and filled[found] > 1:
        return find_header(rows, [])
    if not most and 2 * sum(below) <= len(below):
        found = min(filled)
    width = len(rows[found])
    alike = sum(len(rows[index]) == width for index in filled) if width > 1 else 0
    return Header(found, (most, alike, width))


def column_names(header: list[str], where: object) -> list[str]:
    """Without outer spaces. A column with no name gets Spark's, such as _c0."""
    names = [cell.strip() or f"_c{index}" for index, cell in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{where}: two columns are named {repeated[0]!r}. Rename one.")
    return names


def check_same_columns(headers: Mapping[str, list[str]], wanted: list[str]) -> None:
    """A file with no header, or with other names, would lose its first row and send only nulls."""
    asked = {name.strip().casefold() for name in wanted}
    needed = {name for names in headers.values() for name in names if name.casefold() in asked}
    first = set(next(iter(headers.values())))
    for where, names in headers.items():
        lacking = needed.difference(names)
        if lacking or first.isdisjoint(names):
            raise DataError(
                f"{where}: this header lacks the column {min(lacking or first)!r}, which "
                "another file of the source has. Correct it, or leave the file out."
            )


def check_headers(files: Sequence[Headed], wanted: list[str]) -> None:
    """Also warns of the rows that are left out above a header."""
    check_same_columns({file.where: file.schema.names for file in files}, wanted)
    if titled := [file for file in files if any(map(_filled, file.rows_above))]:
        count = sum(bool(_filled(row)) for row in titled[0].rows_above)
        _log.warning(
            "%s is the header, so the %d above it with text are left out.%s",
            titled[0].where,
            count,
            f" {len(titled):,} files have such rows." if len(titled) > 1 else "",
        )


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
