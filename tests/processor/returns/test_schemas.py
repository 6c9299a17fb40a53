"""What a JSON schema lets through, beside the jsonschema package."""

import json

from hypothesis import given, reject, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from rowcall.returns import Unparsable, parse_returns

SMALL = st.integers(0, 3)
NUMBERS = st.sampled_from([-1, 0, 1, 2, 3, -0.0, 0.5, 1.5, 2.0])
WORDS = st.text("ab東", max_size=3)


def schema(kind, required=(), **optional):
    return st.fixed_dictionaries({"type": st.just(kind), **dict(required)}, optional=optional)


def numeric(kind, values):
    bounds = dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), NUMBERS)
    steps = st.sampled_from([2, 0.5])
    return schema(kind, multipleOf=steps, enum=st.lists(values, min_size=1), **bounds)


def containers(inner):
    sizes = {"minProperties": SMALL, "maxProperties": SMALL}
    fields = {"properties": st.fixed_dictionaries({"a": inner, "b": inner})}
    return st.one_of(
        schema(
            "array", {"items": inner}, minItems=SMALL, maxItems=SMALL, uniqueItems=st.booleans()
        ),
        schema("object", {"additionalProperties": inner}, propertyNames=TEXT, **sizes),
        schema("object", fields | {"required": st.just(["a", "b"])}),
        st.fixed_dictionaries(
            {"anyOf": st.tuples(inner, st.just({"type": "null"})).map(list)},
            optional={"minimum": NUMBERS, "maxLength": SMALL, "minItems": SMALL},
        ),
    )


PATTERNS = st.sampled_from(["a", "^a", "^[ab]*$", r"^\w{2}$"])
TEXT = schema(
    "string", minLength=SMALL, maxLength=SMALL, pattern=PATTERNS, enum=st.lists(WORDS, min_size=1)
)
SCALARS = numeric("integer", SMALL) | numeric("number", NUMBERS) | TEXT | schema("boolean")
SCHEMAS = st.recursive(SCALARS, containers, max_leaves=3)


def near(part):
    """Values of the right outline, which may break any rule."""
    match part:
        case {"anyOf": [inner, _]}:
            return near(inner) | st.none()
        case {"items": inner}:
            return st.lists(near(inner), max_size=3)
        case {"additionalProperties": inner}:
            return st.dictionaries(WORDS, near(inner), max_size=3)
        case {"properties": members}:
            return st.fixed_dictionaries({name: near(each) for name, each in members.items()})
        case {"type": "string"}:
            return WORDS
    return NUMBERS | st.sampled_from([True, "1", None])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(SCHEMAS, st.data())
def test_a_value_fits_if_and_only_if_the_schema_allows_it(part, data):
    whole = {"type": "object", "properties": {"x": part}, "required": ["x"]}
    try:
        returns = parse_returns(whole)
    except ValueError:
        reject()
    for value in data.draw(st.lists(near(part), min_size=5, max_size=5)):
        try:
            fits = bool(returns.read(json.dumps({"x": value})))
        except Unparsable:
            fits = False
        assert fits == Draft202012Validator(whole).is_valid({"x": value})
