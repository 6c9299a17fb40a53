"""Run a job, or resume it."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="the job file")
    parser.set_defaults(command=_run)


def _run(arguments: Namespace) -> int:
    from rowcall_jobs.runner import run

    run(arguments.job)
    return 0
