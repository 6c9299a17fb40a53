"""Workers answer a table through one store while the endpoint, the disk and they themselves fail.

Every row must come back once, with its own answer or its own error. The seed fixes the rows,
each attempt's fault and the order of the upsets; the timing is the machine's. Needs Linux.
"""

import argparse
import asyncio
import multiprocessing
import random
import resource
import tempfile
import time
from collections import Counter, deque
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from aiohttp import web

import rowcall
from tests.support.fake_llm import RESET, Call, FakeLlm, error

WORKERS = 2
UPSETS = ["kill"] * 6 + ["outage"] * 3 + ["full disk"] * 3
UPSET_S = 3
LIMITS = {"timeout_s": 5, "outage_s": 60}
HUNG_AFTER_S = 120
SHARE_OF_CALLS = {"reset": 0.01, "503": 0.01, "garbage": 0.005, "stall": 0.0005}
GARBAGE = [b"", b"<html>Welcome</html>", b'{"choices": []}', b'{"choices": [{"mess', b"\xff\x00"]
REFUSED_ENDING = "007"


class Endpoint:
    """An answer names its prompt and its attempt, so one that is misplaced or rebought shows."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.down_until = 0.0
        self.faults: Counter[str] = Counter()
        self.paid: Counter[str] = Counter()

    async def reply(self, call: Call) -> Any:
        chance = random.Random(f"{self._seed} {call.prompt} {call.attempt}")
        if time.monotonic() < self.down_until:
            return chance.choice([RESET, error(503)])
        shares = [*SHARE_OF_CALLS.values(), 1 - sum(SHARE_OF_CALLS.values())]
        if fault := chance.choices([*SHARE_OF_CALLS, None], shares)[0]:
            self.faults[fault] += 1
            if fault == "garbage":
                return web.Response(body=chance.choice(GARBAGE))
            if fault == "stall":
                await asyncio.sleep(2 * LIMITS["timeout_s"])
            return RESET if fault == "reset" else error(503)
        if call.prompt.endswith(REFUSED_ENDING):
            return error(400, f"Cannot do {call.prompt}")
        self.paid[call.prompt] += 1
        return f"{call.prompt} #{call.attempt}"


def answer(settings: dict[str, Any], rows: pa.Table, parent: Connection) -> None:
    """Results leave by a pipe, which a limit on the size of files does not touch."""
    try:
        parent.send(rowcall.Processor(**settings)(rows))
    except rowcall.StoreError:
        parent.send(None)


class Worker:
    def __init__(self, settings: dict[str, Any], rows: pa.Table) -> None:
        self._work = (settings, rows)
        self._full_until = 0.0
        self.store_errors = 0
        self.result: pa.Table | None = None
        self._start()

    def poll(self) -> None:
        if self.result is not None:
            return
        self._limit_files()
        if self._pipe.poll():
            try:
                self.result = self._pipe.recv()
            except EOFError:
                raise SystemExit("A worker crashed.") from None
            if self.result is None:
                self.store_errors += 1
                self.restart()

    def fill_disk(self) -> None:
        self._full_until = time.monotonic() + UPSET_S

    def restart(self) -> None:
        self.kill()
        self._start()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=answer, args=(*self._work, theirs), daemon=True)
        with theirs:
            self._process.start()

    def _limit_files(self) -> None:
        usual, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        size = 0 if time.monotonic() < self._full_until else usual
        with suppress(ProcessLookupError):  # it has just ended
            resource.prlimit(self._process.pid or -1, resource.RLIMIT_FSIZE, (size, most))


def make_rows(count: int, chance: random.Random) -> pa.Table:
    """One row in twenty repeats an earlier text, so that workers meet on the same request."""
    numbers = [chance.randint(0, row) if chance.random() < 0.05 else row for row in range(count)]
    return pa.table({"id": range(count), "text": [f"text {number}" for number in numbers]})


def upset_until_done(
    workers: list[Worker], endpoint: Endpoint, requests: int, chance: random.Random
) -> None:
    moments = sorted(chance.uniform(0.02, 0.9) * requests for _ in UPSETS)
    upsets = deque(zip(moments, chance.sample(UPSETS, len(UPSETS)), strict=True))
    answered, moved_at = 0, time.monotonic()
    while busy := [worker for worker in workers if worker.result is None]:
        if len(endpoint.paid) > answered:
            answered, moved_at = len(endpoint.paid), time.monotonic()
        elif time.monotonic() - moved_at > HUNG_AFTER_S:
            raise SystemExit(f"Nothing was answered for {HUNG_AFTER_S} s.")
        if upsets and answered >= upsets[0][0]:
            _, upset = upsets.popleft()
            endpoint.faults[upset] += 1
            if upset == "outage":
                endpoint.down_until = time.monotonic() + UPSET_S
            elif upset == "kill":
                chance.choice(busy).restart()
            else:
                chance.choice(busy).fill_disk()
        for worker in busy:
            worker.poll()
        time.sleep(0.05)


def wrongs(rows: pd.DataFrame, results: pd.DataFrame) -> dict[str, int]:
    """Each count must be 0."""
    answered = results[results.output.notna()]
    refused = results[results.text.str.endswith(REFUSED_ENDING)]
    reasons = refused.output_error.map(lambda fault: fault and fault["message"])
    return {
        "lost": len(rows) - len(rows.merge(results[["id", "text"]].drop_duplicates())),
        "doubled": results.id.duplicated().sum(),
        "with both or neither of an answer and an error": (
            results.output.isna() == results.output_error.isna()
        ).sum(),
        "with another's answer": (answered.output.str.split(" #").str[0] != answered.text).sum(),
        "refused without their own reason": (
            reasons != "HTTP 400: Cannot do " + refused.text
        ).sum(),
        "that disagree with an identical row": (
            answered.output != answered.groupby("text").output.transform("first")
        ).sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    rows, endpoint = make_rows(options.rows, chance), Endpoint(options.seed)
    requests = len(rows["text"].unique())
    started = time.monotonic()
    with closing(FakeLlm()) as server, tempfile.TemporaryDirectory() as folder:
        # The server would otherwise keep every request.
        server.reply, server.calls = endpoint.reply, deque(maxlen=0)
        store = Path(folder, "answers.db")
        settings = {"endpoint": server.endpoint, "prompt": "{text}", "limits": LIMITS}
        workers = [
            Worker(settings | {"store": store}, rows[first::WORKERS]) for first in range(WORKERS)
        ]
        try:
            upset_until_done(workers, endpoint, requests, chance)
        finally:
            for worker in workers:
                worker.kill()
    results = pa.concat_tables(worker.result for worker in workers).to_pandas()
    errors = Counter(fault["kind"] for fault in results.output_error.dropna())
    twice = sum(times > 1 for times in endpoint.paid.values())
    print(f"{len(rows):,} rows, {requests:,} distinct, in {time.monotonic() - started:.0f} s")
    print(f"Faults: {dict(endpoint.faults.most_common())}")
    print(f"Restarts after a StoreError: {sum(worker.store_errors for worker in workers)}")
    print(f"Rows with an error: {dict(errors.most_common())}")
    print(f"Requests paid twice or more: {twice:,} ({twice / requests:.2%})")
    counts = wrongs(rows.to_pandas(), results)
    for name, count in counts.items():
        print(f"Rows {name}: {count}")
    if any(counts.values()):
        raise SystemExit("The soak failed.")


if __name__ == "__main__":
    main()
