"""Shows what the demo's job wrote."""

from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.table import Table

from rowcall_jobs.job import load_job

_SHOWN_ROWS = 8
_EXPECTED = "expected"


def show_results(job_file: Path, console: Console) -> None:
    """Print the first answers, and how many of all agree with the expected ones."""
    # The user may have changed the sink, the columns or the question.
    job = load_job(job_file)
    if job.sink is None or job.sink.local_path is None or job.sink.kind != "parquet":
        return
    results = pd.read_parquet(job.sink.local_path)
    spec = job.processors[-1].spec
    columns = [name for name in ("review", _EXPECTED, spec.output) if name in results]

    console.print(f"\n5. The results, in {job.sink.local_path}", style="bold")
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(name)
    for row in results[columns].head(_SHOWN_ROWS).itertuples(index=False):
        table.add_row(*map(str, row))
    console.print(table, soft_wrap=False)

    if _EXPECTED in results and set(results[_EXPECTED]) & set(results[spec.output].map(str)):
        agreed = (results[spec.output] == results[_EXPECTED]).sum()
        console.print(
            f"\n{agreed} of {len(results)} answers agree with the model-labelled "
            f"`{_EXPECTED}` column."
        )
