"""Columns that go to a model as they are, not as text: finding them, and their nulls."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from rowcall.columns import Column, Schema, match_inputs
from rowcall.tasks.texts import null_inputs
from rowcall_connectors.wire import Failure


def match_features(
    names: list[str], optional: Collection[str], mapped: dict[str, str] | list[str], frame: Schema
) -> dict[str, Column]:
    """An optional feature is used if `inputs` reaches it or the data has a column of its name."""
    if isinstance(mapped, list):
        present = set(names[: len(mapped)])
    else:
        columns = {name.strip().casefold() for name in frame.names}
        present = {name for name in names if name in mapped or name.strip().casefold() in columns}
    used = [name for name in names if name in present or name not in optional]
    return match_inputs(used, mapped, frame)


def with_nulls_handled(
    inputs: pa.RecordBatch, nulls: str | None
) -> tuple[pa.RecordBatch, dict[int, Failure]]:
    """`empty` fills text columns. A null in any other has no empty form, so its row is skipped."""
    if nulls in (None, "pass"):
        return inputs, {}
    columns = dict(zip(inputs.schema.names, inputs.columns, strict=True))
    if nulls == "empty":
        for name, column in columns.items():
            if column.type in (pa.string(), pa.large_string(), pa.null()):
                columns[name] = column.cast(pa.large_string()).fill_null("")
    return pa.record_batch(columns), null_inputs(columns)


def without(rows: pa.RecordBatch, positions: Collection[int]) -> pa.RecordBatch:
    if not positions:
        return rows
    kept = np.ones(len(rows), dtype=bool)
    kept[list(positions)] = False
    return rows.filter(kept)
