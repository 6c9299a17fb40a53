"""Order and bounded read-ahead, whatever the batches and whenever the answers come."""

import asyncio
import random
import time
from itertools import count, pairwise

import pyarrow as pa
import pytest

from rowcall import Processor
from tests.support.fake_llm import error

SCHEMA = pa.schema({"v": pa.string(), "go": pa.bool_()})


@pytest.mark.parametrize("seed", range(12))
def test_each_row_gets_its_own_outcome_in_order(llm, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr("rowcall.engine.stream._STORED_CHUNK_ROWS", chance.choice([1, 7, 1024]))
    monkeypatch.setattr("rowcall.engine.stream._ROWS_HELD", chance.choice([20, 10_000]))

    async def reply(call):
        await asyncio.sleep(chance.choice([0, 0, 0.002, 0.03]))
        return error(400) if call.prompt.endswith("3") else f"re: {call.prompt}"

    llm.reply = reply
    values = [None, *map(str, range(chance.choice([3, 200])))]
    rows = [
        {"v": chance.choice(values), "go": chance.choice([True, True, True, False, None])}
        for _ in range(chance.randrange(150))
    ]
    cuts = sorted([0, len(rows), *(chance.randint(0, len(rows)) for _ in range(6))])
    batches = [pa.RecordBatch.from_pylist(rows[a:b], SCHEMA) for a, b in pairwise(cuts)]
    processor = Processor(
        endpoint=llm.endpoint, prompt="{v}", when="go", limits={"max_error_rate": 1}
    )
    answered = processor(pa.RecordBatchReader.from_batches(SCHEMA, batches)).read_all().to_pylist()

    def outcome(v, go):
        if not go:
            return None, None
        if v is None:
            return None, "null_input"
        return (None, "rejected") if v.endswith("3") else (f"re: {v}", None)

    assert [{"v": row["v"], "go": row["go"]} for row in answered] == rows
    assert [(row["output"], (row["output_error"] or {}).get("kind")) for row in answered] == [
        outcome(**row) for row in rows
    ]
    assert sorted(llm.prompts) == sorted({row["v"] for row in rows if row["go"] and row["v"]})


@pytest.mark.parametrize(("width", "most_calls"), [(1, 3000), (100_000, 600)])
def test_a_reader_that_pauses_stops_the_calls(llm, width, most_calls):
    llm.reply = lambda call: f"re: {call.prompt.strip()}"

    def endless():
        for start in count(step=100):
            yield pa.record_batch({"v": [str(start + row).ljust(width) for row in range(100)]})

    source = pa.RecordBatchReader.from_batches(pa.schema({"v": pa.string()}), endless())
    answered = Processor(endpoint=llm.endpoint, prompt="{v}")(source)
    assert answered.read_next_batch()["output"][0].as_py() == "re: 0"
    time.sleep(0.3)
    assert llm.settled_calls(0.3) < most_calls
