"""The UDF that runs the engine inside Spark's tasks."""

import time
from collections.abc import Iterator
from typing import Any, cast

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column
from pyspark.sql.pandas.functions import arrow_udf
from pyspark.sql.pandas.types import from_arrow_type

from rowcall.engine.stream import stream
from rowcall.plan import Plan, Rows

_OUTPUT_BUFFER_BYTES = 65536
_FLUSH_EVERY_S = 0.5


def rows_of(plan: Plan, columns: list[pa.Array]) -> Rows:
    return plan.rows(columns, columns[-1] if plan.task.samples else None)


def answers(plan: Plan, fence: Column, arguments: list[Column]) -> Column:
    def rowcall(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        task = TaskContext.get()
        stage = "" if task is None else str(task.stageId())
        rows = (rows_of(plan, list(batch[1:])) for batch in batches)
        yield from _flushed(stream(plan, rows, stage))

    result_type = from_arrow_type(plan.result_type, prefer_timestamp_ntz=True)
    udf: Any = arrow_udf(rowcall, result_type)  # type: ignore[call-overload]
    return cast(Column, udf(fence, *arguments))


def _flushed(results: Iterator[pa.Array]) -> Iterator[pa.Array]:
    """Now and then pushes the results through the worker's output buffer with empty batches.

    So finished rows arrive, and a worker whose reader has gone (after a `limit`) meets a broken
    pipe and stops paying.
    """
    due = time.monotonic() + _FLUSH_EVERY_S
    for result in results:
        if len(result):
            yield result
        if time.monotonic() >= due:
            empty = pa.nulls(0, result.type)
            size = pa.ipc.get_record_batch_size(pa.record_batch([empty], names=["result"]))
            yield from [empty] * (_OUTPUT_BUFFER_BYTES // size + 1)
            due = time.monotonic() + _FLUSH_EVERY_S
