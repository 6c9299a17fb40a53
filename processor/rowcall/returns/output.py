"""What the engine needs of the output's type."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from rowcall.returns import replies
from rowcall.returns.containers import Array, Map, Struct, strict_object
from rowcall.returns.faults import Unparsable, expected
from rowcall.returns.scalars import Choice, Text, quoted, undecorated
from rowcall.returns.shape import FUNCTION, REPLY, SERVER, Shape

_WRAPPER = "value"
_FOOTNOTE = re.compile(r"\[\d{1,3}\]")

# OpenAI's limits on a strict schema.
_MAX_PROPERTIES = 5_000
_MAX_LEVELS = 10
_MAX_ENUM_VALUES = 1_000
_MAX_CHARACTERS = 120_000
_LARGE_ENUM, _MAX_LARGE_ENUM_CHARACTERS = 250, 15_000


@dataclass(frozen=True)
class Returns:
    """An output type. A whole answer may always be null, whatever the type says."""

    shape: Shape

    @cached_property
    def arrow_type(self) -> pa.DataType:
        return self.shape.arrow_type

    @cached_property
    def labels(self) -> tuple[str, ...] | None:
        if isinstance(self.shape, Choice) and isinstance(self.shape.base, Text):
            return self.shape.options
        return None

    @cached_property
    def is_text(self) -> bool:
        """Whether any reply is an answer as it stands."""
        return isinstance(self.shape, Text) and not self.shape.notes()

    def response_schema(self) -> dict[str, Any] | None:
        """The schema for strict structured output; None for text and past strict mode's limits."""
        if self.is_text:
            return None
        if isinstance(self.shape, Struct):
            schema = replace(self.shape, nullable=False).schema()
        else:
            schema = strict_object({_WRAPPER: self.shape.schema()})
        return schema if _within_strict_limits(schema) else None

    def instruction(self) -> str:
        """A sentence that asks for the format; empty for text."""
        if self.is_text:
            return ""
        if self.labels:
            notes = f" ({self.shape.notes()})" if self.shape.notes() else ""
            # Of four wordings tried on SmolLM2-360M, this one got the most labels right.
            return f"Reply with only the label{notes}, {_either(self.labels)}, and nothing else."
        if isinstance(self.shape, Array | Map | Struct):
            return f"Answer with only JSON in this form: {self.shape.sketch()}"
        return f"Answer with only {self.shape.sketch()[1:-1]}."

    def read(self, text: str) -> Any:
        """The plain value in a language model's reply, or Unparsable."""
        if text in self._exact_labels:
            return text
        if self.is_text:
            return self.shape.convert(text, REPLY)
        if len(text) > replies.MAX_REPLY_CHARACTERS:
            raise Unparsable(f"the reply is over {replies.MAX_REPLY_CHARACTERS:,} characters long")
        if text.startswith(("{", "[")) and replies.is_shallow(text):
            try:
                return self._from_reply(replies.decode(text))
            except Unparsable:
                pass  # The search finds the same fault, or the answer that follows.
        return self._search(replies.after_reasoning(text))

    def check(self, value: Any) -> Any:
        """The plain form of a Python function's result, or Unparsable."""
        return self._nullable.fit(value, FUNCTION)

    def to_arrow(self, values: Sequence[Any]) -> pa.Array:
        """A column of what `read` and `check` returned."""
        return self.shape.column(values)

    def from_json(self, values: Sequence[Any]) -> tuple[pa.Array, dict[int, str]]:
        """A column of a server's predictions, and the fault of each one that became a null."""
        if (column := self._nullable.bulk(values)) is not None:
            return column, {}
        plain: list[Any] = [None] * len(values)
        faults = {}
        for position, value in enumerate(values):
            try:
                plain[position] = self._nullable.fit(value, SERVER)
            except Unparsable as fault:
                faults[position] = str(fault)
        return self.to_arrow(plain), faults

    @cached_property
    def _nullable(self) -> Shape:
        return replace(self.shape, nullable=True)

    @cached_property
    def _exact_labels(self) -> frozenset[str]:
        return frozenset(self.labels or ())

    @cached_property
    def _may_be_wrapped(self) -> bool:
        return not (isinstance(self.shape, Struct) and _WRAPPER in self.shape.names)

    def _from_reply(self, value: Any) -> Any:
        if type(value) is dict and len(value) == 1 and _WRAPPER in value and self._may_be_wrapped:
            try:
                return self._nullable.fit(value[_WRAPPER], REPLY)
            except Unparsable:
                # A map may have one entry, named like the wrapper.
                if not isinstance(self.shape, Map):
                    raise
        return self._nullable.fit(value, REPLY)

    def _search(self, text: str) -> Any:
        if not text:
            raise Unparsable("the reply is empty")
        # Before any JSON, because a label may hold brackets or be the word null.
        if isinstance(self.shape, Choice) and (label := self.shape.label_in(text)):
            return label
        if isinstance(self.shape, Text) and f'"{_WRAPPER}"' not in text:
            return self._from_reply(_unquoted(replies.unfenced(text)))
        candidates = [
            value
            for spelling, value in replies.bracketed_values(text).items()
            if isinstance(self.shape, Array) or not _FOOTNOTE.fullmatch(spelling)
        ]
        if not candidates:
            return self._from_bare(replies.unfenced(text))
        first, *others = map(self._from_reply, candidates)
        if any(other != first for other in others):
            raise Unparsable("the reply holds more than one JSON value")
        return first

    def _from_bare(self, text: str) -> Any:
        if isinstance(self.shape, Choice) and (label := self.shape.label_in(text)):
            return label
        value = replies.bare_value(text)
        if value is not None and isinstance(self.shape, Array | Map | Struct):
            raise expected(f"{self.shape.noun} in JSON", text)
        if value is not None and self.shape.keywords()["type"] == "string":
            value = undecorated(text)  # Base64 may look like a number.
        return self._from_reply(value)


def _either(labels: Sequence[str]) -> str:
    if any("," in label or " or " in label for label in labels):
        labels = list(map(quoted, labels))
    return " or ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))


def _unquoted(text: str) -> Any:
    if text == "null" or text.startswith('"'):
        try:
            return replies.decode(text)
        except Unparsable:
            pass
    return text


def _parts(schema: dict[str, Any], level: int) -> Iterator[tuple[dict[str, Any], int]]:
    """Every schema within `schema`, with the number of objects and arrays open at it."""
    level += schema.get("type") in ("object", "array")
    yield schema, level
    items = [schema["items"]] if "items" in schema else []
    for part in (*items, *schema.get("anyOf", ()), *schema.get("properties", {}).values()):
        yield from _parts(part, level)


def _within_strict_limits(schema: dict[str, Any]) -> bool:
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
