"""Many purses on one book, in simulated time: no limit is passed, and each is put to use."""

import heapq
import random
from bisect import bisect_left
from itertools import accumulate, count

import pytest

from rowcall import Limits
from rowcall.ledger.book import LEASE_S, Amounts, Book
from rowcall.ledger.purse import Purse

STEP_S = 0.01


def simulate(limits, tasks, seconds, seed, killed_at=None):
    """Each call as (start, end, what it used), and whether the money ran out."""
    chance, book, order = random.Random(seed), Book(), count()
    purses = [Purse(limits, holder, 1, resumes=True) for holder in range(tasks)]
    trade_at = dict.fromkeys(purses, 0.0)
    calls, ending = [], []

    def next_charge():
        tokens = chance.randint(50, 400)
        used = Amounts(0, tokens * bool(limits.tokens_per_minute), tokens * 1e-4)
        return Amounts(1, used.tokens * 3, used.cost * 3), used

    upcoming = {purse: next_charge() for purse in purses}
    for step in range(round(seconds / STEP_S)):
        now = 1000 + step * STEP_S
        if killed_at is not None and step == round(killed_at / STEP_S):
            purses = purses[tasks // 2 :]
        while ending and ending[0][0] <= now:
            _, _, purse, reserved, used = heapq.heappop(ending)
            purse.settle(reserved, used)
        for purse in purses:
            if now >= trade_at[purse]:
                ask = purse.ask(10_000, 8, now, leaving=False)
                grant = book.trade(limits, ask, now)
                purse.receive(ask, grant, now)
                if grant.spent_when_out is not None:
                    return calls, True
                trade_at[purse] = now + grant.trade_every_s * chance.uniform(1, 1.5)
            while purse.wait_s(upcoming[purse][0], 200, now) == 0:
                end = now + chance.lognormvariate(-1, 0.5)
                heapq.heappush(ending, (end, next(order), purse, *upcoming[purse]))
                calls.append((now, end, upcoming[purse][1]))
                upcoming[purse] = next_charge()
    return calls, False


def busiest(calls, span_s, weight):
    starts = [start for start, _, _ in calls]
    totals = [0, *accumulate(weight(used) for _, _, used in calls)]
    return max(totals[bisect_left(starts, at + span_s)] - totals[i] for i, at in enumerate(starts))


@pytest.mark.parametrize(("tasks", "rate"), [(1, 3000), (8, 3000), (30, 600), (4, 20)])
def test_requests_per_minute(tasks, rate):
    calls, _ = simulate(Limits(requests_per_minute=rate), tasks, 75, seed=tasks)
    assert 0.9 * rate <= busiest(calls, 60, lambda _: 1) <= rate
    assert busiest(calls, 1, lambda _: 1) <= rate / 60 + 1


@pytest.mark.parametrize("tasks", [1, 8])
def test_tokens_per_minute(tasks):
    calls, _ = simulate(Limits(tokens_per_minute=300_000), tasks, 130, seed=tasks)
    assert busiest(calls, 60, lambda used: used.tokens) <= 300_000
    assert sum(used.tokens for _, _, used in calls) >= 0.9 * 300_000 * 130 / 60


@pytest.mark.parametrize(("tasks", "limit"), [(1, 20), (8, 20), (8, 2)])
def test_concurrency(tasks, limit):
    calls, _ = simulate(Limits(concurrency=limit), tasks, 20, seed=limit)
    changes = sorted(change for start, end, _ in calls for change in [(start, 1), (end, -1)])
    assert max(accumulate(change for _, change in changes)) == limit
    assert sum(end - start for start, end, _ in calls) >= 0.9 * limit * 20


@pytest.mark.parametrize("seed", range(6))
def test_max_cost(seed):
    calls, ran_out = simulate(Limits(max_cost=5), [1, 4, 30][seed % 3], 60, seed)
    assert ran_out
    assert 0.95 * 5 <= sum(used.cost for _, _, used in calls) <= 5


def test_what_killed_tasks_held_comes_back_or_counts_as_spent():
    calls, ran_out = simulate(Limits(concurrency=4, max_cost=10), 4, 120, seed=1, killed_at=2)
    assert ran_out
    assert calls[-1][0] > 1002 + LEASE_S
    assert 0.75 * 10 <= sum(used.cost for _, _, used in calls) <= 10
