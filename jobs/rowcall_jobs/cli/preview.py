"""Try a job on a few rows, and forecast the full run."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="the job file")
    parser.add_argument("--top", type=int, metavar="N", help="the first N rows (default: 3)")
    parser.add_argument("--random", type=int, metavar="N", help="N rows picked by chance")
    parser.set_defaults(command=_preview)


def _preview(arguments: Namespace) -> int:
    from rowcall_jobs.runner import preview

    print(preview(arguments.job, top=arguments.top, random=arguments.random))
    return 0
