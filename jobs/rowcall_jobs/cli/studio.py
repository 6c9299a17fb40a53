"""Set up, validate and save a job in the browser."""

import threading
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from rowcall_connectors.errors import RowcallError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "job",
        metavar="JOB",
        nargs="?",
        type=Path,
        default=Path("job.yaml"),
        help="the job file, which need not exist yet (default: job.yaml)",
    )
    parser.add_argument("--port", type=int, default=0, metavar="N", help="default: a free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.set_defaults(command=_studio)


def _studio(arguments: Namespace) -> int:
    if not all(map(find_spec, ("starlette", "uvicorn"))):
        raise RowcallError('The studio needs the extra `studio`: pip install ".[studio]"')
    import webbrowser

    from rowcall_jobs.studio.server import Studio

    studio = Studio(arguments.job, arguments.port)
    with suppress(KeyboardInterrupt):
        print(f"The studio for {arguments.job} is at {studio.url}\nCtrl-C stops it.", flush=True)
        if not arguments.no_browser:
            # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[studio.url], daemon=True).start()
        studio.serve()
    return 0
