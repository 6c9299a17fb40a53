import pytest

from rowcall.returns import Unparsable, parse_returns

LABELS = ["positive", "negative"]
SCORE = {"type": "number", "minimum": 0, "exclusiveMaximum": 1, "multipleOf": 0.1}


@pytest.mark.parametrize(
    ("form", "reply", "value"),
    [
        (LABELS, ' **"Positive".**\n', "positive"),
        (LABELS, '{"value": "NEGATIVE"}', "negative"),
        (LABELS, '<think>{"value": "negative"}?</think>positive', "positive"),
        (LABELS, "negative, or not?\n</think>\n\npositive", "positive"),
        (LABELS, "```\npositive\n```", "positive"),
        (LABELS, "null", None),
        (["null", "[x]", "U.S."], "Null.", "null"),
        (["null", "[x]", "U.S."], "[X]", "[x]"),
        (["null", "[x]", "U.S."], "u.s", "U.S."),
        (["us", "US"], "US.", "US"),
        (["text", "image"], "```text\n```", "text"),
        ([1, 2, 3], "2.", 2),
        ("string", " ```{``` ", " ```{``` "),
        ("varchar(3)", '{"value": "abc"}', "abc"),
        ("varchar(3)", "123", "123"),
        ("boolean", "True.", True),
        ("int", "Here it is:\n```json\n7\n```", 7),
        ("int", "7.0", 7),
        ("long", '{"value": 9007199254740993.0}', 9007199254740993),
        ("decimal(22,2)", "12345678901234567890.12", "12345678901234567890.12"),
        ("date", "1970-01-02.", 1),
        ("timestamp", "1970-01-01T01:00+01:00", 0),
        ("binary", "1234", b"\xd7m\xf8"),
        ("a int", 'Sure [see below]:\n```json\n{"a": 1}\n```\nAs in [1].', {"a": 1}),
        ("a int", '{"a": 1} so {"a":1}', {"a": 1}),
        ("a int", '{"value": {"a": null}}', {"a": None}),
        ("a int", '{"a": 1, "why": "because"}', {"a": 1}),
        ("a string", 'So: {"a": "} </think> [1"}', {"a": "} </think> [1"}),
        ("value int", '{"value": 1}', {"value": 1}),
        ("array<int>", "None found: []", []),
        ("map<string,int>", '{"value": 1}', [["value", 1]]),
        ("map<int,int>", '{"value": [{"key": 1, "value": 2}]}', [[1, 2]]),
        (SCORE, "0.3", 0.3),
    ],
)
def test_a_reply_is_read(form, reply, value):
    assert parse_returns(form).read(reply) == value


@pytest.mark.parametrize(
    ("form", "reply", "fault"),
    [
        (LABELS, "not positive", "expected one of 'positive', 'negative', got 'not positive'"),
        (LABELS, "It is not ```positive```", "expected one of"),
        (LABELS, "positive?", "expected one of"),
        (LABELS, "<think>positive", "no answer"),
        (LABELS, " ", "empty"),
        (["us", "US"], "Us", "expected one of"),
        ("int", "1.5", "whole number"),
        ("int", "true", "whole number"),
        ("int", "2147483648", "to 2147483647"),
        ("int", "1e999999999", "to 2147483647"),
        ("float", "1e39", "32-bit"),
        ("double", "1e999", "64-bit"),
        ("a double", '{"a": NaN}', "NaN"),
        ("decimal(3,2)", "0.125", "2 after it"),
        ("decimal(3,2)", "10", "1 digits before"),
        ("date", "2023-02-29", "YYYY-MM-DD"),
        ("timestamp", "2024-01-01T00:00:00", "with its UTC offset"),
        ("a int", '{"a": 1} or {"a": 2}', "more than one"),
        ("a int", '{"a": 1} or {"a": ', "cut off"),
        ("a int", '{"rows": [{"a": 1}, ', "cut off"),
        ("a int", '{"rows": {"a": 1},}', "not valid"),
        ("a int", '{"a": 1, "a": 2}', "'a' appears twice"),
        ("a int, b int", '{"a": 1}', "'b' is missing"),
        ("a int not null", '{"a": null}', "got null"),
        ("a array<int>", '{"a": [1, "2"]}', "in 'a': in item 2: expected a whole number"),
        ("a string", r'{"a": "\ud800"}', "surrogate"),
        ("map<int,int>", '{"1": 1, "1.0": 2}', "twice"),
        ("varchar(2)", "abc", "at most 2 characters"),
        (SCORE, "1", "less than 1"),
        (SCORE, "0.25", "multiple of 0.1"),
        ({"type": "string", "pattern": "^(a+)+$"}, "a" * 99 + "b", "matches"),
    ],
)
def test_nothing_is_guessed(form, reply, fault):
    with pytest.raises(Unparsable, match=fault):
        parse_returns(form).read(reply)


@pytest.mark.parametrize(
    ("unit", "count", "fault"),
    [
        ("[", 10**6, "100 levels"),
        ("a", 4_000_001, "4,000,000 characters"),
        ('{"\\', 10**5, "cut off|levels"),
        ("[a] ", 10**5, "expected an array"),
        ("9", 10**6, "expected an array"),
    ],
)
def test_huge_replies_get_a_short_fault(unit, count, fault):
    with pytest.raises(Unparsable, match=fault) as caught:
        parse_returns("array<int>").read(unit * count)
    assert len(str(caught.value)) < 200
