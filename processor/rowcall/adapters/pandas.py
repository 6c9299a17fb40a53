"""pandas DataFrames: answered at once, with the same index and order."""

from typing import Any

import pandas as pd
import pyarrow as pa

from rowcall.adapters.convert import draws_of, value_of, with_results
from rowcall.adapters.frame import Picked
from rowcall.engine.stream import answer_all
from rowcall.plan import Plan, Rows
from rowcall.preview.selection import Selection
from rowcall_connectors.errors import ConfigError
from rowcall_prompts import as_text


class PandasFrame:
    time_zone = None
    is_lazy = on_cluster = False

    def __init__(self, data: pd.DataFrame) -> None:
        self._data = data
        self._arrays: dict[int, pa.Array] = {}
        self.names = [str(name) for name in data.columns]

    def type_of(self, position: int) -> pa.DataType:
        return self._array(position).type

    def apply(self, plan: Plan) -> pd.DataFrame:
        return with_results(self._data, answer_all(plan, self._rows(plan, None)))

    def pick(self, plan: Plan, selection: Selection) -> Picked:
        if selection.where is None:
            positions = selection.positions(len(self._data))
        else:
            matching = self._matching(selection.where)
            positions = [matching[index] for index in selection.positions(len(matching))]
        return Picked(self._data.iloc[positions], self._rows(plan, positions))

    def _matching(self, condition: str) -> list[int]:
        """SQL, as on Spark, so that one condition serves both."""
        import duckdb

        try:
            with duckdb.connect(config={"enable_external_access": False}) as connection:
                table = connection.from_df(self._data.reset_index(drop=True))
                flags = table.select(duckdb.SQLExpression(condition).cast("boolean")).fetchall()
        except duckdb.Error as error:
            raise ConfigError(f"where: {error}") from None
        return [position for position, (flag,) in enumerate(flags) if flag]

    def _rows(self, plan: Plan, positions: list[int] | None) -> Rows:
        # Whole columns are converted first, so a row's type never depends on what else is picked.
        def read(columns: Any) -> list[pa.Array]:
            values = (value_of(column, self._array(column.position)) for column in columns)
            if positions is None:
                return list(values)
            return [each.take(pa.array(positions, pa.int64())) for each in values]

        draws = None
        if plan.task.samples and plan.key:
            draws = draws_of(column.to_pylist() for column in read(plan.key))
        elif plan.task.samples:
            data = self._data if positions is None else self._data.iloc[positions]
            draws = draws_of([data.index.tolist(), *(each.tolist() for _, each in data.items())])
        return plan.rows(read(plan.columns), draws)

    def _array(self, position: int) -> pa.Array:
        if position not in self._arrays:
            self._arrays[position] = to_array(self._data.iloc[:, position], self.names[position])
        return self._arrays[position]


def to_array(values: Any, name: str) -> pa.Array:
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return _mixed_as_text(values, name)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _mixed_as_text(values: Any, name: str) -> pa.Array:
    """A column such as ["a", 7], as spreadsheets give, has no one type but each cell has a text."""
    texts = []
    for position, value in enumerate(values):
        try:
            cell = pa.array([str(value) if type(value) is int else value], from_pandas=True)
            texts.append(as_text(cell, None)[0].as_py())
        except (pa.ArrowException, OverflowError, ValueError):
            raise ConfigError(
                f"The column {name!r} holds a {type(value).__name__} that cannot be sent, at "
                f"position {position}. Convert it to valid text first."
            ) from None
    return pa.array(texts, pa.large_string())
