"""Print the job file's JSON schema, for editors."""

from argparse import ArgumentParser, Namespace

from rowcall_jobs.cli.output import print_json


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(command=_schema)


def _schema(arguments: Namespace) -> int:
    from rowcall_jobs.job import job_schema

    print_json(job_schema())
    return 0
