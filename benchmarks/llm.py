"""rowcall, with default settings, beside its peers on simulated LLM endpoints.

Time runs from the endpoint's first request to its last answer. "Share" is the time that the
endpoint's capacity allows for the answers it gave, over the time taken.
"""

import argparse
import math
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql.functions import pandas_udf

import rowcall
from benchmarks.chart import Result, draw
from benchmarks.endpoint import MODEL, ROOT, WORKLOADS, answer_to, read_stats, running
from benchmarks.library_peers import LIBRARIES, ask_library
from benchmarks.peers import PEERS

CLIENTS = ["rowcall", *PEERS, *LIBRARIES]
# A client with a fixed, small number of calls in flight would take minutes over all the rows.
FEWER_ROWS = {(name, client): 4000 for name in ("wide", "busy") for client in CLIENTS[1:]} | {
    ("instant", client): 4000 for client in ("requests", "litellm")
}
# Daft opens a connection for every row at once, and its pool's work grows with their square.
FEWER_ROWS |= {(name, "daft"): 500 for name in WORKLOADS if name != "one-slot"}
LINE = "{:<10}{:<10}{:>7}{:>7}{:>9}{:>7}{:>7}{:>12}{:>14}"

# (client, url, frame with `text`) -> frame with `text` and `answer`
Runner = Callable[[str, str, pd.DataFrame], pd.DataFrame]


def processor_for(url: str) -> rowcall.Processor:
    endpoint = {"kind": "openai", "url": url, "name": MODEL}
    return rowcall.Processor(endpoint=endpoint, prompt="{text}", output="answer")


def run_on_pandas(client: str, url: str, frame: pd.DataFrame) -> pd.DataFrame:
    if client == "rowcall":
        return processor_for(url)(frame)
    (answers,) = PEERS[client](url, iter([frame["text"]]))
    return frame.assign(answer=answers)


def run_on_spark(
    spark: SparkSession, partitions: int, client: str, url: str, frame: pd.DataFrame
) -> pd.DataFrame:
    def ask(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        return PEERS[client](url, batches)

    rows = spark.createDataFrame(frame).repartition(partitions)
    if client == "rowcall":
        answered = rows.transform(processor_for(url))
    else:
        answered = rows.withColumn("answer", pandas_udf(ask, "string")("text"))
    return answered.select("text", "answer").toPandas()


def start_spark() -> SparkSession:
    os.environ["PYSPARK_PYTHON"] = sys.executable
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    spark = (
        SparkSession.builder.master("local[2]")
        .config("spark.executorEnv.PYTHONPATH", str(ROOT))
        .config("spark.sql.execution.arrow.pyspark.enabled", "true")
        .config("spark.executorEnv.PYTHONWARNINGS", "ignore::FutureWarning")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def prompts(rows: int) -> pd.DataFrame:
    return pd.DataFrame({"text": [f"Is review {row} positive or negative?" for row in range(rows)]})


def measure(run: Runner, client: str, name: str, rows: int) -> Result:
    with running(name) as url:
        result = prompts(rows)
        if client in LIBRARIES:
            result["answer"] = ask_library(client, url, MODEL, result["text"].tolist())
        else:
            result = run(client, url, result)
        stats = read_stats(url)
    workload = WORKLOADS[name]
    answered = result.dropna(subset="answer")
    right = answered["answer"] == answered["text"].map(answer_to)
    paid = sum(stats.answers.values())
    seconds = stats.last_answer - stats.first_request
    ideal_s = max(stats.work_s / workload.slots, paid / workload.per_second)
    return Result(
        name,
        client,
        rows,
        share=None if workload.slots == workload.per_second == math.inf else ideal_s / seconds,
        rows_per_second=right.sum() / seconds,
        lost=rows - answered["text"].nunique(),
        wrong=(~right).sum(),
        paid_twice=sum(count > 1 for count in stats.answers.values()),
        refusals=stats.refusals,
    )


def line(result: Result) -> str:
    return LINE.format(
        result.workload,
        result.client,
        result.rows,
        "-" if result.share is None else f"{result.share:.2f}",
        f"{result.rows_per_second:,.0f}",
        result.lost,
        result.wrong,
        result.paid_twice,
        f"{result.refusals / result.rows:.3f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.llm", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--only", choices=CLIENTS, nargs="+", help="run these clients")
    parser.add_argument("--chart", type=Path, help="also draw the results into this PNG file")
    parser.add_argument("--partitions", type=int, default=2)
    parser.add_argument("--rows", type=int, help="default: the workload's own number")
    parser.add_argument("--pandas", action="store_true", help="one process, without Spark")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload {sorted(unknown)}; choose from {list(WORKLOADS)}")

    run: Runner = run_on_pandas
    if not options.pandas:
        run = partial(run_on_spark, start_spark(), options.partitions)
    clients = options.only or CLIENTS
    # Otherwise the first client would pay for starting the Python workers and warming the JVM.
    with running("instant") as url:
        for client in set(clients) - set(LIBRARIES):
            run(client, url, prompts(200 if client == "requests" else 40_000))

    titles = "rows", "share", "rows/s", "lost", "wrong", "paid twice", "refusals/row"
    print(LINE.format("workload", "client", *titles))
    results = []
    for name in options.workloads or WORKLOADS:
        for client in clients:
            rows = options.rows or FEWER_ROWS.get((name, client), WORKLOADS[name].rows)
            try:
                results.append(measure(run, client, name, rows))
                print(line(results[-1]), flush=True)
            except subprocess.TimeoutExpired as late:
                print(f"{name:<10}{client:<10}{rows:>7}  not done in {late.timeout:.0f} s")
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
