"""A source's `where`, without Spark."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from rowcall import ConfigError


class Condition:
    """DuckDB gives only a flag for each row, so the rows themselves keep their exact types."""

    def __init__(self, text: str, schema: pa.Schema) -> None:
        self._text = text
        self._database = duckdb.connect(config={"enable_external_access": False})
        self._decided: dict[Hashable, pa.Array] = {}
        with self._over(schema.empty_table()) as (rows, flag):
            # As a filter, it is refused if it looks across rows, which would mean across a batch.
            rows.filter(flag).select(flag).fetchall()

    def flags(self, batch: pa.RecordBatch, place: Hashable) -> pa.Array:
        """Decided once for each batch, so that with random() or now() every pass still agrees."""
        if (key := (place, len(batch))) not in self._decided:
            with self._over(pa.table(batch)) as (rows, flag):
                self._decided[key] = pa.table(rows.select(flag)).column(0).combine_chunks()
        return self._decided[key]

    @contextmanager
    def _over(self, rows: pa.Table) -> Iterator[tuple[Any, Any]]:
        try:
            with self._database.cursor() as cursor:
                flag = duckdb.SQLExpression(self._text).cast(duckdb.dtype("boolean"))
                yield cursor.from_arrow(rows), flag
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())
            if "VARCHAR" in cause:
                cause += ". A CSV column is text, so cast it, as in cast(stars as double) < 3."
            raise ConfigError(f"source.where: {cause}") from None
