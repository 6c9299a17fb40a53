"""Keeps max_cost on a cluster with no shared store: rows start only if their worst case fits."""

from pathlib import Path

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as sql

from rowcall import ConfigError
from rowcall.adapters.spark import SparkFrame
from rowcall.plan import Plan
from rowcall.store.books import Account
from rowcall_jobs.engines.spark_source import column

_WORST = "rowcall_worst_cost"
# Nearer to the cap than this, chunks would be many and tiny.
_LEAST_SHARE_LEFT = 0.1
_ADVICE = "Set `store` to a postgresql:// URL, which meters each call"


def caps_of(plans: list[Plan], source: DataFrame, store: Path) -> list["ChunkCap"]:
    capped = [plan for plan in plans if plan.store.per_executor and plan.limits.max_cost]
    for plan in capped:
        if any(each.position >= len(source.columns) for each in [*plan.columns, *plan.key]):
            raise ConfigError(
                f"limits.max_cost: {plan.output} reads an earlier processor's answers, so its "
                f"worst case is not known in advance. {_ADVICE}."
            )
    return [ChunkCap(plan, store) for plan in capped]


class ChunkCap:
    def __init__(self, plan: Plan, store: Path) -> None:
        assert plan.price is not None and plan.limits.max_cost is not None
        self._plan, self._price, self._cap = plan, plan.price, plan.limits.max_cost
        self._account = Account(plan, store)
        self._dearest_row = 0.0

    def check_all_fit(self, rows: DataFrame) -> None:
        """For a sink that is written at once, where a stop half way would lose what was paid."""
        if (worst := self._measure(rows)) > self._cap:
            raise ConfigError(
                f"{self._plan.output} could cost {worst:.4g} at worst, over limits.max_cost "
                f"({self._cap:g}). {_ADVICE}, or give the sink mode: new, to go chunk by chunk."
            )

    def rows_that_fit(self, chunk: DataFrame, order: str, size: int) -> int:
        """How many of the chunk's first rows may start. Stops the run rather than say none."""
        left = self._account.left()
        if self._measure(chunk) <= left:
            return size
        so_far = sql.sum(_WORST).over(Window.orderBy(order)).alias(_WORST)
        fit = self._priced(chunk).select(so_far).where(sql.col(_WORST) <= left).count()
        if not fit or left < _LEAST_SHARE_LEFT * self._cap:
            raise self._account.stop()
        return fit

    def settle(self, answers: DataFrame) -> None:
        """A row that was sent and reports no usage is charged the most."""
        details = column(f"{self._plan.output}_details")
        spent_in = details["input_tokens"]
        spent_out = sql.coalesce(
            details["output_tokens"], sql.lit(self._plan.charges.answer_tokens)
        )
        unknown = (details["attempts"] > 0) & (sql.coalesce(spent_in, sql.lit(0)) == 0)
        totals = (
            sql.sum(spent_in),
            sql.sum(sql.when(spent_in > 0, spent_out)),
            sql.count_if(unknown),
        )
        tokens_in, tokens_out, rows = (each or 0 for each in answers.select(*totals).collect()[0])
        self._account.left(self._price.of(tokens_in, tokens_out) + rows * self._dearest_row)

    def _measure(self, rows: DataFrame) -> float:
        total, dearest = self._priced(rows).select(sql.sum(_WORST), sql.max(_WORST)).collect()[0]
        self._dearest_row = dearest or 0.0
        return float(total or 0)

    def _priced(self, rows: DataFrame) -> DataFrame:
        return SparkFrame(rows).with_worst_cost(self._plan, _WORST)
