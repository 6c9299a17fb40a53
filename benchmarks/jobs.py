"""What the job runner adds to the library: its start, its speed and its memory.

Speed is rows over the time from the end of the checks until the output is complete. Each
figure comes from a process of its own, on the local engine and an endpoint with no latency.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from benchmarks.endpoint import MODEL, running

ROWCALL = Path(sysconfig.get_path("scripts"), "rowcall")
_LIBRARY = """
import sys, time, pandas, rowcall
processor = rowcall.Processor.from_file(sys.argv[1])
frame = pandas.read_csv(sys.argv[2])
run = processor.plan(frame)
started = time.monotonic()
assert run.result["answer"].notna().all()
print(time.monotonic() - started)
"""


def write_job(folder: Path, url: str, rows: int) -> Path:
    with (folder / "in.csv").open("w") as file:
        file.write("id,text\n")
        file.writelines(f"{row},Is review {row} positive or negative?\n" for row in range(rows))
    endpoint = {"kind": "openai", "url": url, "name": MODEL}
    job = {
        "source": "in.csv",
        "processor": {"endpoint": endpoint, "prompt": "{text}", "output": "answer"},
        "sink": {"path": "out.parquet", "mode": "overwrite"},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def median_seconds(*arguments: object) -> float:
    times = []
    for _ in range(7):
        started = time.monotonic()
        subprocess.run([ROWCALL, *map(str, arguments)], check=True, capture_output=True)
        times.append(time.monotonic() - started)
    return statistics.median(times)


def run_job(job: Path, rows: int) -> tuple[float, float]:
    """Rows a second, and peak memory in MB."""
    command = [ROWCALL, "run", job, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        summary = json.loads(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    assert (summary["written"], summary["calls"], summary["failed"]) == (rows, rows, 0), summary
    return rows / summary["seconds"], usage.ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def start(folder: Path, options: argparse.Namespace) -> None:
    print(f"rowcall --help: {median_seconds('--help'):.2f} s")
    with running("instant") as url:
        print(f"a job of 3 rows: {median_seconds('run', write_job(folder, url, 3)):.2f} s")


def speed(folder: Path, options: argparse.Namespace) -> None:
    rows, job_rates, library_rates = options.speed_rows, [], []
    with running("instant") as url:
        job = write_job(folder, url, rows)
        for _ in range(3):
            job_rates.append(run_job(job, rows)[0])
            command = [sys.executable, "-c", _LIBRARY, job, folder / "in.csv"]
            library_rates.append(rows / float(subprocess.check_output(command)))
    ours, library = statistics.median(job_rates), statistics.median(library_rates)
    print(f"rows/s: job {ours:,.0f}, library {library:,.0f}, ratio {ours / library:.2f}")


def memory(folder: Path, options: argparse.Namespace) -> None:
    peaks = []
    for rows in (options.memory_rows // 10, options.memory_rows):
        with running("instant") as url:
            peaks.append(run_job(write_job(folder, url, rows), rows)[1])
        print(f"peak memory at {rows:,} rows: {peaks[-1]:,.0f} MB", flush=True)
    print(f"memory ratio {peaks[1] / peaks[0]:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (start, speed, memory)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--speed-rows", type=int, default=40_000)
    parser.add_argument("--memory-rows", type=int, default=2_000_000)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
