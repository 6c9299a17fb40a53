"""A source's `where`, without Spark."""

import duckdb
import pyarrow as pa

from rowcall import ConfigError


class Condition:
    """DuckDB gives only a flag for each row, so the rows themselves keep their exact types."""

    def __init__(self, text: str, schema: pa.Schema) -> None:
        self._text = text
        self._database = duckdb.connect(config={"enable_external_access": False})
        self.flags(pa.RecordBatch.from_pylist([], schema))

    def flags(self, batch: pa.RecordBatch) -> pa.Array:
        try:
            with self._database.cursor() as cursor:
                flag = duckdb.SQLExpression(self._text).cast(duckdb.dtype("boolean"))
                flags = pa.table(cursor.from_arrow(pa.table(batch)).select(flag))
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())
            if "VARCHAR" in cause:
                cause += ". A CSV column is text, so cast it, as in cast(stars as double) < 3."
            raise ConfigError(f"source.where: {cause}") from None
        return flags.column(0).combine_chunks()
