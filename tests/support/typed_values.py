"""Hypothesis strategies: a DDL type with its values, and hostile replies."""

from datetime import timezone
from decimal import Decimal

import msgspec
from hypothesis import strategies as st

encode = msgspec.json.Encoder(decimal_format="number").encode

SCALARS = {
    "string": st.text(),
    "boolean": st.booleans(),
    "binary": st.binary(),
    "byte": st.integers(-128, 127),
    "long": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(width=32, allow_nan=False, allow_infinity=False),
    "double": st.floats(allow_nan=False, allow_infinity=False),
    "decimal(38,9)": st.integers(1 - 10**38, 10**38 - 1).map(lambda n: Decimal(f"{n}e-9")),
    "date": st.dates(),
    "timestamp": st.datetimes(timezones=st.just(timezone.utc)),
    "timestamp_ntz": st.datetimes(),
}
KEYS = ["string", "long", "date", "binary", "decimal(38,9)"]


def containers(inner):
    return st.one_of(
        inner.map(lambda t: (f"array<{t[0]}>", st.lists(st.none() | t[1], max_size=3))),
        st.tuples(st.sampled_from(KEYS), inner).map(
            lambda p: (
                f"map<{p[0]},{p[1][0]}>",
                st.dictionaries(SCALARS[p[0]], st.none() | p[1][1], max_size=3),
            )
        ),
        st.tuples(inner, inner).map(
            lambda p: (
                f"struct<a:{p[0][0]},`b c`:{p[1][0]}>",
                st.fixed_dictionaries({"a": st.none() | p[0][1], "b c": p[1][1]}),
            )
        ),
    )


TYPES = st.recursive(st.sampled_from(list(SCALARS.items())), containers, max_leaves=4)
PIECES = [*'{}[]",:\\ \n-.01', "```", "<think>", "</think>", '"value"', '"a"', "null", "1e999"]
TEXTS = st.text() | st.lists(st.sampled_from([*PIECES, "\ud800", "yes", "NaN"])).map("".join)
