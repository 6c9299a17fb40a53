"""How many calls one task keeps in flight, learnt from refusals."""

import math
from dataclasses import dataclass


@dataclass(slots=True)
class Ticket:
    """What the window knew when a call started."""

    started: float


class Window:
    """Pure: the caller brings the time, and reports how each started call ended."""

    def __init__(self, *, timeout_s: float, ceiling: int, seed: int = 0) -> None:
        self.in_flight = 0
        self._ceiling = ceiling
        self._size = float(min(4, ceiling))
        self._growth = 1.0
        self._cut_at = self._hold_until = -math.inf

    @property
    def limit(self) -> int:
        return int(self._size)

    def wait_s(self, now: float) -> float:
        return math.inf if self.in_flight >= self.limit else max(0.0, self._hold_until - now)

    def start(self, now: float) -> Ticket:
        self.in_flight += 1
        return Ticket(now)

    def answered(self, ticket: Ticket, now: float, size: int | None) -> None:
        if self.in_flight * 2 >= self.limit:
            self._size = min(self._size + max(self._growth, 1 / self._size), self._ceiling, 256)
        self.in_flight -= 1

    def refused(self, ticket: Ticket, now: float, retry_after_s: float | None) -> None:
        self.in_flight -= 1
        self._hold_until = now + (retry_after_s or 0.1)
        if ticket.started > self._cut_at:
            self._size, self._cut_at, self._growth = max(1.0, self._size * 0.7), now, 0.0

    def failed(self, ticket: Ticket, now: float, *, timed_out: bool = False) -> None:
        self.in_flight -= 1

    def released(self, ticket: Ticket, now: float) -> None:
        self.in_flight -= 1

    def resume(self) -> None:
        self._hold_until = -math.inf
