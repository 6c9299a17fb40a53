"""Rows whose answers go through the store: each distinct request is bought once."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import msgspec

from rowcall.engine.results import Results, details_of
from rowcall.engine.session import Session
from rowcall.plan import Plan
from rowcall.store.answers import Answer
from rowcall.tasks.task import AskAgain
from rowcall_connectors.wire import Failure

_ASK_STORE_AGAIN_S = 0.1
_SHORT_BYTES = 1024
_canonical = msgspec.msgpack.Encoder(enc_hook=repr).encode


class _Request(msgspec.Struct, gc=False):
    """Shared by all the rows that make it."""

    row: Any
    draw: str | None
    size: int
    first_answer: Answer | None = None
    """Set while the model is being asked a second time."""
    answer: Answer | None = None
    value: Any = None
    failure: Failure | None = None
    repeats: int = 0
    """The bytes of the rows that joined it. The caller holds them too, images and all."""


class StoredRows:
    def __init__(self, plan: Plan, session: Session) -> None:
        self._plan = plan
        self._session = session
        self._hash = blake2b(plan.identity, digest_size=16)
        self._rows: deque[_Request] = deque()
        self._open: dict[bytes, list[_Request]] = {}
        self._with_other_tasks: list[bytes] = []
        self._ask_store_at = 0.0
        self.bytes_held = 0

    def add(self, rows: list[Any], draws: list[str] | None) -> None:
        new: list[bytes] = []
        for index, row in enumerate(rows):
            self._rows.append(self._request(row, draws[index] if draws else None, None, new))
        self._get(new)

    def wait(self, wait_s: float) -> None:
        if self._with_other_tasks:
            wait_s = min(wait_s, _ASK_STORE_AGAIN_S)
        self._get(self._settle(self._session.collect(wait_s)))
        if self._with_other_tasks and time.monotonic() >= self._ask_store_at:
            keys, self._with_other_tasks = self._with_other_tasks, []
            self._get(keys)
            self._ask_store_at = time.monotonic() + _ASK_STORE_AGAIN_S

    def has_ready(self) -> bool:
        return bool(self._rows) and self._rows[0].answer is not None

    def take_ready(self) -> Results:
        rows, ready = self._rows, []
        while rows and rows[0].answer is not None:
            ready.append(request := rows.popleft())
            self.bytes_held -= request.size + request.repeats
            request.size = request.repeats = 0
        values, failures = self._plan.task.finish([request.value for request in ready])
        failures |= {row: each.failure for row, each in enumerate(ready) if each.failure}
        answers = [request.answer for request in ready if request.answer is not None]
        return Results(
            values, failures, details_of(self._plan, answers) if self._plan.details else None
        )

    def _request(
        self, row: Any, draw: str | None, request: _Request | None, new: list[bytes]
    ) -> _Request:
        """Opens a request, or joins an identical one. `request` is given for a second ask."""
        text = _canonical((row, draw))
        digest = self._hash.copy()
        digest.update(text)
        key = digest.digest()
        waiting = self._open.get(key)
        if request is None:
            if waiting and waiting[0].first_answer is None:
                waiting[0].repeats += len(text)
                self.bytes_held += len(text)
                return waiting[0]
            request = _Request(row, draw, len(text))
            self.bytes_held += request.size
        if waiting:
            waiting.append(request)
        else:
            self._open[key] = [request]
            new.append(key)
        return request

    def _get(self, keys: list[bytes]) -> None:
        while keys:
            found = self._session.answers.claim(keys)
            if ours := [key for key in keys if key not in found]:
                self._submit(ours)
            self._with_other_tasks += [key for key, answer in found.items() if answer is None]
            keys = self._settle((key, answer) for key, answer in found.items() if answer)

    def _submit(self, keys: list[bytes]) -> None:
        groups = {0: keys}
        if self._plan.task.connector.max_rows > 1:
            # A batch is sized by its longest row, so one long row must not shrink them all.
            groups = defaultdict(list)
            for key in keys:
                groups[(self._open[key][0].size // _SHORT_BYTES).bit_length()].append(key)
        for group in groups.values():
            requests = [self._open[key][0] for key in group]
            row_bytes = max(request.size for request in requests)
            self._session.submit([request.row for request in requests], group, row_bytes)

    def _settle(self, answers: Iterable[tuple[bytes, Answer]]) -> list[bytes]:
        """Reads answers, and returns the keys of the second asks that they call for."""
        read = self._plan.task.read
        again: list[bytes] = []
        hopeless: list[bytes] = []
        for key, answer in answers:
            for request in self._open.pop(key):
                first = request.first_answer
                outcome = (None, answer.failure) if answer.failure else read(request.row, answer)
                if isinstance(outcome, AskAgain):
                    if first is None:
                        request.row, request.first_answer = outcome.row, answer
                        self._request(outcome.row, request.draw, request, again)
                        continue
                    outcome = (None, outcome.failure)
                    hopeless.append(key)
                request.value, request.failure = outcome
                request.row = None
                request.answer = answer if first is None else _both(first, answer)
                if isinstance(answer.value, str | bytes):
                    request.size += len(answer.value)
                    self.bytes_held += len(answer.value)
        self._session.answers.count_as_failures(hopeless)
        return again


def _both(first: Answer, second: Answer) -> Answer:
    def total(one: int | None, other: int | None) -> int | None:
        return None if one is None and other is None else (one or 0) + (other or 0)

    return msgspec.structs.replace(
        second,
        input_tokens=total(first.input_tokens, second.input_tokens),
        output_tokens=total(first.output_tokens, second.output_tokens),
        seconds=first.seconds + second.seconds,
        attempts=first.attempts + second.attempts,
    )
