"""Reads what a model server sent back, whichever protocol carried it."""

import json
import re
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import types

from rowcall_connectors.serving.casts import is_list
from rowcall_connectors.serving.signature import ANY
from rowcall_connectors.status import failure_of, message_of
from rowcall_connectors.wire import Failure, Response

# A scoring server prints the rows and the schema first, and the cause last.
_BEFORE_THE_CAUSE = re.compile(r"Failed to (predict|enforce schema of) data (.*( |\\n)Error: )?")


def decode_json(text: bytes | str) -> Any:
    """Python servers write bare NaN and Infinity, which only the slower parser reads."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return json.loads(text)


def refusal(response: Response) -> Failure:
    """Told by the status alone, since the text may quote rows that say anything."""
    if response.status in (400, 422):
        text = _BEFORE_THE_CAUSE.sub("", response.body.decode(errors="replace"), count=1)
        return Failure("rejected", f"HTTP {response.status}: {message_of(text.encode())}")
    if response.status == 504:
        return Failure("timeout", "HTTP 504: the server stopped waiting for the model.")
    return failure_of(response)


def by_row(columns: dict[str, Sequence[Any]], sent: int) -> Sequence[Any]:
    """Records, or else a column of the wrong length, whose count the engine reports."""
    for column in columns.values():
        if len(column) != sent:
            return column
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def fitted(values: Sequence[Any], wanted: pa.DataType | None, name: str | None) -> Sequence[Any]:
    """Takes off or adds the wrapping that pandas and NumPy decide, and the signature does not.

    `name` is that of the model's only output. `wanted` is ANY if the values are to stay whole.
    """
    first = next((value for value in values if value is not None), None)
    members = [field.name for field in wanted] if wanted and types.is_struct(wanted) else []
    try:
        if isinstance(first, dict) and len(first) == 1:
            [key] = first
            holds_objects = bool(members) or wanted == ANY or (wanted and types.is_map(wanted))
            if key not in members and (key == name or not holds_objects):
                return _only_values(values, key)
        elif isinstance(first, list) and wanted not in (None, ANY) and not is_list(wanted):
            if len(first) == len(members):
                return [dict(zip(members, row, strict=True)) for row in values]
            if len(first) == 1 and not types.is_map(wanted):
                return _only_values(values, 0)
        elif len(members) == 1 and not isinstance(first, dict):
            return [None if value is None else {members[0]: value} for value in values]
    except (TypeError, ValueError, LookupError):
        pass  # the rows differ, so each is judged as it came
    return values


def _only_values(values: Sequence[Any], key: str | int) -> Sequence[Any]:
    if set(map(len, values)) != {1} or len(set(map(type, values))) != 1:
        raise ValueError
    return list(map(itemgetter(key), values))
