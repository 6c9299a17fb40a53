"""A pydantic class's own rules run on each answer."""

import json
import pickle
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    RootModel,
    StringConstraints,
    WrapValidator,
    create_model,
    field_validator,
    model_validator,
)

from rowcall import ConfigError, Processor
from rowcall.returns import Unparsable, parse_returns, storable_returns


class Span(BaseModel, strict=True):
    start: int = Field(ge=1, alias="Start")
    end: int

    @field_validator("start")
    @classmethod
    def from_zero(cls, start):
        return start - 1

    @model_validator(mode="after")
    def in_order(self):
        if self.end < self.start:
            raise ValueError("end comes before start")
        return self


class Team(Enum):
    SALES = "sales"


class Stamped(BaseModel):
    a: int

    def model_post_init(self, context):
        self.a += 1


def field(kind, *marks, default=...):
    return create_model("M", a=(Annotated[(kind, *marks)] if marks else kind, default))


SAME = AfterValidator(lambda value: value)
ID = str(UUID(int=1))
SPAN, SHIFTED = {"start": 1, "end": 2}, {"start": 0, "end": 2}


@pytest.mark.parametrize(
    ("model", "sent", "value"),
    [
        (field(list[Span]), [SPAN], [SHIFTED]),
        (field(Span, WrapValidator(lambda value, inner: inner(value))), SPAN, SHIFTED),
        (field(dict[int, Span]), [{"key": 3, "value": SPAN}], [(3, SHIFTED)]),
        (field(dict[int, Span]), {"3": SPAN}, [(3, SHIFTED)]),
        (field(int, BeforeValidator(lambda text: text.split()[0])), "5 stars", 5),
        (field(str, StringConstraints(to_lower=True, strip_whitespace=True)), " X ", "x"),
        (field(Team, SAME), "Sales.", "sales"),
        (field(bytes, AfterValidator(lambda data: data[::-1])), "AP+A", b"\x80\xff\x00"),
        (field(Decimal, Field(decimal_places=2), SAME), 0.1, Decimal("0.10")),
        (field(float, AfterValidator(lambda number: number * 0.5)), 0.5, 0.25),
        (field(date, Field(ge=date(2024, 1, 1))), "2024-01-02", date(2024, 1, 2)),
        (field(UUID, SAME), ID, ID),
        (field(int, SAME, default=Field(default_factory=lambda: 7)), None, 7),
        (field(int | None, SAME, default=7), None, None),
        (Stamped, 1, 2),
    ],
)
def test_the_column_holds_what_the_class_makes_of_an_answer(model, sent, value):
    returns = parse_returns(model)
    read = returns.read(f"Here:\n```json\n{json.dumps({'a': sent})}\n```")
    assert returns.to_arrow([read, returns.read("null")]).to_pylist() == [{"a": value}, None]
    if isinstance(sent, int | float | list):
        assert returns.from_json([{"a": sent}])[0].to_pylist() == [{"a": value}]


@pytest.mark.parametrize(
    ("model", "sent", "fault"),
    [
        (field(list[Span]), [{"start": 5, "end": 2}], "in 'a': in item 1: end comes before start"),
        (field(Span), {"start": 0, "end": 2}, "greater than or equal to 1"),
        (field(int, SAME), True, "whole number"),
        (field(int, AfterValidator(lambda number: 1 // number)), 0, "raised ZeroDivisionError"),
        (field(int, AfterValidator(str)), 1, "whole number"),
        (field(date, Field(ge=date(2024, 1, 1))), "2023-01-01", "2024-01-01"),
    ],
)
def test_what_the_class_refuses_is_a_fault(model, sent, fault):
    with pytest.raises(Unparsable, match=fault):
        parse_returns(model).read(json.dumps({"a": sent}))


def test_a_bare_answer_is_validated_too():
    assert parse_returns(RootModel[Annotated[str, AfterValidator(str.upper)]]).read("a") == "A"
    only_b = RootModel[Annotated[Literal["a", "b"], AfterValidator(lambda label: "b")]]
    assert parse_returns(only_b).read("a") == "b"


def test_a_model_is_told_the_validators_message_and_asked_again():
    def model(prompt):
        return json.dumps(SPAN if "end comes before start" in prompt else {"start": 9, "end": 2})

    endpoint = {"kind": "function", "function": model}
    processor = Processor(endpoint=endpoint, prompt="{text}", returns=Span)
    assert pickle.loads(pickle.dumps(processor)).predict(text="a") == SHIFTED


def test_a_functions_result_is_validated_once_and_never_coerced():
    returns = parse_returns(Span)
    assert returns.check(SPAN) == returns.check(Span(Start=1, end=2)) == SHIFTED
    with pytest.raises(Unparsable, match="whole number"):
        returns.check({"start": "1", "end": 2})


def test_a_changed_validator_reuses_no_result():
    rows = pd.DataFrame({"x": [1]})
    endpoint = {"kind": "function", "function": lambda x: {"a": x}}
    first = Processor(endpoint=endpoint, returns=field(int, AfterValidator(lambda a: a + 1)))
    second = first.replace(returns=field(int, AfterValidator(lambda a: a + 2)))
    assert [each(rows).output[0] for each in (first, second)] == [{"a": 2}, {"a": 3}]


def test_the_base_class_is_refused():
    with pytest.raises(ConfigError, match="subclass of BaseModel"):
        Processor(model="m", returns=BaseModel)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["key", "value", "1"]), inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(JSON)
@pytest.mark.parametrize("kind", [dict[int, list[date]], list[Decimal], Span | None])
def test_any_reply_gives_a_value_or_a_fault(kind, anything):
    returns = parse_returns(field(kind, BeforeValidator(lambda value: value)))
    with suppress(Unparsable):
        assert len(returns.to_arrow([returns.read(json.dumps({"a": anything}))])) == 1


def test_validators_are_not_lost_on_the_way_to_a_registry():
    with pytest.raises(ConfigError, match="validators of Span would be lost"):
        storable_returns(Span)
