"""pandas DataFrames: answered at once, with the same index and order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd
import pyarrow as pa

from rowcall.adapters.arrow_pick import take_rows
from rowcall.adapters.arrow_scan import scan_batches
from rowcall.adapters.cells import each_as_text, has_gaps, to_array
from rowcall.adapters.condition import mentioned
from rowcall.adapters.convert import cells_of, draws_of, to_series, value_of, with_results
from rowcall.adapters.scan import Measure, Scan
from rowcall.columns import Column
from rowcall.engine.stream import answer_all
from rowcall.placement import HERE
from rowcall.plan import Plan
from rowcall.preview.selection import Selection


class PandasFrame:
    time_zone = None
    is_lazy = False
    placement = HERE

    def __init__(self, data: pd.DataFrame) -> None:
        self._data = data
        self._arrays: dict[int, pa.Array] = {}
        self.names = [str(name) for name in data.columns]

    def type_of(self, position: int) -> pa.DataType:
        return self._array(position).type

    def apply(self, plan: Plan) -> pd.DataFrame:
        draws = _draws(plan, self._data, self.values) if plan.task.samples else None
        rows = plan.rows(list(map(self.values, plan.columns)), draws)
        return with_results(self._data, answer_all(plan, rows))

    def pick(self, selection: Selection, plans: Sequence[Plan]) -> "PandasPicked":
        used = mentioned(self.names, selection.where)
        columns = [pa.nulls(len(self._data)), *map(self._array, used)]
        batch = pa.record_batch(columns, names=["", *(self.names[position] for position in used)])
        positions, _ = take_rows([batch], self.names, selection)
        return PandasPicked(self._data.iloc[positions], positions, self)

    def scan(self, measure: Measure) -> Scan:
        wholes = {column.position: self._array(column.position) for column in measure.columns}
        return scan_batches([(len(self._data), wholes)], measure)

    def values(self, column: Column) -> pa.Array:
        array = value_of(column, self._array(column.position))
        return _as_written(column, array, self._data.iloc[:, column.position], column.path[1:])

    def _array(self, position: int) -> pa.Array:
        if position not in self._arrays:
            self._arrays[position] = to_array(self._data.iloc[:, position], self.names[position])
        return self._arrays[position]


@dataclass(frozen=True)
class PandasPicked:
    table: pd.DataFrame
    positions: list[int]
    source: PandasFrame
    added: list[pa.Array] = field(default_factory=list)
    """The columns that earlier processors added."""

    def values(self, column: Column) -> pa.Array:
        if (index := column.position - len(self.source.names)) < 0:
            # Whole columns are converted, so a row's type never depends on what else is picked.
            return self.source.values(column).take(pa.array(self.positions, pa.int64()))
        # In a full run they pass through pandas, which spells a map or a nested float its own way.
        added = value_of(column, self.added[index])
        if added.null_count == len(added):
            return added
        cells = to_series(added)
        return _as_written(column, to_array(cells, str(column)), cells, ())

    def draws(self, plan: Plan) -> pa.Array:
        return _draws(plan, self.table, self.values)

    def followed_by(self, results: pa.Table) -> "PandasPicked":
        added = [*self.added, *(column.combine_chunks() for column in results.columns)]
        return replace(self, table=with_results(self.table, results), added=added)


def _draws(plan: Plan, data: pd.DataFrame, values: Callable[[Column], pa.Array]) -> pa.Array:
    if plan.key:
        return draws_of(cells_of(values(column)) for column in plan.key)
    return draws_of([data.index.tolist(), *(each.tolist() for _, each in data.items())])


def _as_written(column: Column, array: pa.Array, cells: pd.Series, path: Sequence[str]) -> pa.Array:
    """A prompt gets a dict with its own keys alone. `path` leads from a cell to the value."""
    if not (column.fills_prompt and cells.dtype == object and has_gaps(array)):
        return array
    values = cells.tolist()
    for name in path:
        values = [each.get(name) if isinstance(each, dict) else None for each in values]
    return each_as_text(values, str(column))
