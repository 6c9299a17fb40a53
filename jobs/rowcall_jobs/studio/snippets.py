"""The saved job as Python and as commands."""

import shlex
from pathlib import Path
from typing import Any

from rowcall_jobs.studio.guards import VARIABLE


def snippets(path: Path, stated: dict[str, Any], kept: list[str], current: int) -> dict[str, str]:
    """`kept` names the processor's settings that the page must not see."""
    name = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    given = stated["processor"]
    if isinstance(given, list):
        lines = ["import rowcall_jobs", "", f"job = rowcall_jobs.load_job({name!r})"]
        lines.append(f"processor = job.processors[{current}]")
    elif kept or VARIABLE.search(str(given)):
        lines = ["from rowcall import Processor", "", f"processor = Processor.from_file({name!r})"]
    else:
        keywords = [f"    {setting}={value!r}," for setting, value in given.items()]
        lines = ["from rowcall import Processor", "", "processor = Processor(", *keywords, ")"]
    return {
        "python": "\n".join([*lines, "result = processor(frame)  # Spark or pandas"]),
        "command": f"rowcall run {shlex.quote(name)}",
        "spark": f"spark-submit jobs/submit.py {shlex.quote(name)}",
    }
