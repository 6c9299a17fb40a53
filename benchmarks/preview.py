"""What a preview takes on a large Parquet table, and how often its forecast holds the truth.

The forecast is tried with the demo model's real tokenizer, on tables cut from Python's own
documentation and source. Answer lengths are simulated.
"""

import argparse
import inspect
import os
import random
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyspark.sql import SparkSession
from tokenizers import Tokenizer

import rowcall
from rowcall_jobs.demo.servers import SMALL_LLM
from tests.support.fake_llm import FakeLlm, completion

PRICE = rowcall.Price(input=0.15, output=0.6)
CHAT_TOKENS = 30
REPEATS = 3


def processor_for(llm: FakeLlm) -> rowcall.Processor:
    return rowcall.Processor(endpoint=llm.endpoint, prompt="Summarise: {text}", price=PRICE)


def report_time(name: str, action: Callable[[], object]) -> None:
    taken = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        action()
        taken.append(time.perf_counter() - started)
    print(f"{name:<44}{taken[0]:>8.2f}{statistics.median(taken[1:]):>8.2f}", flush=True)


def time_previews(kind: str, data: object, scan: Callable[[], object], llm: FakeLlm) -> None:
    report_time(f"{kind}: top 3", lambda: processor_for(llm).preview(data))
    report_time(f"{kind}: random 20", lambda: processor_for(llm).preview(data, random=20))
    report_time(f"{kind}: one scan of the mapped column", scan)
    previews = [processor_for(llm).preview(data) for _ in range(1 + REPEATS)]
    report_time(f"{kind}: forecast", lambda: previews.pop().forecast)


def measure_speed(rows: int, llm: FakeLlm, folder: Path) -> None:
    os.environ["PYSPARK_PYTHON"] = sys.executable
    spark = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    path = str(folder / "table")
    text = "concat(id, repeat(' it works well', 1 + cast(pmod(hash(id), 15) as int))) text"
    spark.range(0, rows, 1, 16).selectExpr("id", text, "uuid() other").write.parquet(path)
    print(f"{f'{rows:,} rows, seconds':<44}{'first':>8}{'later':>8}")
    table = spark.read.parquet(path)
    time_previews("Spark", table, lambda: table.selectExpr("sum(length(text))").collect(), llm)
    spark.stop()
    files = ds.dataset(path)
    source = rowcall.ArrowSource(files.schema, lambda columns: files.to_batches(columns=columns))
    time_previews("ArrowSource", source, lambda: sum(map(len, source.batches(["text"]))), llm)


def growing_rows(seed: int, count: int = 500) -> list[str]:
    """Stretches of prose or of code, the last 40 times as long as the first."""
    draw = random.Random(seed)
    corpus = inspect.getsource(argparse) if seed % 3 == 0 else " ".join(topics.values())
    corpus, shortest = " ".join(corpus.split()), draw.randint(15, 80)
    sizes = np.linspace(shortest, 40 * shortest, count).astype(int)
    starts = (draw.randrange(len(corpus) - size) for size in sizes)
    return [corpus[start : start + size] for start, size in zip(starts, sizes, strict=True)]


def measure_ranges(tables: int, llm: FakeLlm) -> None:
    tokenizer = Tokenizer.from_pretrained(SMALL_LLM)
    usages: dict[str, tuple[int, int]] = {}
    llm.reply = lambda call: completion("fine", usage=usages[call.prompt])
    results: dict[str, list[list[float]]] = {"random": [], "top": []}
    for seed in range(tables):
        texts, power = growing_rows(seed), (0, 0.3, 0.6, 1)[seed % 4]
        prompts = [f"Summarise: {text}" for text in texts]
        usages.clear()
        for prompt, tokens in zip(prompts, tokenizer.encode_batch(prompts), strict=True):
            luck = random.Random(zlib.crc32(prompt.encode())).lognormvariate(0, 0.5)
            answer = max(1, round(30 * (len(prompt) / 300) ** power * luck))
            usages[prompt] = (CHAT_TOKENS + len(tokens), answer)
        spent = np.sum(list(usages.values()), axis=0)
        for way, count in (("random", 20), ("top", 3)):
            data = pa.table({"text": texts})
            forecast = processor_for(llm).preview(data, seed=seed, **{way: count}).forecast
            estimates = forecast.input_tokens, forecast.output_tokens, forecast.cost
            truths = zip(estimates, (*spent, PRICE.of(*spent)), strict=True)
            held = [each.low <= truth <= each.high for each, truth in truths]
            results[way].append([*held, abs(forecast.input_tokens.expected / spent[0] - 1)])
    print(f"\n{tables} tables: ranges that held the truth, and the error in input tokens")
    for way, rows in results.items():
        *held, errors = np.array(rows).T
        shares = "input {:.0%}, output {:.0%}, cost {:.0%}".format(*map(np.mean, held))
        print(f"{way:<8}{shares}; error median {np.median(errors):.1%}, worst {max(errors):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="0 leaves out the timings")
    parser.add_argument("--tables", type=int, default=120, help="0 leaves out the ranges")
    arguments = parser.parse_args()
    llm = FakeLlm()
    try:
        if arguments.rows:
            with tempfile.TemporaryDirectory() as folder:
                measure_speed(arguments.rows, llm, Path(folder))
        if arguments.tables:
            measure_ranges(arguments.tables, llm)
    finally:
        llm.close()


if __name__ == "__main__":
    main()
