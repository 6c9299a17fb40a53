import pickle
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Literal
from uuid import UUID

import pyarrow as pa
import pytest
from pydantic import BaseModel, Field, HttpUrl, NaiveDatetime, create_model

from rowcall.returns import Unparsable, parse_returns, returns_of


class Team(Enum):
    BILLING = "billing"
    OTHER = "other"


class Line(BaseModel):
    price: Decimal = Field(max_digits=6, decimal_places=2, ge=0)


class Ticket(BaseModel):
    team: Team = Field(description="Who takes it")
    level: Literal[1, 2] | None
    lines: list[Line] = Field(max_length=2)
    counts: dict[int, float]
    id: UUID
    due: date | None = None
    seen: NaiveDatetime | None = None
    tries: int = 3


class Tree(BaseModel):
    children: list["Tree"]


def test_a_pydantic_class_gives_its_columns_and_takes_its_instances():
    returns = parse_returns(Ticket)
    assert returns.arrow_type == (
        parse_returns(
            "team string, level long, lines array<struct<price: decimal(6,2)>>, "
            "counts map<long,double>, id string, due date, seen timestamp_ntz, tries long"
        ).arrow_type
    )
    given = {"level": 2, "lines": [{"price": Decimal("0.10")}], "id": str(UUID(int=1))}
    seen = {"seen": datetime(2024, 1, 2, 3)}
    ticket = Ticket(team="other", counts={1: 2}, **given, **seen)
    assert returns.to_arrow([returns.check(ticket)]).to_pylist() == [
        given | seen | {"team": "other", "counts": [(1, 2.0)], "due": None, "tries": 3}
    ]


def test_a_key_that_is_left_out_takes_its_default():
    made = Field(default_factory=list)
    returns = parse_returns(
        create_model("M", a=(int, 3), b=(list[HttpUrl], made), c=(bytes, b"abcd"))
    )
    assert returns.read("{}") == {"a": 3, "b": [], "c": b"abcd"}
    with pytest.raises(Unparsable, match="'A' is not expected"):
        returns.read('{"A": 1}')


def test_it_pickles_without_the_class():
    returns = parse_returns(Ticket)
    assert b"Ticket" not in pickle.dumps(returns)
    assert {pickle.loads(pickle.dumps(returns))} == {returns}


def test_the_schema_is_strict_and_keeps_descriptions():
    def objects(schema):
        if isinstance(schema, dict) and schema.get("type") == "object":
            yield schema
        for part in schema.values() if isinstance(schema, dict) else schema:
            if isinstance(part, dict | list):
                yield from objects(part)

    schema = parse_returns(Ticket).response_schema()
    assert schema["properties"]["team"]["description"] == "Who takes it"
    found = list(objects(schema))
    assert len(found) == 3
    for part in found:
        assert part["additionalProperties"] is False
        assert part["required"] == list(part["properties"])


def test_labels_and_text():
    labels, text = parse_returns(["yes", "no"]), parse_returns("STRING")
    assert (labels.labels, labels.is_text) == (("yes", "no"), False)
    assert labels.response_schema()["properties"] == {
        "value": {"type": "string", "enum": ["yes", "no"]}
    }
    assert "yes or no" in labels.instruction()
    assert '"a, b" or "c"' in parse_returns(["a, b", "c"]).instruction()
    assert (text.is_text, text.response_schema(), text.instruction()) == (True, None, "")


@pytest.mark.parametrize(
    "form",
    [
        [str(n) for n in range(1001)],
        [f"{n:060}" for n in range(251)],
        "array<" * 10 + "int" + ">" * 10,
        ", ".join(f"f{n} int" for n in range(5001)),
    ],
    ids=["labels", "long labels", "levels", "fields"],
)
def test_there_is_no_schema_past_strict_limits(form):
    assert parse_returns(form).response_schema() is None


def doubling(levels):
    definitions = {
        str(n): {"properties": {name: {"$ref": f"#/$defs/{n + 1}"} for name in "ab"}}
        for n in range(levels)
    }
    return {"$defs": definitions | {str(levels): {"type": "string"}}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("a int, b strng", "character 10: 'strng' is not a type. The nearest is string"),
        ("array<int", "expected '>', found the end"),
        ("positive, negative", "labels go in a list"),
        ("", "expected a type"),
        ("a int, A int", "two fields are named 'a'"),
        ("decimal(39,2)", "precision"),
        ("a variant", "cannot be of type variant"),
        ("array<" * 40, "32 levels"),
        ([], "at least one"),
        (["a", 1], "all text"),
        ([True, False], "in quotes"),
        (int, "not the class int"),
        (Tree, "recursive"),
        ({"properties": {"a": {"$ref": "#"}}}, "recursive"),
        (create_model("M", a=(int | str, ...)), "at a: a column has one type"),
        (create_model("M", a=(Any, ...)), "at a: it needs exactly one type"),
        (create_model("M", a=(dict, ...)), "at a"),
        ({"$ref": "other.json"}, "names nothing"),
        ({"type": "string", "pattern": "(?=a)"}, "look-around"),
        ({"type": "integer", "minimum": "1"}, "must be a number"),
        ({"type": "number", "multipleOf": 10**400}, "must be a number"),
        ({"type": "string", "pattern": "\ud800"}, "surrogate"),
        ({"minimum": 5, "anyOf": [{"type": "integer", "minimum": 1}]}, "minimum is given twice"),
        ({"properties": {"a": {"type": "string"}}, "minProperties": 1}, "not supported"),
        ({"type": "object", "required": ["a"], "additionalProperties": {}}, "'a' is required"),
        ("a int comment " + "'\\" * 100_000, "a comment in quotes"),
        (doubling(25), "20,000 parts"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_a_column_is_refused(form, message):
    with pytest.raises(ValueError, match=message):
        parse_returns(form)


def test_a_signature_is_widened_to_what_spark_takes():
    kind = pa.struct({"a": pa.list_(pa.uint8(), 2), "b": pa.uint64(), "c": pa.timestamp("ns")})
    widened = parse_returns("a array<short>, b decimal(20), c timestamp_ntz")
    assert returns_of(kind).arrow_type == widened.arrow_type
    with pytest.raises(ValueError, match="State its type with `returns`"):
        returns_of(pa.duration("s"))
