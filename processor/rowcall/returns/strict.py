"""What strict structured output asks of a JSON schema."""

from collections.abc import Iterator
from typing import Any

# OpenAI's limits on a strict schema.
_MAX_PROPERTIES = 5_000
_MAX_LEVELS = 10
_MAX_ENUM_VALUES = 1_000
_MAX_CHARACTERS = 120_000
_LARGE_ENUM, _MAX_LARGE_ENUM_CHARACTERS = 250, 15_000


def strict_object(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _parts(schema: dict[str, Any], level: int) -> Iterator[tuple[dict[str, Any], int]]:
    """Every schema within `schema`, with the number of objects and arrays open at it."""
    level += schema.get("type") in ("object", "array")
    yield schema, level
    items = [schema["items"]] if "items" in schema else []
    for part in (*items, *schema.get("anyOf", ()), *schema.get("properties", {}).values()):
        yield from _parts(part, level)


def within_strict_limits(schema: dict[str, Any]) -> bool:
    parts = list(_parts(schema, 0))
    names = [name for part, _ in parts for name in part.get("properties", ())]
    enums = [list(map(str, part["enum"])) for part, _ in parts if "enum" in part]
    return (
        max(level for _, level in parts) <= _MAX_LEVELS
        and len(names) <= _MAX_PROPERTIES
        and sum(map(len, enums)) <= _MAX_ENUM_VALUES
        and sum(len("".join(texts)) for texts in (names, *enums)) <= _MAX_CHARACTERS
        and all(
            len(enum) <= _LARGE_ENUM or len("".join(enum)) <= _MAX_LARGE_ENUM_CHARACTERS
            for enum in enums
        )
    )
