"""Tells a row that keeps failing from an endpoint that is down. Pure: callers bring the time.

A failure is held against a row when it is *witnessed*: a call that started after the row's last
counted failure has been served. With no witness, the row waits for the endpoint to come back.
"""

import math

import msgspec

from rowcall.engine.failures import Policy

_FAILURES_IN_A_ROW_WHEN_DOWN = 8
_NEW_CALL_EVERY_S_WHEN_DOWN = 0.25
_FEW_ROWS = 3
# As a part of outage_s.
_WAIT_OF_LAST_ROWS = 0.8


class Record(msgspec.Struct, gc=False):
    """The failures of one call."""

    since: float
    witnessed: int = 0
    unwitnessed: int = 1
    """Since the last witnessed one."""


class Health:
    def __init__(self, outage_s: float, max_error_rate: float) -> None:
        self._outage_s = outage_s
        self._max_error_rate = max_error_rate
        self._served_call_started = -math.inf
        self._failures_in_a_row = 0
        self._failing_since = math.inf
        self._next_new_call = -math.inf
        self.rows_seen = 0
        self.rows_failing = 0

    @property
    def is_down(self) -> bool:
        return self._failures_in_a_row >= _FAILURES_IN_A_ROW_WHEN_DOWN

    def served(self, started: float) -> None:
        if started > self._served_call_started:
            self._served_call_started = started
        self._failures_in_a_row = 0
        self._failing_since = math.inf

    def others_were_served(self) -> None:
        """Other tasks of the run are getting answers, so this is no outage."""
        self._failing_since = math.inf

    def refused(self, now: float) -> None:
        self._failing_since = min(self._failing_since, now)

    def failed(self, record: Record | None, now: float) -> Record:
        self.refused(now)
        self._failures_in_a_row += 1
        if record is None:
            return Record(now)
        if self._served_call_started >= record.since:
            return Record(now, record.witnessed + 1, 0)
        return Record(record.since, record.witnessed, record.unwitnessed + 1)

    def timed_out(self, record: Record | None, started: float, now: float) -> Record:
        """A call that a later one overtook was not in a queue, and is no sign of an outage."""
        if self._served_call_started >= started or (record and record.witnessed):
            return Record(now, 1 + (record.witnessed if record else 0), 0)
        return self.failed(record, now)

    def finished(self, record: Record, rows: int, *, more_to_send: bool) -> None:
        """Rows that had failed are done with. A task's last few are no sign of an outage."""
        self.rows_failing -= rows
        if not more_to_send and (record.witnessed or self.rows_failing < _FEW_ROWS):
            self._failing_since = math.inf

    def is_out(self, now: float) -> bool:
        return now - self._failing_since > self._outage_s

    def blames_row(self, record: Record, policy: Policy, now: float, *, more_to_send: bool) -> bool:
        if record.witnessed + record.unwitnessed < policy.attempts:
            return False
        if record.unwitnessed == 0:
            return True
        if more_to_send:
            return False
        # The last rows of a task have no witness to wait for.
        allowed = self._max_error_rate * self.rows_seen
        if record.witnessed > 0 or (policy.halves and self.rows_failing <= max(_FEW_ROWS, allowed)):
            return True
        # A row that crashes the server behind a proxy would otherwise stop every run at its end.
        waited = now - record.since > self._outage_s * _WAIT_OF_LAST_ROWS
        return waited and self.rows_failing <= min(_FEW_ROWS, allowed)

    def new_call_wait_s(self, now: float) -> float:
        """While everything fails, new rows go out one at a time, as witnesses."""
        if now < self._next_new_call:
            return self._next_new_call - now
        self._next_new_call = now + _NEW_CALL_EVERY_S_WHEN_DOWN
        return 0.0
