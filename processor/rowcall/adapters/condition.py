"""A SQL condition without Spark. DuckDB gives only a flag a row, so rows keep their types."""

import re
from collections.abc import Sequence

import pyarrow as pa

from rowcall.adapters.local_sql import connect
from rowcall_connectors.errors import ConfigError, hint

_NUMBER = r"[-+]?\s*\.?\d[\d.]*(?:e[-+]?\d+)?"
_SIGN = r"(?:[<>!=]=?|<>|[*/%+-])"
_NAME = r"""(?<![\w."])(?:[^\W\d]\w*|"(?:[^"]|"")*")(?![\w."]|\s*\()"""
_BESIDE_A_NUMBER = re.compile(
    r"'(?:[^']|'')*'"  # text, to be passed over
    rf"|(?P<before>(?<![\w.]){_NUMBER}\s*{_SIGN}\s*)?(?P<name>{_NAME})"
    rf"(?=(?P<after>\s*(?:{_SIGN}|(?:not\s+)?(?:between|in\s*\())\s*{_NUMBER})?)",
    re.IGNORECASE,
)


class Condition:
    def __init__(self, text: str, names: Sequence[str], setting: str) -> None:
        """`names` are all the columns of the data, of which a batch may hold fewer."""
        self._text, self._names, self._setting = text, names, setting
        self._connection = connect()

    def flags(self, batch: pa.RecordBatch) -> pa.Array:
        import duckdb

        used = batch.select(mentioned(batch.schema.names, self._text))
        # DuckDB takes no table without columns.
        table = pa.table(used) if used.num_columns else pa.table({"_": pa.nulls(len(batch))})
        try:
            with self._connection.cursor() as cursor:
                text = _with_text_as_numbers(self._text, used.schema)
                flag = duckdb.SQLExpression(text).cast(duckdb.dtype("boolean"))
                rows = cursor.from_arrow(table)
                # As a filter, it is refused if it looks across rows, which here are only a batch.
                rows.filter(flag)
                return pa.table(rows.select(flag)).column(0).combine_chunks().fill_null(False)
        except duckdb.Error as error:
            raise ConfigError(f"{self._setting}: {self._explained(str(error))}") from None

    def _explained(self, complaint: str) -> str:
        reason = complaint.splitlines()[0]
        if "Referenced column" in reason and '"' in reason:
            name = reason.split('"')[1]
            return f"the data has no column {name!r}. {hint(name, self._names)}"
        if "VARCHAR" in reason:
            return f"{reason.rstrip('.')}. Cast the text, as in cast(day as date)."
        return reason


def mentioned(names: Sequence[str], condition: str | None) -> list[int]:
    """The columns that a condition may use. Others may be of types that DuckDB cannot read."""
    text = (condition or "").casefold().replace('""', '"')
    return [
        position
        for position, name in enumerate(names)
        if name and re.search(rf"(?<!\w){re.escape(name.casefold())}(?!\w)", text)
    ]


def _with_text_as_numbers(condition: str, schema: pa.Schema) -> str:
    """CSV cells are text. DuckDB refuses `stars < 3` for them, and takes 4.4 for `stars = 4`."""
    texts = {
        field.name.casefold() for field in schema if field.type in (pa.string(), pa.large_string())
    }

    def cast(found: re.Match[str]) -> str:
        before, name, after = (found[part] or "" for part in ("before", "name", "after"))
        if not (before or after) or name.strip('"').replace('""', '"').casefold() not in texts:
            return found[0]
        # A decimal keeps a long id exact; a double keeps a tiny number.
        kind = (
            "double" if re.search(r"\.|\de", before + after, re.IGNORECASE) else "decimal(38, 12)"
        )
        return f"{before}cast({name} as {kind})"

    return _BESIDE_A_NUMBER.sub(cast, condition)
