"""Arrow tables, and streams of batches that are answered as they are read."""

from collections import deque
from collections.abc import Iterable, Iterator

import pyarrow as pa

from rowcall.adapters.convert import draws_of, to_pandas, value_of
from rowcall.adapters.frame import Picked
from rowcall.engine.stream import stream
from rowcall.plan import Plan, Rows
from rowcall.preview.selection import Selection
from rowcall_connectors.errors import ConfigError


class ArrowFrame:
    time_zone = None
    on_cluster = False

    def __init__(self, data: pa.Table | pa.RecordBatchReader) -> None:
        self._data = data
        self.is_lazy = not isinstance(data, pa.Table)
        self.names: list[str] = data.schema.names

    def type_of(self, position: int) -> pa.DataType:
        return self._data.schema.field(position).type

    def apply(self, plan: Plan) -> pa.Table | pa.RecordBatchReader:
        schema = pa.schema([*self._data.schema, *plan.result_type])
        if isinstance(self._data, pa.Table):
            return pa.Table.from_batches(_answered(plan, self._data.to_batches(), schema), schema)
        return pa.RecordBatchReader.from_batches(schema, _answered(plan, self._data, schema))

    def pick(self, plan: Plan, selection: Selection) -> Picked:
        if selection.where is not None or not isinstance(self._data, pa.Table):
            raise ConfigError("Arrow data is previewed as a table, by top, rows or random.")
        positions = selection.positions(len(self._data))
        table = self._data.take(pa.array(positions, pa.int64()))
        batch = pa.record_batch([column.combine_chunks() for column in table.columns], table.schema)
        return Picked(to_pandas(table).set_axis(positions), _rows(plan, batch))


def _rows(plan: Plan, batch: pa.RecordBatch) -> Rows:
    draws = None
    if plan.task.samples:
        key = [value_of(column, batch.column(column.position)) for column in plan.key]
        draws = draws_of(column.to_pylist() for column in key or batch.columns)
    return plan.rows([value_of(each, batch.column(each.position)) for each in plan.columns], draws)


def _answered(
    plan: Plan, batches: Iterable[pa.RecordBatch], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    waiting: deque[pa.RecordBatch] = deque()

    def read() -> Iterator[Rows]:
        for batch in filter(len, batches):
            waiting.append(batch)
            yield _rows(plan, batch)

    for results in stream(plan, read()):
        while len(results):
            batch = waiting.popleft()
            size = min(len(batch), len(results))
            if size < len(batch):
                waiting.appendleft(batch.slice(size))
            columns = [*batch.slice(0, size).columns, *results.slice(0, size).flatten()]
            yield pa.record_batch(columns, schema=schema)
            results = results.slice(size)
