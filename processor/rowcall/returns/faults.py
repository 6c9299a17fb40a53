"""How a value that does not fit is reported."""

from decimal import Decimal
from typing import Any

_SHOWN_CHARACTERS = 60


class Unparsable(ValueError):  # noqa: N818 - named after the row error that it becomes
    """An answer that does not fit `returns`. The message is short enough to quote to a model."""

    def inside(self, step: str) -> "Unparsable":
        """The same fault, as seen from the struct, array or map that holds the value."""
        return Unparsable(f"in {step}: {self}")


def expected(what: str, value: Any) -> Unparsable:
    return Unparsable(f"expected {what}, got {shown(value)}")


def shown(value: Any) -> str:
    """A value in a few words, safe to encode whatever it holds."""
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    if isinstance(value, str):
        return repr(value[:_SHOWN_CHARACTERS]) + "..." * (len(value) > _SHOWN_CHARACTERS)
    if not isinstance(value, int | float | Decimal):
        return f"a value of type {type(value).__name__}"
    if isinstance(value, int) and value.bit_length() > 256:
        return "a very long number"
    text = str(value)
    return text[:_SHOWN_CHARACTERS] + "..." * (len(text) > _SHOWN_CHARACTERS)
