"""Faults that take minutes to play out, under the default limits and in simulated time."""

import pytest

from rowcall_connectors.wire import Failure
from tests.support.virtual_calls import Queue, run_calls

ANSWER, STALL = (0.5, None), (1e9, None)


def failure(kind, retry_after_s=None):
    return 0.01, Failure(kind, "", retry_after_s)


@pytest.mark.parametrize(
    ("rows", "stalled"), [(1000, [7]), (1000, range(7, 1000, 100)), (1, [0]), (3, [0, 1, 2])]
)
def test_rows_that_always_time_out_are_no_outage(rows, stalled):
    run = run_calls(lambda sent, _: STALL if sent[0] in stalled else ANSWER, rows)
    assert (run.stopped, run.failed) == (None, dict.fromkeys(stalled, "timeout"))
    assert {run.attempts[row] for row in stalled} == {2}


def test_a_row_that_stalls_its_batch_is_no_outage():
    run = run_calls(lambda sent, _: STALL if 7 in sent else ANSWER, 1000, max_rows=256)
    assert (run.stopped, run.failed) == (None, {7: "timeout"})


@pytest.mark.parametrize("fault", [STALL, failure("server_error"), failure("throttled", 60)])
def test_an_endpoint_that_goes_for_good_stops_the_run_and_fails_no_row(fault):
    run = run_calls(lambda _, now: fault if now > 2 else ANSWER, 5000)
    assert "no answer for 300 s" in str(run.stopped)
    assert not run.failed and run.seconds < 1000


def test_rows_that_time_out_in_a_queue_wait_for_it_to_clear():
    run = run_calls(Queue(4, lambda now: 20 if now > 120 else 2), 600, timeout_s=30)
    assert max(run.attempts.values()) == 2
    assert (run.stopped, run.failed) == (None, {})


@pytest.mark.parametrize("kind", ["server_error", "unavailable"])
@pytest.mark.parametrize("bad", [range(20), range(1000, 1300)])
def test_a_run_of_bad_rows_is_no_outage(kind, bad):
    run = run_calls(lambda sent, _: failure(kind) if sent[0] in bad else ANSWER, 6000)
    assert (run.stopped, run.failed) == (None, dict.fromkeys(bad, "failed"))


@pytest.mark.parametrize("retry_after_s", [0.3, 1, 20])
def test_a_lone_refusal_waits_as_it_was_asked_to_while_the_others_go_on(retry_after_s):
    refusals = {70: failure("throttled", retry_after_s)}
    run = run_calls(lambda sent, _: refusals.pop(sent[0], ANSWER), 1000)
    first, second = (at for at, rows in run.sent if rows == [70])
    assert second - first >= retry_after_s
    assert max(at for at, rows in run.sent if rows != [70]) < 3


@pytest.mark.parametrize("most", [1, 8, 32, 100])
def test_a_limit_on_the_rows_of_a_call_is_learnt(most):
    queue = Queue(8, lambda _: 0.5)
    run = run_calls(
        lambda sent, now: failure("rejected") if len(sent) > most else queue(sent, now),
        3000 * most,
        max_rows=256,
    )
    assert not run.failed
    assert len(run.sent) < 1.25 * 3000


def test_a_passing_refusal_does_not_keep_batches_small():
    refusals = {(0, 64): failure("rejected")}
    run = run_calls(
        lambda sent, _: refusals.pop((sent[0], len(sent)), ANSWER), 500_000, max_rows=256
    )
    assert not refusals and len(run.sent[-2][1]) == 256
