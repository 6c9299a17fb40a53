"""The ways to run a job. Each uses a new process, and leaves its answers in the job's sink."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pyspark import SparkConf
from pyspark.java_gateway import launch_gateway

from benchmarks.jobs import ROWCALL
from benchmarks.sizes import callers
from benchmarks.sizes.meter import Usage, metered
from rowcall_jobs.demo.process import HOST
from tests.support.studio import Client

Process = subprocess.Popen[str]


def pandas(job: Path) -> Usage:
    return _called(job, ["on_pandas"])


def preview(job: Path) -> Usage:
    return _called(job, ["in_preview"])


def spark(job: Path, partitions: int = 2, caller: str = "on_spark") -> Usage:
    jvm = _jvm()
    # As spark-submit tells a program where its JVM is.
    env = os.environ | {
        "PYSPARK_GATEWAY_PORT": str(jvm.gateway_parameters.port),
        "PYSPARK_GATEWAY_SECRET": jvm.gateway_parameters.auth_token,
    }
    return _called(job, [caller, partitions], jvm.proc.pid, env=env)


def run(job: Path) -> Usage:
    with _started(job, ROWCALL, "run", job) as process, metered(process.pid) as usage:
        process.communicate()
        assert process.returncode == 0
    return usage


def studio(job: Path) -> Usage:
    """Its first page, the count, a validation with its forecast, and the run."""
    with (
        _started(job, ROWCALL, "studio", job, "--no-browser") as process,
        metered(process.pid) as usage,
    ):
        client = Client(_line_from(process).split()[-1])
        for action in ("open", "rows", "count"):
            client.ask(action)
        validation = client.validate(random=callers.PREVIEWED_ROWS, seed=1)
        assert validation["state"] == "done", validation
        client.ask("run")
        assert "problems" not in (status := client.wait("progress")), status
    return usage


def _called(job: Path, arguments: list[object], *also_metered: int, env: Any = None) -> Usage:
    with _started(job, sys.executable, "-m", callers.__name__, job, *arguments, env=env) as process:
        held_bytes = int(_line_from(process))
        with metered(process.pid, *also_metered) as usage:
            print(file=process.stdin, flush=True)
            _line_from(process)
        process.communicate("\n")
        assert process.returncode == 0
    usage.peak_mb -= held_bytes / 1e6
    return usage


@cache
def _jvm() -> Any:
    """One JVM, which ends with this process. A case starts its own context and workers in it."""
    os.environ["SPARK_LOCAL_IP"] = HOST
    settings = SparkConf(loadDefaults=False).set("spark.driver.memory", "4g")
    return launch_gateway(settings, popen_kwargs={"stderr": subprocess.DEVNULL})


@contextmanager
def _started(job: Path, *command: object, env: Any = None) -> Iterator[Process]:
    """Shows what the process complained of only if the case fails."""
    log, pipe = job.with_name("errors.log"), subprocess.PIPE
    with (
        log.open("w") as errors,
        subprocess.Popen(
            list(map(str, command)), stdin=pipe, stdout=pipe, stderr=errors, text=True, env=env
        ) as process,
    ):
        try:
            yield process
        except Exception:
            sys.stderr.write(log.read_text())
            raise
        finally:
            process.terminate()


def _line_from(process: Process) -> str:
    assert process.stdout
    line = process.stdout.readline()
    assert line, "The case's process ended early."
    return line
