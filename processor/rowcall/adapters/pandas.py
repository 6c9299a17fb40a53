"""pandas DataFrames: answered at once, with the same index and order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import pandas as pd
import pyarrow as pa

from rowcall.adapters.arrow_pick import take_rows
from rowcall.adapters.arrow_scan import scan_batches
from rowcall.adapters.condition import mentioned
from rowcall.adapters.convert import cells_of, draws_of, to_series, value_of, with_results
from rowcall.adapters.scan import Measure, Scan
from rowcall.columns import Column
from rowcall.engine.stream import answer_all
from rowcall.placement import HERE
from rowcall.plan import Plan
from rowcall.preview.selection import Selection
from rowcall_connectors.errors import ConfigError
from rowcall_prompts import as_text

_MOST_KEYS = 1000
_LEVELS_SEARCHED = 20
_LARGE = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}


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
        return value_of(column, self._array(column.position))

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
        return to_array(to_series(added), str(column)) if added.null_count < len(added) else added

    def draws(self, plan: Plan) -> pa.Array:
        return _draws(plan, self.table, self.values)

    def followed_by(self, results: pa.Table) -> "PandasPicked":
        added = [*self.added, *(column.combine_chunks() for column in results.columns)]
        return replace(self, table=with_results(self.table, results), added=added)


def _draws(plan: Plan, data: pd.DataFrame, values: Callable[[Column], pa.Array]) -> pa.Array:
    if plan.key:
        return draws_of(cells_of(values(column)) for column in plan.key)
    return draws_of([data.index.tolist(), *(each.tolist() for _, each in data.items())])


def to_array(values: Any, name: str) -> pa.Array:
    if _has_too_many_keys(values):
        return _mixed_as_text(values, name)
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return _mixed_as_text(values, name)
    if _was_merged(values, array.type):
        return _mixed_as_text(values, name)
    if isinstance(array, pa.ChunkedArray):
        # One array of the usual kind holds at most 2 GiB.
        return array.cast(_LARGE.get(array.type, array.type)).combine_chunks()
    return array


def _has_too_many_keys(values: Any) -> bool:
    """As a struct, each row would get every other row's keys, and memory would grow as rows²."""
    if getattr(values, "dtype", object) != object:  # noqa: E721 - a dtype, not a class
        return False
    keys: set[object] = set()
    level = list(values)
    for _ in range(_LEVELS_SEARCHED):
        level = list({id(each): each for each in level if isinstance(each, dict | list)}.values())
        dicts = [each for each in level if isinstance(each, dict)]
        lists = [each for each in level if isinstance(each, list) and each]
        keys.update(*dicts)
        level = [value for each in dicts for value in each.values()]
        level += (item for each in lists if isinstance(each[0], dict | list) for item in each)
    return len(keys) > _MOST_KEYS


def _was_merged(values: Any, found: pa.DataType) -> bool:
    """Arrow cuts times that follow a date, reads text beside bytes as bytes, and assumes zones."""
    if getattr(values, "dtype", object) != object:  # noqa: E721 - a dtype, not a class
        return False
    if pa.types.is_binary(found):
        return any(isinstance(value, str) for value in values)
    if not pa.types.is_temporal(found):
        return False
    times = (value for value in values if isinstance(value, datetime) and value is not pd.NaT)
    zoned = {value.tzinfo is not None for value in times}
    return len(zoned) > (0 if pa.types.is_date(found) else 1)


def _mixed_as_text(values: Any, name: str) -> pa.Array:
    """A column such as ["a", 7], as spreadsheets give, has no one type but each cell has a text."""
    texts = []
    for position, value in enumerate(values):
        try:
            cell = pa.array([str(value) if type(value) is int else value], from_pandas=True)
            texts.append(as_text(cell, None)[0].as_py())
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            raise ConfigError(
                f"The column {name!r} holds a {type(value).__name__} that cannot be sent, at "
                f"position {position}. Convert it to valid text first."
            ) from None
    return pa.array(texts, pa.large_string())
