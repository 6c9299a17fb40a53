"""Runs a job, or previews it."""

from typing import Any

from rowcall_jobs.job import Job, JobLike, load_job


def _source(job: Job) -> Any:
    import os
    import sys

    from pyspark.sql import SparkSession

    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.config("spark.log.level", "OFF")
    spark = builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
    reader = spark.read.options(header=True, multiLine=True, escape='"')
    return reader.load(job.source.path, job.source.kind)


def preview(job: JobLike, **selection: Any) -> Any:
    job = load_job(job)
    return job.processors[0].preview(_source(job), **selection)


def run(job: JobLike) -> None:
    job = load_job(job)
    assert job.sink is not None
    data = _source(job)
    for processor in job.processors:
        data = processor(data)
    data.write.save(job.sink.path, job.sink.kind, job.sink.mode)
