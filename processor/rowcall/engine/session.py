"""One task's dealings with the endpoint and the store.

Three threads share the work. The caller submits rows and collects results, the sender's loop
makes the calls, and the writer commits finished calls on a timer and only then hands them over.
Spark may block the caller for minutes, or kill the process with no `finally`; neither loses more
than the calls in flight and one commit.
"""

import queue
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from rowcall.engine.sender import Sender
from rowcall.engine.writer import Writer
from rowcall.plan import Plan
from rowcall.tally import Tally
from rowcall_connectors.errors import EndpointError

_GRACE_AFTER_STOP_S = 10.0
# What stands ready besides the rows for the window, and for the next one.
_ROWS_WAITING = 1024
_BYTES_WAITING = 16 * 2**20


class Session:
    def __init__(self, plan: Plan, stage: str) -> None:
        self._stores = plan.task.stores
        # Not SimpleQueue, which can wait for ever once its timeout has run out (Python 3.10, 3.11).
        self._committed: queue.Queue[list[Any]] = queue.Queue()
        self._rows_out = 0
        self._rows_waiting = _ROWS_WAITING
        self._writer = writer = Writer(plan, stage, self._committed.put)
        self.answers, self.rows, self.stop = writer.answers, writer.rows, writer.stop
        with ExitStack() as unless_started:
            unless_started.callback(writer.close)
            writer.report_in()
            self._raise_if_stopped()
            self._sender = Sender(plan, writer.purse, writer.finished, writer.stop)
            unless_started.callback(self._sender.close, 0)
            writer.start(self._sender)
            unless_started.pop_all()

    @property
    def wants_rows(self) -> bool:
        return self._rows_out < self._rows_waiting + 2 * self._sender.calls.rows_in_flight

    def submit(self, rows: Any, tags: Sequence[Any], row_bytes: int) -> None:
        self._rows_out += len(tags)
        self._rows_waiting = min(_ROWS_WAITING, _BYTES_WAITING // (row_bytes or 1))
        self._sender.soon(self._sender.calls.submit, rows, tags, row_bytes)
        if self._writer.purse is not None:
            self._sender.soon(self._writer.wake)

    def saw(self, rows: int) -> None:
        self._sender.calls.health.rows_seen += rows

    def collect(self, wait_s: float) -> list[Any]:
        """What has ended since last time: (key, answer) pairs if the task stores, else calls."""
        ended: list[Any] = []
        with suppress(queue.Empty):
            ended += self._committed.get(timeout=wait_s)
            while True:
                ended += self._committed.get_nowait()
        self._raise_if_stopped()
        self._rows_out -= len(ended) if self._stores else sum(len(call.tags) for call in ended)
        return ended

    def run_rows(self) -> Tally:
        """The whole run's rows: the other tasks' as last heard, and this one's as they are."""
        mine, everyone = self._writer.reported
        return everyone - mine + self.rows

    def close(self) -> None:
        try:
            can_store = isinstance(self._writer.error, EndpointError) and self._stores
            self._sender.close(_GRACE_AFTER_STOP_S if can_store else 0)
        finally:
            self._writer.close()

    def _raise_if_stopped(self) -> None:
        if self._writer.error is not None:
            raise self._writer.error
