"""Results of Python functions and of scoring servers."""

from dataclasses import make_dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from math import inf, nan

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rowcall.returns import Unparsable, parse_returns, returns_of


@pytest.mark.parametrize(
    ("form", "result", "value"),
    [
        ("double", 3, 3.0),
        ("int", np.int8(3), 3),
        ("int not null", None, None),
        ("timestamp", pd.NaT, None),
        ("string", np.str_("a"), "a"),
        ("array<array<float>>", np.ones((1, 2), np.float32), [[1.0, 1.0]]),
        ("array<timestamp_ntz>", np.array(["2024-01-02"], "M8[ns]"), [datetime(2024, 1, 2)]),
        ("date", np.datetime64("2024-01-02"), date(2024, 1, 2)),
        ("a binary", make_dataclass("D", ["a"])(b"\xff"), {"a": b"\xff"}),
    ],
)
def test_a_result_is_checked(form, result, value):
    returns = parse_returns(form)
    assert returns.to_arrow([returns.check(result)]).to_pylist() == [value]


@pytest.mark.parametrize(
    ("form", "result"),
    [
        ("int", True),
        ("int", "1"),
        ("int", 1.0),
        ("double", 2**53 + 1),
        ("float", 2**24 + 1),
        ("decimal(3,2)", 0.5),
        ("decimal(3,2)", Decimal("NaN")),
        ("string", b"a"),
        ("string", "\ud800"),
        ("binary", "AAAA"),
        ("date", datetime(2024, 1, 1)),
        ("timestamp", datetime(2024, 1, 1)),
        ("timestamp_ntz", pd.Timestamp(1)),
        ("array<string>", "abc"),
        ("a int", {"a": 1, "b": 2}),
        ("a int", {}),
        ("map<int,int>", {None: 1}),
        (["a"], "A"),
    ],
)
def test_a_result_is_never_coerced(form, result):
    with pytest.raises(Unparsable):
        parse_returns(form).check(result)


@pytest.mark.parametrize(
    ("form", "good", "values", "bad"),
    [
        ("long", [1.0, nan, None], [1, None, None], [1.5, True, "1", 2**63, 2.0**63, inf]),
        ("long", [2**53 + 1, 2.0], [2**53 + 1, 2], [[1]]),
        ("byte", [1], [1], [128, 128.0]),
        ("double", [1, 0.5, inf], [1.0, 0.5, inf], [True, "1", 2**53 + 1, 10**400]),
        ("float", [0.5, 1], [0.5, 1.0], [1e39, 2**24 + 1]),
        ("string", ["a", nan], ["a", None], [1, "\ud800"]),
        (["a"], ["a", None], ["a", None], ["b", 1]),
        ("boolean", [True], [True], [1]),
        ("binary", ["AP\n+A\n"], [b"\x00\xff\x80"], ["A", "é"]),
        ("decimal(3,2)", [0.1, "0.2"], [Decimal("0.10"), Decimal("0.20")], [0.125]),
        ("date", ["2024-01-02T00:00:00"], [date(2024, 1, 2)], ["2024-01-02T00:00:01"]),
        (
            "timestamp",
            ["NaT", "2024-01-02T00:00:00"],
            [None, datetime(2024, 1, 2, tzinfo=timezone.utc)],
            ["soon", 1],
        ),
        ("array<double>", [None, [0.5], []], [None, [0.5], []], [[True], "ab", 0.5]),
        ("a int", [{"a": 1, "b": 2}], [{"a": 1}], [{"b": 1}, {"a": 1.5}]),
        ("map<int,int>", [{"1": 2}], [[(1, 2)]], [{"x": 2}]),
    ],
)
def test_only_the_predictions_that_do_not_fit_are_lost(form, good, values, bad):
    returns = parse_returns(form)
    column, faults = returns.from_json(good)
    assert (column.type, column.to_pylist(), faults) == (returns.arrow_type, values, {})
    assert returns.from_json([])[0].type == returns.arrow_type
    for prediction in bad:
        column, faults = returns.from_json([prediction, *good])
        assert (column.to_pylist(), list(faults)) == ([None, *values], [0])


def test_a_signature_s_fields_may_be_absent_but_not_all_replaced():
    returns = returns_of(pa.struct({"a": pa.int64(), "b": pa.string()}))
    column, faults = returns.from_json([{"a": 1}, {"c": 1}])
    assert (column.to_pylist(), list(faults)) == ([{"a": 1, "b": None}, None], [1])
