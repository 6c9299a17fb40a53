"""One task's dealings with the endpoint and the store.

Three threads share the work. The caller submits rows and collects results, the sender's loop
makes the calls, and a writer commits finished calls on a timer and only then hands them over.
Spark may block the caller for minutes, or kill the process with no `finally`; neither loses more
than the calls in flight and one commit.
"""

import copy
import queue
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from rowcall.engine.calls import Call
from rowcall.engine.sender import Sender
from rowcall.plan import Plan
from rowcall.store.answers import Answer, Answers
from rowcall.store.database import Database
from rowcall.store.runs import RunRecord, add_to_run, record_stop
from rowcall.tally import Tally
from rowcall_connectors.errors import EndpointError, RowcallError
from rowcall_connectors.wire import Failure, Reply

_COMMIT_EVERY_S = 0.025
_REPORT_EVERY_S = 0.5
_GRACE_AFTER_STOP_S = 10.0
_ROWS_WAITING = 1024


class Session:
    def __init__(self, plan: Plan, stage: str) -> None:
        self._plan = plan
        self._stage = stage
        self._finished: deque[Call] = deque()
        self._committed: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._work = threading.Event()
        self._closing = threading.Event()
        self._error: BaseException | None = None
        self._rows_out = 0
        self.rows = Tally()
        """This task's rows, counted by the caller."""
        self._reported = (Tally(), Tally())
        """This task's tally at its last report, and the whole run's at that moment."""
        self._database = Database(plan.store)
        self.answers = Answers(self._database, plan.run)
        try:
            self._write([], Tally())
            self._raise_if_stopped()
            self._sender = Sender(plan, self._finish, self.stop)
        except BaseException:
            self._database.close()
            raise
        self._writer = threading.Thread(
            target=self._keep_writing, name="rowcall-store", daemon=True
        )
        self._writer.start()

    @property
    def wants_rows(self) -> bool:
        return self._rows_out < _ROWS_WAITING + 2 * self._sender.calls.rows_in_flight

    def submit(self, rows: Any, tags: Sequence[Any], row_bytes: int) -> None:
        self._rows_out += len(tags)
        self._sender.soon(self._sender.calls.submit, rows, tags, row_bytes)

    def saw(self, rows: int) -> None:
        self._sender.calls.health.rows_seen += rows

    def collect(self, wait_s: float) -> list[Any]:
        """What has ended since last time: (key, answer) pairs if the task stores, else calls."""
        ended: list[Any] = []
        try:
            ended += self._committed.get(timeout=wait_s)
            while True:
                ended += self._committed.get_nowait()
        except queue.Empty:
            self._raise_if_stopped()
        self._rows_out -= len(ended) if self._plan.task.stores else sum(len(c.tags) for c in ended)
        return ended

    def run_rows(self) -> Tally:
        """The whole run's rows: the other tasks' as last heard, and this one's as they are."""
        mine, everyone = self._reported
        return everyone - mine + self.rows

    def stop(self, error: BaseException) -> None:
        """Ends the run from any thread. The caller raises `error` when it next collects."""
        if self._error is None:
            self._error = error
            self._committed.put([])
            self._work.set()
            if sender := getattr(self, "_sender", None):
                sender.calls.halt()

    def close(self) -> None:
        try:
            can_store = isinstance(self._error, EndpointError) and self._plan.task.stores
            self._sender.close(_GRACE_AFTER_STOP_S if can_store else 0)
        finally:
            self._closing.set()
            self._work.set()
            self._writer.join()
            self._database.close()

    def _raise_if_stopped(self) -> None:
        if self._error is not None:
            raise self._error

    def _finish(self, call: Call) -> None:
        self._finished.append(call)
        if not self._work.is_set():
            self._work.set()

    def _keep_writing(self) -> None:
        try:
            while True:
                self._work.wait(_REPORT_EVERY_S)
                self._work.clear()
                last = self._closing.is_set()
                started = time.monotonic()
                calls = [self._finished.popleft() for _ in range(len(self._finished))]
                self._write(calls, self.rows + copy.copy(self._sender.calls.tally), last=last)
                if last:
                    return
                self._closing.wait(_COMMIT_EVERY_S - (time.monotonic() - started))
        except Exception as error:  # noqa: BLE001 - the caller raises it
            self.stop(error)

    def _write(self, calls: list[Call], mine: Tally, *, last: bool = False) -> None:
        stores = self._plan.task.stores
        bought = _answers_of(calls) if stores else {}
        was_mine, was_everyone = self._reported
        with self._database.transaction() as connection:
            record = add_to_run(connection, self._plan.run, mine - was_mine)
            winners = self.answers.commit(connection, bought)
            if last:
                self.answers.drop_claims(connection)
            elif stores:
                self.answers.renew_claims(connection)
            if isinstance(self._error, RowcallError) and record.stopped_stage != self._stage:
                record_stop(connection, self._plan.run, self._stage, str(self._error))
        self._reported = (mine, record.tally)
        if calls:
            self._committed.put(list(winners.items()) if stores else calls)
        self._heed(record, record.tally.calls - mine.calls > was_everyone.calls - was_mine.calls)

    def _heed(self, record: RunRecord, others_were_served: bool) -> None:
        if record.stopped_stage == self._stage:
            self.stop(EndpointError(record.stop_reason))
        elif others_were_served and (sender := getattr(self, "_sender", None)):
            sender.calls.health.others_were_served()


def _answers_of(calls: list[Call]) -> dict[bytes, Answer]:
    return {
        key: answer
        for call in calls
        for key, answer in zip(call.tags, answers_in(call), strict=True)
    }


def answers_in(call: Call) -> list[Answer]:
    """An answer for each row of a finished call. The rows of a batch share its tokens evenly."""
    reply, rows = call.outcome, len(call.tags)
    if not isinstance(reply, Reply):
        return [Answer(None, reply, seconds=call.seconds, attempts=call.attempts)] * rows
    spent_in, spent_out = reply.input_tokens, reply.output_tokens
    return [
        Answer(
            None if isinstance(value, Failure) else value,
            value if isinstance(value, Failure) else None,
            reply.finish_reason,
            reply.served_model,
            spent_in and (spent_in + index) // rows,
            spent_out and (spent_out + index) // rows,
            call.seconds,
            call.attempts,
        )
        for index, value in enumerate(reply.values)
    ]
