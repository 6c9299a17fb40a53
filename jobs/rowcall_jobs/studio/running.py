"""Runs the saved job in a process of its own, which can be stopped as `rowcall run` can."""

import logging
import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rowcall import RowcallError
from rowcall_jobs.runner import run
from rowcall_jobs.studio.problems import problems_of
from rowcall_jobs.summary import Summary, duration

_GRACE_S = 20


class Running:
    def __init__(self, job: Path) -> None:
        self.status: dict[str, Any] = {"state": "running"}
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        self._process = context.Process(target=_run, args=[job, theirs], name="rowcall-run")
        self._process.start()
        theirs.close()
        self._listener = threading.Thread(target=self._listen, args=[ours], daemon=True)
        self._listener.start()

    def stop(self) -> None:
        self._process.terminate()
        self._listener.join(_GRACE_S)
        self._process.kill()
        self._listener.join()

    def _listen(self, reports: Connection) -> None:
        with reports, suppress(EOFError, OSError):
            while True:
                self.status = self.status | reports.recv()
        self._process.join()
        self.status = self.status | {"state": "ended"}


def _run(job: Path, studio: Connection) -> None:
    def report(summary: Summary) -> None:
        left = None if summary.seconds_left is None else duration(summary.seconds_left)
        shown = {"summary": summary.as_dict(), "text": str(summary)}
        with suppress(OSError):
            studio.send(shown | {"elapsed": duration(summary.seconds), "left": left})

    def stop_with_studio() -> None:
        studio.poll(None)  # nothing is ever sent, so this returns when the studio is gone
        os.kill(os.getpid(), signal.SIGTERM)

    # With no handler, py4j logs a traceback to the terminal when the run is stopped.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger("rowcall").addHandler(logging.StreamHandler())
    # The studio passes Ctrl-C on, and a second interrupt would cut the cleaning up short.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=stop_with_studio, daemon=True).start()
    with suppress(KeyboardInterrupt):
        try:
            run(job, progress=report)
        except (RowcallError, OSError) as error:
            studio.send({"problems": problems_of(error, None)})
