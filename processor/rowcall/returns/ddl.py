"""Spark's DDL for types, read without a JVM."""

import re
from dataclasses import replace
from difflib import get_close_matches

from rowcall.returns.containers import Array, Map, Member, Struct
from rowcall.returns.numbers import Fixed, Float, Integer
from rowcall.returns.rules import Rule
from rowcall.returns.scalars import Binary, Boolean, Text
from rowcall.returns.shape import Shape, check_depth
from rowcall.returns.times import Date, Timestamp

_TOKEN = re.compile(
    r"""(?P<comment> --[^\n]* | /\*.*?\*/ )
    | \w+ | `(?:[^`]|``)*` | '(?:[^'\\]|\\.|'')*' | "(?:[^"\\]|\\.|"")*"
    | (?P<unclosed> ['"`] | /\* ) .*  # takes the rest, so that it is searched only once
    | \S""",
    re.DOTALL | re.VERBOSE,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "%": r"\%", "_": r"\_"}
_SIMPLE: dict[str, Shape] = {
    name: shape
    for names, shape in {
        "string": Text(),
        "boolean": Boolean(),
        "binary": Binary(),
        "tinyint byte": Integer(8),
        "smallint short": Integer(16),
        "int integer": Integer(32),
        "bigint long": Integer(64),
        "float real": Float(32),
        "double": Float(64),
        "date": Date(),
        "timestamp timestamp_ltz": Timestamp(zoned=True),
        "timestamp_ntz": Timestamp(zoned=False),
    }.items()
    for name in names.split()
}
_DECIMALS = ("decimal", "dec", "numeric")
_SIZED_TEXTS = ("varchar", "char", "character")
_TYPE_NAMES = (*_SIMPLE, *_DECIMALS, *_SIZED_TEXTS, "array", "map", "struct")
_UNSUPPORTED = ("interval", "variant", "void", "time", "geometry", "geography")
_USUAL_SLIPS = {"str": "string", "text": "string", "number": "double", "list": "array",
                "dict": "map", "datetime": "timestamp", "bytes": "binary"}  # fmt: skip


def shape_of_ddl(text: str) -> Shape:
    """The shape of one type, such as `array<int>`, or of fields, such as `a int, b string`."""
    return _Parser(text).whole()


def _unescaped(code: str) -> str:
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, code)


class _Parser:
    def __init__(self, text: str) -> None:
        found = (match for match in _TOKEN.finditer(text) if not match["comment"])
        self.tokens = [(match["unclosed"] or match[0], match.start()) for match in found]
        # Empty tokens mark the end, as far as the parser looks ahead.
        self.tokens += [("", len(text))] * 2
        self.index = 0

    def whole(self) -> Shape:
        # A field may be named like a type, as in `date date`; the second token tells.
        if self.tokens[1][0].lower() in ("", "<", "(", "not", "collate", "with", "without"):
            shape = self._qualified(self._type(0))
        else:
            shape = self._fields(0)
        if self._next:
            raise self._unexpected("a comma or the end" if isinstance(shape, Struct) else "the end")
        return shape

    @property
    def _next(self) -> str:
        return self.tokens[self.index][0]

    def _take(self) -> str:
        self.index += 1
        return self.tokens[self.index - 1][0]

    def _accept(self, token: str) -> bool:
        found = self._next.lower() == token
        self.index += found
        return found

    def _require(self, *tokens: str) -> None:
        for token in tokens:
            if not self._accept(token):
                raise self._unexpected(repr(token))

    def _error(self, problem: str) -> ValueError:
        position = self.tokens[self.index][1] + 1
        return ValueError(f"`returns` is not a valid type at character {position}: {problem}.")

    def _unexpected(self, wanted: str) -> ValueError:
        return self._error(
            f"expected {wanted}, found {repr(self._next) if self._next else 'the end'}"
        )

    def _fields(self, depth: int) -> Shape:
        members = [self._field(depth)]
        while self._accept(","):
            members.append(self._field(depth))
        try:
            return Struct(tuple(members))
        except ValueError as error:
            raise self._error(str(error)) from None

    def _field(self, depth: int) -> Member:
        if not re.match(r"\w|`.", self._next, re.S):
            raise self._unexpected("a field's name")
        name = self._take()
        if name.startswith("`"):
            name = name[1:-1].replace("``", "`")
        self._accept(":")
        return Member(name, self._qualified(self._type(depth + 1)))

    def _qualified(self, shape: Shape) -> Shape:
        while True:
            if self._accept("not"):
                self._require("null")
                shape = replace(shape, nullable=False)
            elif self._accept("comment"):
                shape = replace(shape, description=self._string())
            else:
                return shape

    def _string(self) -> str:
        if len(self._next) < 2 or self._next[0] not in "'\"":
            raise self._unexpected("a comment in quotes")
        token = self._take()
        escape = rf"\\(u[0-9a-fA-F]{{4}}|.)|{token[0]}({token[0]})"
        text = re.sub(escape, lambda match: _unescaped(match[1] or match[2]), token[1:-1])
        # Spark spells a character past U+FFFF as two escapes.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _number(self) -> int:
        if not re.fullmatch(r"[0-9]{1,10}", self._next):
            raise self._unexpected("a number")
        return int(self._take())

    def _type(self, depth: int) -> Shape:
        check_depth(depth)
        if self._next.lower() not in _TYPE_NAMES:
            raise self._unknown_type()
        name = self._take().lower()
        if name == "string" and self._accept("collate") and self._next:
            self._take()  # A collation orders text; it does not change it.
        if name == "timestamp" and self._accept("with"):
            self._require("local", "time", "zone")
        elif name == "timestamp" and self._accept("without"):
            self._require("time", "zone")
            name = "timestamp_ntz"
        if name in _SIMPLE:
            return _SIMPLE[name]
        if name in _DECIMALS:
            return self._decimal()
        if name in _SIZED_TEXTS:
            self._require("(")
            length = self._number()
            self._require(")")
            return Text(rules=(Rule("maxLength", length),))
        self._require("<")
        if name == "struct":
            shape = self._fields(depth)
        elif name == "array":
            shape = Array(self._type(depth + 1))
        else:
            key = self._type(depth + 1)
            self._require(",")
            shape = Map(key, self._type(depth + 1))
        self._require(">")
        return shape

    def _decimal(self) -> Shape:
        precision, scale = 10, 0
        if self._accept("("):
            precision = self._number()
            scale = self._number() if self._accept(",") else 0
            self._require(")")
        try:
            return Fixed(precision, scale)
        except ValueError as error:
            raise self._error(str(error)) from None

    def _unknown_type(self) -> ValueError:
        word = self._next.lower()
        if not re.match(r"\w", word):
            hint = "a type (labels go in a list, and a name with spaces in backticks)"
            return self._unexpected(hint)
        if word in _UNSUPPORTED:
            return self._error(f"an answer cannot be of type {word}. Use string")
        nearest = _USUAL_SLIPS.get(word) or next(iter(get_close_matches(word, _TYPE_NAMES, 1)), "")
        advice = f"The nearest is {nearest}" if nearest else f"Use one of {', '.join(_TYPE_NAMES)}"
        return self._error(f"{self._next!r} is not a type. {advice}")
