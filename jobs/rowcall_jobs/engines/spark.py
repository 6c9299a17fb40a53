"""Runs a job on Spark. Spark holds each chunk's answers until they are counted and written."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, reduce
from itertools import accumulate
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from rowcall import ConfigError, Processor, RowcallError, Run
from rowcall.adapters import adapt
from rowcall.plan import Plan
from rowcall.tally import Tally
from rowcall_jobs.engines import plan_chain
from rowcall_jobs.engines.chunks import chunk_seconds
from rowcall_jobs.engines.spark_cap import caps_of
from rowcall_jobs.engines.spark_session import explained, open_session, ship_modules
from rowcall_jobs.engines.spark_sinks import open_sink
from rowcall_jobs.engines.spark_source import check_text, column, is_ours, read_source
from rowcall_jobs.job import Job
from rowcall_jobs.monitor import Monitor, harmless_kinds
from rowcall_jobs.sinks import Layout, missing_key, rejects_of, repeated_key
from rowcall_jobs.workspace import Workspace

_FIRST_CHUNK_ROWS = 1000
# Every chunk starts its tasks, and each task's window, anew.
_SHORTEST_CHUNK_S = 30
_ROWS_PER_TASK = 500
_POSITION = "rowcall_position"
# monotonically_increasing_id() holds the partition above this many bits, and the row below.
_ROW_BITS = 33


class SparkEngine:
    name = "spark"

    def __init__(self, job: Job, workspace: Workspace) -> None:
        self._job = job
        self._workspace = workspace
        self._is_paying = False

    @cached_property
    def _source(self) -> DataFrame:
        spark = open_session()
        ship_modules(spark, self._job, self._workspace)
        return read_source(spark, self._job, self._workspace)

    @property
    def names(self) -> list[str]:
        return self._source.columns

    @contextmanager
    def explained(self) -> Iterator[None]:
        with explained(self._job, RowcallError if self._is_paying else ConfigError):
            yield

    def plan(self, processors: list[Processor]) -> list[Run]:
        self._hidden: list[str] = []
        if not adapt(self._source).placement.sees_our_files:
            # The driver cannot see the executors' own stores, so totals come from the rows.
            unseen = [each for each in processors if not (each.spec.store or each.spec.details)]
            self._hidden = [f"{each.spec.output}_details" for each in unseen]
            processors = [p.replace(details=True) if p in unseen else p for p in processors]
        return plan_chain(processors, self._source, _with_nulls)

    def sample_source(self) -> DataFrame:
        return self._source

    def prepare(self, runs: list[Run], layout: Layout, key: list[str]) -> tuple[int, int]:
        sink, rows, scratch = self._job.sink, self._source, self._workspace.scratch
        assert sink is not None
        self._empty = runs[-1].result.drop(*self._hidden).limit(0)
        self._sink = open_sink(sink, layout, self._empty, scratch)
        rejects = rejects_of(sink)
        self._rejects = None
        if rejects is not None:
            self._rejects = open_sink(rejects, layout, self._empty, scratch, is_rejects=True)
        self._keeps_order, self._by_key = is_ours(sink), bool(key)
        check_text(rows, self._job)
        count = self._total = rows.count()
        if key:
            rows = self._new_rows(key)
        self._sink.check_rows(rows.drop(_POSITION))
        self._caps = caps_of([run.plan for run in runs], self._source, self._workspace.store)
        for cap in [] if key else self._caps:
            cap.check_all_fit(rows)
        self._rows, self._is_paying = rows, True
        return self._total, count - self._total

    def execute(self, runs: list[Run], monitor: Monitor) -> None:
        failed = reduce(or_, (_has_failed(run.plan) for run in runs))
        rejected: list[DataFrame] = []
        done = 0
        try:
            for chunk in self._chunks() if self._by_key else [self._rows]:
                with _held(reduce(lambda rows, run: run.apply(rows), runs, chunk)) as held:
                    rows, failures = _count(held, failed, [run.plan for run in runs], monitor)
                    for cap in self._caps:
                        cap.settle(held)
                    answers = held.drop(*self._hidden)
                    if failures and self._rejects is not None:
                        rejected.append(answers.where(failed).localCheckpoint())
                    kept = rows - failures if self._by_key else rows
                    self._sink.write(answers.where(~failed) if self._by_key else answers)
                monitor.written += kept
                monitor.guarded_cells = self._sink.guarded_cells
                monitor.check_error_rate(done := done + rows)
        except Exception:  # not on Ctrl-C, when tasks are still running and must be ended first
            if rejected:
                self._write_rejects(rejected)
            raise
        self._write_rejects(rejected)

    def _write_rejects(self, rejected: list[DataFrame]) -> None:
        if self._rejects is not None:
            self._rejects.write(reduce(lambda some, more: some.union(more), rejected, self._empty))

    def _new_rows(self, key: list[str]) -> DataFrame:
        """The rows whose key the sink lacks, numbered from 0 and cut loose from the sink."""
        keys = self._source.select(*map(column, key))
        _check_keys(keys)
        rows = self._source
        there = self._sink.keys(keys)
        self._has_sink = there is not None
        if there is not None:
            rows = rows.withColumn(_POSITION, sql.monotonically_increasing_id())
            there = there.toDF(*(f"rowcall_key_{index}" for index in range(len(key))))
            same = [column(a) == column(b) for a, b in zip(key, there.columns, strict=True)]
            rows = rows.join(there, same, "left_anti")
            rows = rows.orderBy(_POSITION) if self._keeps_order else rows
        rows = rows.withColumn(_POSITION, sql.monotonically_increasing_id()).localCheckpoint()
        partition = sql.shiftright(_POSITION, _ROW_BITS)
        sizes = sorted(map(tuple, rows.groupBy(partition).count().collect()))
        starts = [0, *accumulate(size for _, size in sizes)]
        self._total, self._partitions = starts[-1], max(1, len(sizes))
        self._starts = [(number, start) for (number, _), start in zip(sizes, starts, strict=False)]
        return rows

    def _position(self, row: int) -> int:
        """The id of the row that is `row`th in order, or an id past the last."""
        partition, start = max(each for each in self._starts if each[1] <= row)
        return int(partition << _ROW_BITS) + row - int(start)

    def _between(self, start: int, end: int) -> DataFrame:
        inside = sql.col(_POSITION).between(self._position(start), self._position(end - 1))
        return self._rows.where(inside)

    def _chunks(self) -> Iterator[DataFrame]:
        started, start, size = time.monotonic(), 0, _FIRST_CHUNK_ROWS
        if not self._total and not self._has_sink:
            yield self._rows.drop(_POSITION)
        while start < self._total:
            end = min(start + size, self._total)
            for cap in self._caps:
                end = start + cap.rows_that_fit(self._between(start, end), _POSITION, end - start)
            chunk = self._between(start, end)
            # A run of rows lies in one partition, and would leave the rest of a cluster idle.
            cores = chunk.sparkSession.sparkContext.defaultParallelism
            tasks = max(1, min(cores, (end - start) // _ROWS_PER_TASK))
            chunk = chunk.repartitionByRange(tasks, _POSITION).sortWithinPartitions(_POSITION)
            began = time.monotonic()
            yield chunk.drop(_POSITION)
            now = time.monotonic()
            seconds = max(_SHORTEST_CHUNK_S, chunk_seconds(now - started))
            start, size = end, max(1, int((end - start) * seconds / (now - began)))


def _with_nulls(rows: DataFrame, run: Run) -> DataFrame:
    new = run.result.schema.fields[len(rows.columns) :]
    return rows.select("*", *(sql.lit(None).cast(each.dataType).alias(each.name) for each in new))


def _check_keys(keys: DataFrame) -> None:
    columns = list(map(column, keys.columns))
    blank = reduce(or_, (each.isNull() | (sql.trim(each.cast("string")) == "") for each in columns))
    if count := keys.where(blank).count():
        raise missing_key(keys.columns, count)
    counts = keys.groupBy(*columns).agg(sql.count("*").alias(_POSITION))
    for *values, _ in counts.where(sql.col(_POSITION) > 1).limit(1).collect():
        raise repeated_key(keys.columns, values)


@contextmanager
def _held(rows: DataFrame) -> Iterator[DataFrame]:
    try:
        yield rows.persist()
    finally:
        rows.unpersist()


def _has_failed(plan: Plan) -> Column:
    kind = column(f"{plan.output}_error")["kind"]
    return kind.isNotNull() & ~kind.isin(harmless_kinds(plan))


def _count(
    answers: DataFrame, failed: Column, plans: list[Plan], monitor: Monitor
) -> tuple[int, int]:
    """The first action on a chunk, so the one that pays. Gives its rows and its failed rows."""
    rows, failures = answers.select(sql.count("*"), sql.count_if(failed)).collect()[0]
    monitor.failed += failures
    for index, plan in enumerate(plans):
        error = column(f"{plan.output}_error")
        by_kind = answers.where(error.isNotNull()).groupBy(error["kind"])
        found = by_kind.agg(sql.count("*"), sql.first(error["message"])).collect()
        for kind, count, example in found:
            monitor.count_error(plan.output, kind, count, example)
        if plan.store.per_executor:
            monitor.tallies[index] += _tally(answers, plan, rows, {row[0]: row[1] for row in found})
    return rows, failures


def _tally(answers: DataFrame, plan: Plan, rows: int, errors: dict[str, int]) -> Tally:
    """From the rows themselves. Rows that shared a call are each counted as having paid for it."""
    details = column(f"{plan.output}_details")
    sums = (sql.sum(details[name]) for name in ("attempts", "input_tokens", "output_tokens"))
    wanted = sql.lit(True) if plan.when is None else column(*plan.when.path).cast("boolean")
    totals = answers.select(sql.count_if(wanted), sql.count(details["attempts"]), *sums)
    chosen, sent, attempts, spent_in, spent_out = (each or 0 for each in totals.collect()[0])
    harmless = {kind: errors.get(kind, 0) for kind in harmless_kinds(plan)}
    failed = sum(errors.values()) - sum(harmless.values())
    return Tally(
        rows=rows,
        excluded=rows - chosen,
        null_inputs=harmless["null_input"],
        truncated=harmless.get("truncated", 0),
        failed=failed,
        calls=max(0, sent - failed),
        retries=max(0, attempts - sent),
        input_tokens=spent_in,
        output_tokens=spent_out,
    )
