"""From starting `rowcall studio` on a million rows to their first page showing in Chromium.

The browser is open already, as it is on a desktop. Target: 2 s.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from playwright.sync_api import Browser

from tests.support.studio import chromium

ROWS = 1_000_000
REPEATS = 5
WRITERS = {"parquet": pyarrow.parquet.write_table, "csv": pyarrow.csv.write_csv}
JOB = "source: {source}\nprocessor:\n  model: reviews\n  prompt: 'Summarise: {{review}}'\n"


def seconds_to_first_page(browser: Browser, job: Path) -> tuple[float, float]:
    """Until the address is printed, and until the rows show."""
    command = [Path(sys.executable).with_name("rowcall"), "studio", job, "--no-browser"]
    with browser.new_page() as page:
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as studio:
            try:
                url = studio.stdout.readline().split()[-1]
                printed = time.perf_counter() - started
                page.goto(url, wait_until="commit")
                page.wait_for_function("() => document.querySelector('#source-rows td')")
                return printed, time.perf_counter() - started
            finally:
                studio.terminate()


def main() -> None:
    reviews = [f"Order {row} came in {row % 9 + 1} days, and works well." for row in range(ROWS)]
    table = pa.table({"id": range(ROWS), "review": reviews})
    print(f"{'source':<10}{'address, s':>12}{'first page, s':>15}{'slowest':>10}")
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        for kind, write in WRITERS.items():
            write(table, source := Path(folder, f"reviews.{kind}"))
            (job := Path(folder, "job.yaml")).write_text(JOB.format(source=source.name))
            runs = [seconds_to_first_page(browser, job) for _ in range(REPEATS)]
            printed, shown = map(statistics.median, zip(*runs, strict=True))
            print(f"{kind:<10}{printed:>12.2f}{shown:>15.2f}{max(run[1] for run in runs):>10.2f}")


if __name__ == "__main__":
    main()
