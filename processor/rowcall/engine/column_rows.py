"""Rows that skip the store and stay columnar from end to end."""

from collections import deque

import numpy as np
import pyarrow as pa

from rowcall.engine.backlog import Call
from rowcall.engine.results import Results, details_of
from rowcall.engine.session import Session
from rowcall.plan import Plan
from rowcall.store.answers import Answer
from rowcall_connectors.wire import Reply


class ColumnRows:
    def __init__(self, plan: Plan, session: Session) -> None:
        self._plan = plan
        self._session = session
        self._rows_added = self._rows_taken = 0
        self._ended: dict[int, Call] = {}
        self._batches: deque[tuple[int, int]] = deque()
        """The end and the size in bytes of each batch held."""
        self.bytes_held = 0

    def add(self, rows: pa.RecordBatch, draws: list[str] | None) -> None:
        start, self._rows_added = self._rows_added, self._rows_added + len(rows)
        self._batches.append((self._rows_added, rows.nbytes))
        self.bytes_held += rows.nbytes
        self._session.submit(rows, range(start, self._rows_added), rows.nbytes // len(rows))

    def wait(self, wait_s: float) -> None:
        self._ended.update((call.tags[0], call) for call in self._session.collect(wait_s))

    def has_ready(self) -> bool:
        return self._rows_taken in self._ended

    def take_ready(self) -> Results:
        task = self._plan.task
        results = Results(pa.nulls(0, task.output_type), {}, None)
        start, values, answers, sizes = self._rows_taken, [results.values], [], []
        while call := self._ended.pop(self._rows_taken, None):
            size, offset = len(call.tags), self._rows_taken - start
            answer = Answer(seconds=call.seconds, attempts=call.attempts)
            if isinstance(call.outcome, Reply):
                column, failures = task.finish(call.outcome.values)
                answer.served_model = call.outcome.served_model
            else:
                assert call.outcome is not None
                column = pa.nulls(size, task.output_type)
                failures = dict.fromkeys(range(size), call.outcome)
            values.append(column)
            answers.append(answer)
            sizes.append(size)
            results.failures |= {offset + row: failure for row, failure in failures.items()}
            self._rows_taken += size
        while self._batches and self._batches[0][0] <= self._rows_taken:
            self.bytes_held -= self._batches.popleft()[1]
        results.values = pa.concat_arrays(values)
        if self._plan.details:
            of_call = np.repeat(np.arange(len(sizes)), sizes)
            results.details = details_of(self._plan, answers).take(of_call)
        return results
