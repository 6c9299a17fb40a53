"""A job's source as a Spark DataFrame."""

import re
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql

from rowcall import ConfigError
from rowcall_jobs.files import csv, parquet
from rowcall_jobs.files.format import Batches, DataError, Output, wrong_encoding
from rowcall_jobs.files.header import column_names
from rowcall_jobs.files.source import FileSource, files_at, is_plain, no_source, options_fault
from rowcall_jobs.job import Job, Table
from rowcall_jobs.workspace import Workspace

# Spark's own defaults split a cell at a line break, misread "" and \, and blank a broken row.
_CAREFUL: dict[str, dict[str, Any]] = {
    "csv": {"header": True, "multiLine": True, "escape": '"', "mode": "FAILFAST"},
    "jsonl": {"mode": "FAILFAST"},
}


def column(*path: str) -> Column:
    return sql.col(".".join("`" + name.replace("`", "``") + "`" for name in path))


def is_ours(table: Table) -> bool:
    """Whether rowcall reads or writes it, which makes the result the same on both engines."""
    return is_plain(table) and options_fault(table) is None


def address(table: Table) -> str | None:
    # Spark would look for a bare path on the cluster's default file system.
    return f"file://{table.local_path}" if table.local_path else table.path


def spark_format(table: Table) -> str:
    if table.kind == "xlsx":
        raise ConfigError(f"{table}: an xlsx file must be on this machine. Copy it here.")
    return "json" if table.kind == "jsonl" else table.kind


def reader_for(spark: SparkSession, table: Table) -> Any:
    tabs = {"sep": "\t"} if table.extension == "tsv" else {}
    options = _CAREFUL.get(table.kind, {}) | tabs | table.options
    return spark.read.format(spark_format(table)).options(**options)


def staged(spark: SparkSession, schema: pa.Schema, batches: Batches, file: Path) -> DataFrame:
    """Rows that this process has read, handed to Spark as Parquet."""
    parquet.write(Output(file, schema, {}, None, []), batches)
    return spark.read.parquet(_literal(file))


def read_source(spark: SparkSession, job: Job, workspace: Workspace) -> DataFrame:
    source = job.source
    if source.table is not None:
        data = spark.read.options(**source.options).table(source.table)
    elif is_ours(source) and source.kind != "parquet":
        files = FileSource(source, job.wanted)
        data = staged(spark, files.schema, files.batches(), workspace.scratch / "source.parquet")
    elif is_ours(source):
        data = _local_parquet(spark, job)
    elif source.kind == "csv":
        data = _csv(spark, job)
    else:
        data = reader_for(spark, source).load(address(source))
    if source.where is None:
        return data
    try:
        return data.where(source.where)
    except AnalysisException as error:
        raise ConfigError(f"source.where: {str(error).strip().splitlines()[0]}") from None


def check_text(data: DataFrame, job: Job) -> None:
    """Has Spark parse every cell of a text file that it reads itself, before the first call."""
    source = job.source
    if source.kind not in _CAREFUL or source.table is not None or is_ours(source):
        return
    garbled = sql.to_json(sql.struct(*map(column, data.columns))).contains("\ufffd")
    stated = {"encoding", "charset"} & source.options.keys()
    if data.select(sql.max(garbled)).collect()[0][0] and not stated:
        raise wrong_encoding(source, source.options)


def _local_parquet(spark: SparkSession, job: Job) -> DataFrame:
    path = job.source.local_path
    assert path is not None
    if not (files := files_at(path)):
        raise no_source(path)
    pattern = _literal(path) if path.exists() else f"file://{path}"
    data = spark.read.option("mergeSchema", True).parquet(pattern)
    if len(files) > 1 and job.sink and job.sink.kind in ("csv", "xlsx") and is_ours(job.sink):
        # Spark reads the largest file first.
        return data.orderBy("_metadata.file_path", "_metadata.row_index")
    return data


def _csv(spark: SparkSession, job: Job) -> DataFrame:
    source = job.source
    if str(source.options.get("header", True)).lower() != "true":
        return reader_for(spark, source).load(address(source))  # type: ignore[no-any-return]
    top = spark.read.text(str(address(source))).limit(csv.LINES_SEARCHED).collect()
    lines = [f"{row[0]}\n" for row in top]
    reader = reader_for(spark, source)
    if any("\0" in line for line in lines[:1]):
        if not {"encoding", "charset"} & source.options.keys():
            raise wrong_encoding(source, source.options)
    else:
        delimiter, rows = csv.find_layout(lines, source.options, job.wanted, source)
        if any(rows[:-1]) and "comment" not in source.options:
            raise DataError(
                f"{source}: the header is row {len(rows)}, and Spark needs it first. Remove the "
                "rows above it, or copy the file to this machine."
            )
        reader = reader.option("sep", delimiter)
    # Otherwise Spark takes the columns of every later file by position, whatever their names.
    data: DataFrame = reader.option("enforceSchema", False).load(address(source))
    data = data.toDF(*column_names(data.columns, source))
    return data.where(reduce(or_, (column(name).isNotNull() for name in data.columns)))


def _literal(path: Path) -> str:
    """Spark takes any path that it reads for a pattern."""
    return "file://" + re.sub(r"[\[\]{}*?\\]", r"\\\g<0>", str(path))
