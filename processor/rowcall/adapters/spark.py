"""Spark DataFrames: a deterministic iterator UDF, fenced off from what comes before it.

Deterministic, so that Spark may skip it: `count()` makes no call, and `show()` or a later filter
on an input column pays only for the rows that remain. The store absorbs repeated evaluation.
"""

import uuid
from functools import cached_property

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import to_arrow_type

from rowcall.adapters.convert import to_pandas
from rowcall.adapters.frame import Picked
from rowcall.adapters.spark_udf import answers, rows_of
from rowcall.columns import Column
from rowcall.plan import Plan
from rowcall.preview.selection import Selection
from rowcall_connectors.errors import ConfigError


class SparkFrame:
    is_lazy = True

    def __init__(self, data: DataFrame) -> None:
        self._data = data
        self._fields = data.schema.fields
        self.names = [field.name for field in self._fields]
        settings = data.sparkSession.conf
        self.time_zone = settings.get("spark.sql.session.timeZone")
        master = settings.get("spark.master", None) or ""
        self.on_cluster = master != "local" and not master.startswith("local[")

    def type_of(self, position: int) -> pa.DataType:
        field = self._fields[position]
        try:
            return to_arrow_type(field.dataType, timezone="UTC")
        except PySparkException:
            raise ConfigError(
                f"The column {field.name!r} is {field.dataType.simpleString()}, which cannot be "
                "sent. Cast it first."
            ) from None

    def apply(self, plan: Plan) -> DataFrame:
        fence, result = (f"rowcall_{word}_{uuid.uuid4().hex[:8]}" for word in ("fence", "result"))
        # Spark would move a deterministic UDF below the user's own join or limit, and send rows
        # that were narrowed away. It cannot move it below a nondeterministic column that feeds it.
        fenced = self._by_position().select("*", sql.spark_partition_id().alias(fence))
        call = answers(plan, sql.col(fence), self._arguments(plan))
        answered = fenced.select("*", call.alias(result)).drop(fence)
        new = [sql.col(result)[field.name].alias(field.name) for field in plan.result_type]
        extended = answered.select("*", *new).drop(result)
        return extended if self._plain else extended.toDF(*self.names, *plan.result_type.names)

    def pick(self, plan: Plan, selection: Selection) -> Picked:
        data = self._data
        if selection.where is not None:
            try:
                data = data.where(selection.where)
                data.schema  # noqa: B018 - Spark Connect analyses only when asked
            except AnalysisException as error:
                raise ConfigError(f"where: {str(error).splitlines()[0]}") from None
        arguments = self._arguments(plan)
        named = (each.alias(f"rowcall_argument_{index}") for index, each in enumerate(arguments))
        data = SparkFrame(data)._by_position().select("*", *named)
        if selection.rows is not None:
            table = _at_positions(data, selection)
        elif selection.random is not None:
            table = data.orderBy(sql.rand(selection.seed)).limit(selection.random).toArrow()
        else:
            table = data.limit(selection.most).toArrow()
        width = len(self.names)
        shown = to_pandas(table.select(range(width)).rename_columns(self.names))
        columns = [column.combine_chunks() for column in table.columns[width:]]
        return Picked(shown.set_axis(selection.rows or shown.index), rows_of(plan, columns))

    @cached_property
    def _plain(self) -> bool:
        """Whether every column can be told by its name. After a join, two may share one."""
        return len({name.casefold() for name in self.names}) == len(self.names)

    @cached_property
    def _own_names(self) -> list[str]:
        return self.names if self._plain else [f"c{index}" for index in range(len(self.names))]

    def _by_position(self) -> DataFrame:
        return self._data if self._plain else self._data.toDF(*self._own_names)

    def _arguments(self, plan: Plan) -> list[SparkColumn]:
        arguments = [self._value(column) for column in plan.columns]
        if plan.task.samples:
            parts = [self._value(column) for column in plan.key] or map(_named, self._own_names)
            row = sql.struct(*(part.alias(str(index)) for index, part in enumerate(parts)))
            # JSON, because Spark hashes no maps; its default format would drop microseconds.
            times = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
            formats = {"timestampFormat": f"{times}XXX", "timestampNTZFormat": times}
            arguments.append(sql.sha2(sql.to_json(row, formats), 256))
        return arguments

    def _value(self, column: Column) -> SparkColumn:
        return _named(self._own_names[column.position], *column.path[1:])


def _named(*path: str) -> SparkColumn:
    return sql.col(".".join(f"`{name.replace('`', '``')}`" for name in path))


def _at_positions(data: DataFrame, selection: Selection) -> pa.Table:
    """Numbers the first rows on one executor, so only the picked ones reach the driver."""
    assert selection.rows is not None
    number = sql.monotonically_increasing_id().alias("rowcall_position")
    first = data.limit(max(selection.rows, default=0) + 1).coalesce(1).select("*", number)
    found = first.where(sql.col("rowcall_position").isin(selection.rows)).toArrow()
    positions = found.column("rowcall_position").to_pylist()
    if len(positions) < len(set(selection.rows)):
        selection.positions(data.count())
    order = pa.array([positions.index(row) for row in selection.rows], pa.int64())
    return found.drop_columns("rowcall_position").take(order)
