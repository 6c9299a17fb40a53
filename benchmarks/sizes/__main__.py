"""Every feature through every interface, at 10 rows, a usual size and ten times that.

The endpoints answer at once. Each case has a process of its own, and every answer is checked.
CPU time and peak memory are those of the Python processes, less a frame that the caller holds.
Growth is the tenfold case over the usual one: time should stay under 10, and memory near 1.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.endpoint import ROOT
from benchmarks.sizes import interfaces
from benchmarks.sizes.callers import PREVIEWED_ROWS, SINK, SOURCE
from benchmarks.sizes.features import FEATURES, ROW_BYTES
from benchmarks.sizes.meter import Usage

Interface = Callable[[Path], Usage]
Measure = Callable[[Interface], Usage]

INTERFACES: dict[str, Interface] = {
    name: getattr(interfaces, name) for name in ("spark", "pandas", "preview", "run", "studio")
}
PARTITIONS = (1, 2000)
LABELS = "{:<11}{:<6}{:<8}{:>7}"
FIGURES = " |{:>6}{:>6}{:>6}"


@contextmanager
def case(rows: pa.Table, settings: dict[str, Any], answers: pa.Array) -> Iterator[Measure]:
    """Gives what runs these rows through an interface, and checks the answers."""

    def measure(interface: Interface) -> Usage:
        (folder := Path(scratch, "case")).mkdir()
        (folder / SOURCE).hardlink_to(source)
        job = {"source": SOURCE, "processor": settings | {"output": "output"}, "sink": SINK}
        (folder / "job.yaml").write_bytes(msgspec.json.encode(job))
        usage = interface(folder / "job.yaml")
        found = pq.read_table(folder / SINK, columns=["id", "output"])
        wanted = PREVIEWED_ROWS if interface is interfaces.preview else len(rows)
        assert len(found) == len(found["id"].unique()) == wanted, "Rows were lost or doubled."
        given = found["output"].combine_chunks().cast(answers.type)
        assert given.equals(answers.take(found["id"].combine_chunks())), "An answer is wrong."
        shutil.rmtree(folder)
        return usage

    with tempfile.TemporaryDirectory() as scratch:
        pq.write_table(rows, source := Path(scratch, SOURCE))
        yield measure


def figures(usage: Usage) -> str:
    return FIGURES.format(f"{usage.seconds:.2f}", f"{usage.cpu_s:.2f}", f"{usage.peak_mb:.0f}")


def over(usage: Usage, base: Usage) -> str:
    pairs = zip(vars(usage).values(), vars(base).values(), strict=True)
    return FIGURES.format(*(f"{ours / theirs:.1f}x" for ours, theirs in pairs))


def heading(last_label: str, *groups: str) -> None:
    print("\n" + LABELS.format(*[""] * 4) + "".join(f" |{group:^18}" for group in groups))
    labels = LABELS.format("feature", "rows", "through", last_label)
    print(labels + FIGURES.format("s", "CPU s", "MB") * len(groups), flush=True)


def by_size(name: str, width: str, through: list[str], scale: float) -> None:
    feature = FEATURES[name]
    usual = round(feature.usual_rows(width) * scale)
    usages: dict[str, list[Usage]] = {each: [] for each in through}
    with feature.endpoint() as url:
        # Ten rows show the start-up, which does not depend on their width.
        for count in [10] * (width == "short") + [usual, 10 * usual]:
            rows = feature.table(count, width)
            with case(rows, feature.settings(url), feature.answers(rows)) as measure:
                for each in through:
                    usages[each].append(measure(INTERFACES[each]))
    for each, found in usages.items():
        line = LABELS.format(name, width, each, f"{usual:,}")
        line += FIGURES.format("", "", "") * (3 - len(found)) + "".join(map(figures, found))
        print(line + over(found[-1], found[-2]), flush=True)


def by_partitions(names: list[str], counts: list[int]) -> None:
    rows = FEATURES["text"].table(FEATURES["text"].usual_short_rows, "short")
    with case(rows, {}, pc.utf8_length(rows["text"]).combine_chunks()) as measure:
        bare = partial(interfaces.spark, caller="on_bare_udf")
        measure(bare)  # warms the JVM
        floors = [measure(partial(bare, partitions=count)) for count in counts]
    print(LABELS.format("bare UDF", "short", "spark", f"{len(rows):,}"), end="")
    print("".join(map(figures, floors)), flush=True)
    for name in names:
        feature = FEATURES[name]
        rows = feature.table(len(rows), "short")
        with (
            feature.endpoint() as url,
            case(rows, feature.settings(url), feature.answers(rows)) as measure,
        ):
            found = [measure(partial(interfaces.spark, partitions=count)) for count in counts]
        line = LABELS.format(name, "short", "spark", f"{len(rows):,}")
        print(line + "".join(map(figures, found)) + over(found[-1], floors[-1]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sizes", description=__doc__)
    parser.add_argument("--only", choices=["rows", "partitions"])
    on_partitions = "default: all by rows, and text by partitions, where each takes a minute"
    parser.add_argument("--features", nargs="+", choices=FEATURES, help=on_partitions)
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--widths", nargs="+", choices=ROW_BYTES, default=list(ROW_BYTES))
    parser.add_argument("--partitions", nargs="+", type=int, default=PARTITIONS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the usual sizes")
    options = parser.parse_args()
    # Commands and Spark's workers import the function from here.
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    if options.only != "partitions":
        heading("usual", "10 rows", "usual", "tenfold", "growth")
        for name in options.features or FEATURES:
            for width in options.widths:
                by_size(name, width, options.through, options.scale)
    if options.only != "rows" and "spark" in options.through:
        counts = (f"partitions: {count:,}" for count in options.partitions)
        heading("count", *counts, "over the bare UDF")
        by_partitions(options.features or ["text"], options.partitions)


if __name__ == "__main__":
    main()
