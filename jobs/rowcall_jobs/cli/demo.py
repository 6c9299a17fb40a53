"""Label sample reviews with a small model on this machine."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="DIR",
        nargs="?",
        type=Path,
        default=Path("rowcall-demo"),
        help="where the job file and the results go (default: ./rowcall-demo)",
    )
    parser.add_argument("--keep", action="store_true", help="leave the servers up until Ctrl-C")
    parser.set_defaults(command=_demo)


def _demo(arguments: Namespace) -> int:
    from rowcall_jobs.demo import run_demo

    return run_demo(arguments.folder, keep=arguments.keep)
