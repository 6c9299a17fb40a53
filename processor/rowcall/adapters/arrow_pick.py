"""Picks rows from Arrow batches in one pass, holding only the picked ones."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from rowcall.adapters.local_sql import connect
from rowcall.preview.selection import Selection
from rowcall_connectors.errors import ConfigError, hint

Indices = npt.NDArray[np.int64]
Candidates = Iterable[tuple[pa.RecordBatch, int, Indices]]
"""A batch, the position of its first row, and its rows that meet the condition."""
Found = list[tuple[int, pa.RecordBatch]]
"""Positions and their rows."""


def pick_rows(
    batches: Iterable[pa.RecordBatch], names: Sequence[str], selection: Selection
) -> Found:
    """`names` are all the columns of the data, of which `batches` may hold fewer."""
    candidates = _candidates(batches, names, selection.where)
    if selection.random is not None:
        return _at_random(candidates, selection.random, selection.mixed_seed)
    found, count = _at_ranks(candidates, selection.rows or range(selection.most))
    if selection.rows is None:
        return list(found.values())
    selection.check_within(count)
    return [found[rank] for rank in selection.rows]


def mentioned(names: Sequence[str], condition: str | None) -> list[int]:
    """The columns that a condition may use. Others may be of types that DuckDB cannot read."""
    text = (condition or "").casefold().replace('""', '"')
    return [
        position
        for position, name in enumerate(names)
        if name and re.search(rf"(?<!\w){re.escape(name.casefold())}(?!\w)", text)
    ]


def _candidates(
    batches: Iterable[pa.RecordBatch], names: Sequence[str], condition: str | None
) -> Iterator[tuple[pa.RecordBatch, int, Indices]]:
    start = 0
    with closing(_Condition(condition, names)) as matching:
        for batch in batches:
            yield batch, start, matching.rows_of(batch)
            start += len(batch)


class _Condition:
    """SQL, as on Spark, so that one condition serves both."""

    def __init__(self, text: str | None, names: Sequence[str]) -> None:
        self._text = text
        self._names = names
        self._connection = None if text is None else connect()

    def rows_of(self, batch: pa.RecordBatch) -> Indices:
        if self._connection is None or self._text is None:
            return np.arange(len(batch))
        import duckdb

        used = batch.select(mentioned(batch.schema.names, self._text))
        # DuckDB takes no table without columns.
        table = pa.table(used) if used.num_columns else pa.table({"_": pa.nulls(len(batch))})
        try:
            condition = duckdb.SQLExpression(self._text).cast("boolean").alias("flag")
            flags = self._connection.from_arrow(table).select(condition).fetchnumpy()["flag"]
        except duckdb.Error as error:
            raise ConfigError(f"where: {self._explained(str(error))}") from None
        if len(flags) != len(batch):
            raise ConfigError("where must be true or false for each row, such as id = 4.")
        return np.flatnonzero(np.ma.filled(flags, False))

    def _explained(self, complaint: str) -> str:
        reason = complaint.splitlines()[0]
        if "Referenced column" in reason and '"' in reason:
            name = reason.split('"')[1]
            return f"the data has no column {name!r}. {hint(name, self._names)}"
        return reason

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()


def _at_ranks(
    candidates: Candidates, ranks: Iterable[int]
) -> tuple[dict[int, tuple[int, pa.RecordBatch]], int]:
    """The rows found, and how many candidates were seen. It stops reading at the last one."""
    waiting = sorted(set(ranks), reverse=True)
    found, seen = {}, 0
    for batch, start, matching in candidates:
        while waiting and waiting[-1] < seen + len(matching):
            row = int(matching[waiting[-1] - seen])
            found[waiting.pop()] = (start + row, _copied(batch, row))
        seen += len(matching)
        if not waiting:
            break
    return found, seen


def _at_random(candidates: Candidates, count: int, seed: int) -> Found:
    """Each row draws a number and the smallest win, however the rows are cut into batches."""
    generator = np.random.default_rng(seed)
    best: list[tuple[float, int, pa.RecordBatch]] = []
    for batch, start, matching in candidates:
        numbers = generator.random(len(matching))
        better = np.flatnonzero(numbers < (best[-1][0] if len(best) == count else 1))
        if len(better) > count:
            better = better[np.argpartition(numbers[better], count)[:count]]
        best += [
            (number, start + row, _copied(batch, row))
            for number, row in zip(numbers[better], matching[better].tolist(), strict=True)
        ]
        best = sorted(best)[:count]
    return sorted((position, row) for _, position, row in best)


def _copied(batch: pa.RecordBatch, row: int) -> pa.RecordBatch:
    """A slice alone would keep its whole batch in memory."""
    return pa.concat_batches([batch.slice(row, 1)])
