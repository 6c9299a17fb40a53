from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import msgspec
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.returns import Unparsable, parse_returns
from tests.support.typed_values import TEXTS, TYPES, encode

quick = settings(derandomize=True, deadline=None, max_examples=200)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["a", "b c", "1"]), inner),
    max_leaves=5,
)


def stored(values):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(values))


@quick
@given(TYPES, st.data())
def test_any_value_survives_every_way_in(kind, data):
    returns = parse_returns(kind[0])
    values = data.draw(st.lists(st.none() | kind[1], max_size=3))
    expected = pa.array(values, returns.arrow_type)
    assert returns.to_arrow(stored([returns.check(value) for value in values])) == expected
    if returns.is_text:
        return
    for frame in ("%s", '{"value": %s}', 'Here:\n```json\n{"value": %s}\n```'):
        replies = [frame % encode(value).decode() for value in values]
        assert returns.to_arrow(stored(list(map(returns.read, replies)))) == expected
    assert returns.from_json(msgspec.json.decode(msgspec.json.encode(values))) == (expected, {})


@quick
@given(TYPES.map(lambda kind: kind[0]) | st.just(["yes", "no"]), st.lists(TEXTS, max_size=5))
def test_any_text_gives_a_value_or_a_fault(form, texts):
    returns = parse_returns(form)
    for text in texts:
        try:
            returns.to_arrow(stored([returns.read(text)])).validate(full=True)
        except Unparsable as fault:
            assert 0 < len(str(fault).encode()) < 1000


@quick
@given(TYPES, st.lists(JSON, max_size=3))
def test_a_prediction_does_not_depend_on_its_batch(kind, values):
    returns = parse_returns(kind[0])
    together, faults = returns.from_json([*values, object()])
    for position, value in enumerate(values):
        alone, fault = returns.from_json([value])
        assert repr(alone.to_pylist()[0]) == repr(together[position].as_py())
        assert fault.get(0) == faults.get(position)


@quick
@given(st.lists(st.sampled_from([*"<>(),:`' a1", "int", "map", "struct", "not", "comment", "dec"])))
def test_any_ddl_gives_a_type_or_a_value_error(tokens):
    with suppress(ValueError):
        assert isinstance(parse_returns(" ".join(tokens)).arrow_type, pa.DataType)


@pytest.mark.parametrize(
    "ddl",
    [
        "date date, `a``b c` BIGINT NOT NULL COMMENT 'it\\'s, <odd>', 1st: real",
        "struct<a:array<map<short,dec>>, b numeric(5), c:timestamp_ltz>",
        "a int, -- it's, b\n c timestamp /* > */",
        "a byte, b binary, c timestamp_ntz, d decimal(38,38), e string collate UTF8_LCASE",
    ],
)
def test_ddl_means_what_it_means_to_spark(spark, ddl):
    from pyspark.sql.pandas.types import from_arrow_type

    ours = from_arrow_type(parse_returns(ddl).arrow_type, prefer_timestamp_ntz=True)
    theirs = spark.createDataFrame([], ddl.removesuffix(" collate UTF8_LCASE")).schema
    assert ours.simpleString() == theirs.simpleString()


def test_spark_4_spellings_and_escapes():
    ddl = r"a timestamp without time zone, b timestamp with local time zone comment '\u00e9''s'"
    assert parse_returns(ddl) == parse_returns('a timestamp_ntz, b timestamp comment "é\'s"')


def test_the_instant_at_a_clock_change_is_kept():
    first = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Zurich"))
    check = parse_returns("timestamp").check
    assert check(first.replace(fold=1)) - check(first) == 3_600_000_000


def test_spark_takes_the_columns(spark):
    ddl = "struct<m:map<date,array<decimal(22,2)>>, s:array<struct<b:binary, n:long>>>"
    returns = parse_returns(ddl)
    reply = '{"m": {"2024-01-02": [0.10, null]}, "s": [null, {"b": "AP+A", "n": 9007199254740993}]}'
    replies = ["null", reply, '{"m": null, "s": []}', "null"]

    def answer(_):
        yield pa.record_batch({"v": returns.to_arrow(list(map(returns.read, replies)))})

    rows = spark.range(1, numPartitions=1).mapInArrow(answer, f"v {ddl}").collect()
    full = {
        "m": {date(2024, 1, 2): [Decimal("0.10"), None]},
        "s": [None, {"b": b"\x00\xff\x80", "n": 9007199254740993}],
    }
    assert [row.asDict(True)["v"] for row in rows] == [None, full, {"m": None, "s": []}, None]
