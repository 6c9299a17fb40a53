"""Conditions on text columns, as a CSV file has them."""

import pyarrow as pa
import pytest

from rowcall import ConfigError
from rowcall.adapters.condition import Condition

CELLS = ["4", "4.4", "10", "-2", None, "9007199254740993", "1e-20"]
ROWS = pa.record_batch({"n": CELLS, "Two words": CELLS, "note": ["n < 3"] + ["x"] * 6})


def matching(text, rows=ROWS):
    return rows.filter(Condition(text, rows.schema.names, "where").flags(rows))["n"].to_pylist()


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("n = 4", ["4"]),
        ("N>4 and n<=10", ["4.4", "10"]),
        ('-1 > "two words"', ["-2"]),
        ("n between 4 and 5", ["4", "4.4"]),
        ("n in (4, 10) or n = 9007199254740992", ["4", "10"]),
        ("n > 0.0 and n < 1e-15", ["1e-20"]),
        ("n * 2 = 20", ["10"]),
        ("n = '4.4' or note = 'n < 3'", ["4", "4.4"]),
        ("length(n) = 2", ["10", "-2"]),
    ],
)
def test_text_beside_a_number_is_compared_as_a_number(text, cells):
    assert matching(text) == cells


def test_a_cell_that_is_no_number_is_named():
    with pytest.raises(ConfigError, match=r"where: .*n/a"):
        matching("n < 3", pa.record_batch({"n": ["1", "n/a"]}))
