"""The shared account of one piece of work. Pure: the store keeps it and brings the time.

For each of concurrency, tokens and cost, a task gets only what is neither used up nor held by
another. Rates are also paced: a call needs a permit, and each permit is for a given moment.
"""

import math
from typing import NamedTuple

import msgspec

from rowcall.ledger.density import Density
from rowcall.spec import Limits

LEASE_S = 15.0
# Tokens count for a minute from the start of their call, and are kept by whole seconds.
TOKENS_COUNT_S = 61
# Calls bunch a little on their way to the endpoint, which counts them as they arrive.
_PACE = 0.96
_TOKEN_CREDIT_S = 0.25
# A scheduler's retries must not each spend the cap anew, but tomorrow's run may.
_CAP_BINDS_S = 12 * 3600
_BUDGETS_KEPT = 200


class Amounts(NamedTuple):
    calls: float = 0
    tokens: float = 0
    cost: float = 0

    def plus(self, other: "Amounts", times: float = 1) -> "Amounts":
        return Amounts(*(mine + times * more for mine, more in zip(self, other, strict=True)))

    def covers(self, other: "Amounts") -> bool:
        # The slack is for rounding, as in 0.1 + 0.2.
        return all(mine >= more * (1 - 1e-12) for mine, more in zip(self, other, strict=True))


class Ended(NamedTuple):
    age_s: float
    """Since the call started."""
    tokens: float
    density: float | None
    """The part of its worst case that the prompt used, if the endpoint said."""


class Ask(msgspec.Struct, kw_only=True):
    holder: int
    budget: int
    resumes: bool
    """Whether this budget goes on from one that stopped at its cap."""
    spent: float = 0
    """Since the last trade."""
    ended: list[Ended] = []
    """The calls that used tokens since the last trade."""
    in_use: Amounts = Amounts()
    """Reserved by calls in flight."""
    keep: Amounts = Amounts()
    """What the task goes on drawing from while it waits for the answer."""
    want: Amounts
    need: Amounts
    """The next call's charge, without which more is no use."""
    permits: int = 0
    lacks_permit: bool = False
    tokens_per_permit: float = 0
    tokens_owed: float = 0
    """How many more tokens were used than earlier permits assumed."""
    leaving: bool = False


class Grant(msgspec.Struct):
    held: Amounts
    permits: list[float]
    """Seconds from now."""
    trade_every_s: float
    spent_when_out: float | None
    """Set once the next call cannot be afforded and no call is left in flight."""
    density: float
    """The part of a prompt's worst case to reserve."""


class _Lease(msgspec.Struct):
    until: float
    budget: int
    held: Amounts
    busy: bool


class Book(msgspec.Struct):
    leases: dict[int, _Lease] = {}
    tokens_by_second: dict[int, float] = {}
    spent_by_budget: dict[int, float] = {}
    next_request: float = 0
    next_token: float = 0
    spent_at_cap: float = 0
    capped_until: float = 0
    density: Density = msgspec.field(default_factory=Density)

    def trade(self, limits: Limits, ask: Ask, now: float) -> Grant:
        self._expire(now)
        lapsed = self.leases.pop(ask.holder, None) is None
        if ask.resumes and ask.need.cost and ask.budget not in self.spent_by_budget:
            carried = self.spent_at_cap if now < self.capped_until else 0
            self.spent_by_budget[ask.budget], self.capped_until = carried, 0
        self._post(ask.budget, Amounts(cost=ask.spent).plus(ask.in_use, ask.leaving), now)
        for age_s, tokens, density in ask.ended:
            self._post(ask.budget, Amounts(tokens=tokens), now - age_s)
            if density is not None:
                self.density.learn(density)
        spent = self.spent_by_budget.get(ask.budget, 0)
        others = list(self.leases.values())
        same_budget = [lease for lease in others if lease.budget == ask.budget]
        room = Amounts(
            _or_endless(limits.concurrency) - sum(lease.held.calls for lease in others),
            _or_endless(limits.tokens_per_minute)
            - sum(self.tokens_by_second.values())
            - sum(lease.held.tokens for lease in others),
            _or_endless(limits.max_cost) - spent - sum(lease.held.cost for lease in same_budget),
        )
        floor = ask.in_use if lapsed else ask.keep
        held = Amounts(*map(max, floor, map(min, ask.want, room)))
        # A share too small for one call would only keep it from another task.
        if not held.covers(ask.need):
            held = floor
        # The more tasks there are, the less often each may take the book's lock.
        every_s = min(2.0, max(0.05, 0.01 * (len(others) + 1)))
        wanted = ask.permits if held.covers(ask.need) else 0
        permits = self._permits(limits, ask, wanted, now, now + 4 * every_s)
        if ask.lacks_permit and not permits:  # and so would a share that it may not use yet
            held = floor
        if not ask.leaving:
            self.leases[ask.holder] = _Lease(now + LEASE_S, ask.budget, held, ask.in_use.calls > 0)

        idle = not ask.in_use.calls and not any(lease.busy for lease in same_budget)
        out = idle and ask.need.cost > _or_endless(limits.max_cost) - spent
        if out and ask.resumes:
            self.spent_at_cap, self.capped_until = spent, now + _CAP_BINDS_S
        return Grant(held, permits, every_s, spent if out else None, self.density.reserved)

    def _expire(self, now: float) -> None:
        for holder, lease in list(self.leases.items()):
            if lease.until < now:  # its task was killed, and may have spent all that it held
                self._post(lease.budget, self.leases.pop(holder).held, now)
        recent, since = self.tokens_by_second.items(), now - TOKENS_COUNT_S
        self.tokens_by_second = {second: used for second, used in recent if second > since}

    def _post(self, budget: int, used: Amounts, at: float) -> None:
        if used.tokens:
            self.tokens_by_second[int(at)] = self.tokens_by_second.get(int(at), 0) + used.tokens
        if used.cost:
            self.spent_by_budget[budget] = self.spent_by_budget.pop(budget, 0) + used.cost
            for oldest in list(self.spent_by_budget)[:-_BUDGETS_KEPT]:
                del self.spent_by_budget[oldest]

    def _permits(
        self, limits: Limits, ask: Ask, count: int, now: float, horizon: float
    ) -> list[float]:
        request_s, token_s = seconds_each(limits)
        self.next_token += ask.tokens_owed * token_s
        permits: list[float] = []
        while len(permits) < count:
            at = max(now, self.next_request, self.next_token)
            if at > horizon:
                break
            permits.append(at - now)
            self.next_request = at + request_s
            credited = max(self.next_token, at - _TOKEN_CREDIT_S)
            self.next_token = credited + ask.tokens_per_permit * token_s
        return permits


def seconds_each(limits: Limits) -> tuple[float, float]:
    """The time that one request, and one token, take of the stated rates."""
    return (
        60 / _PACE / _or_endless(limits.requests_per_minute),
        60 / _PACE / _or_endless(limits.tokens_per_minute),
    )


def _or_endless(limit: float | None) -> float:
    return math.inf if limit is None else limit
