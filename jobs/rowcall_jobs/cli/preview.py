"""Try a job on a few rows, and forecast the full run."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import redirect_stdout
from pathlib import Path

from rowcall_jobs.cli.output import print_json

_SELECTION = ("top", "rows", "where", "random", "seed", "expected")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="the job file")
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--top", type=int, metavar="N", help="the first N rows (default: 3)")
    way.add_argument("--rows", type=_positions, metavar="0,17", help="rows by position, from 0")
    way.add_argument("--random", type=int, metavar="N", help="N rows picked by chance")
    parser.add_argument("--where", metavar="SQL", help="only rows that meet this condition")
    parser.add_argument("--seed", type=int, metavar="N", help="makes --random repeatable")
    parser.add_argument("--expected", metavar="COLUMN", help="score the answers against a column")
    parser.add_argument(
        "--no-forecast",
        dest="forecast",
        action="store_false",
        help="skip the forecast, which reads the whole source",
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page to FILE")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(command=_preview)


def _positions(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a list of row numbers, such as 0,17") from None


def _preview(arguments: Namespace) -> int:
    from rowcall_jobs.runner import previewing

    selection = {name: getattr(arguments, name) for name in _SELECTION}
    forecast, out = arguments.forecast, sys.stdout
    # A model that is a Python function may print.
    with redirect_stdout(sys.stderr), previewing(arguments.job, **selection) as previews:
        with redirect_stdout(out):
            if arguments.json:
                shown = [each.as_dict(forecast=forecast) for each in previews]
                print_json(shown if len(shown) > 1 else shown[0])
            else:
                for each in previews:
                    each.show(forecast=forecast)
        if arguments.html is not None:
            pages = [each.as_html(forecast=forecast) for each in previews]
            arguments.html.write_text(_one_page(pages), encoding="utf-8")
    return 0


def _one_page(pages: list[str]) -> str:
    bodies = [page.partition("<body>")[2].rpartition("</body>")[0] for page in pages[1:]]
    first, end, rest = pages[0].rpartition("</body>")
    return "".join([first, *bodies, end, rest])
