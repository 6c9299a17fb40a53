"""Finding the JSON in what a language model wrote."""

import json
import re
from decimal import Decimal
from typing import Any

from rowcall.returns.faults import Unparsable, shown
from rowcall.returns.scalars import undecorated

MAX_REPLY_CHARACTERS = 4_000_000
MAX_REPLY_DEPTH = 100

_OPENING = re.compile(r"[\[{]")
# The closing quote is optional, so that a cut-off string is passed over once, not once per quote.
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]', re.DOTALL)
_MEANT_AS_JSON = re.compile(r"""[\[{]\s*(?:["'\d\[{-]|\w+\s*:|true|false|null)""")
# Some chat templates write the opening tag themselves. No JSON string holds a line break, so a
# closing tag beside one is not part of an answer.
_LONE_END_OF_THOUGHT = re.compile(r"(?:^|\n)</think>|</think>\r?\n")
_FENCE_LANGUAGE = re.compile(r"\A(?:json\b|(?:text|plaintext)\r?\n(?=.))", re.IGNORECASE)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise Unparsable(f"the key {shown(key)} appears twice")
            seen.add(key)
    return result


def _constant(name: str) -> None:
    raise Unparsable(f"{name} is not a JSON value")


# The standard decoder, because msgspec keeps the last of two equal keys without a sign.
_decode_start = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Decimal, parse_constant=_constant
).raw_decode


def decode(text: str) -> Any:
    """The JSON value that is the whole of `text`, whose depth is known to be within the limit."""
    try:
        value, end = _decode_start(text)
    except json.JSONDecodeError as error:
        raise Unparsable(f"the JSON is not valid: {error.msg}, character {error.pos + 1}") from None
    except Unparsable:
        raise
    except (ValueError, ArithmeticError):
        raise Unparsable("a number has too many digits") from None
    if end < len(text):
        raise Unparsable("text follows the JSON")
    return value


def is_shallow(text: str) -> bool:
    """Whether `text` has too few brackets to pass the depth limit."""
    return len(text) <= MAX_REPLY_DEPTH or text.count("[") + text.count("{") <= MAX_REPLY_DEPTH


def after_reasoning(text: str) -> str:
    text = text.strip()
    if text.startswith("<think>"):
        _, closed, answer = text.partition("</think>")
        if not closed:
            raise Unparsable("the reply ends inside its <think> block, with no answer")
        return answer.strip()
    if end := _LONE_END_OF_THOUGHT.search(text):
        return text[end.end() :].strip()
    return text


def unfenced(text: str) -> str:
    """What stands in the only code fence of `text`; else all of it."""
    parts = text.split("```", 3)
    # A fence in mid-sentence is not the whole answer: "It is not ```positive```".
    if len(parts) != 3 or parts[0].rstrip()[-1:] not in ("", ":", ".", "!"):
        return text
    return _FENCE_LANGUAGE.sub("", parts[1]).strip()


def bracketed_values(text: str) -> dict[str, Any]:
    """The outermost JSON objects and arrays in `text`, by their spelling."""
    found: dict[str, Any] = {}
    position = 0
    while opening := _OPENING.search(text, position):
        position = _end_of_brackets(text, opening.start())
        spelling = text[opening.start() : position]
        is_empty = not spelling[1:-1].strip()
        if spelling not in found and (is_empty or _MEANT_AS_JSON.match(spelling)):
            found[spelling] = decode(spelling)
    return found


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        character = text[token.start()]
        if character in "[{":
            depth += 1
            if depth > MAX_REPLY_DEPTH:
                raise Unparsable(f"the JSON is nested more than {MAX_REPLY_DEPTH} levels deep")
        elif character != '"':
            depth -= 1
            if not depth:
                return token.end()
    raise Unparsable("the JSON is cut off: a bracket is never closed")


def bare_value(text: str) -> Any:
    """The number, boolean or null that `text` spells; else the text without its decoration."""
    text = undecorated(text)
    if not text.startswith(("[", "{")):
        try:
            return decode(text.lower())
        except Unparsable:
            pass
    return text
