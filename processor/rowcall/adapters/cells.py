"""Python's values, as a pandas column holds them, in Arrow and with nothing changed."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa

from rowcall_connectors.errors import ConfigError
from rowcall_prompts import as_text

_MOST_KEYS = 1000
_LEVELS_SEARCHED = 20
_LARGE = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}


def to_array(values: Any, name: str) -> pa.Array:
    if _has_too_many_keys(values):
        return each_as_text(values, name)
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return each_as_text(values, name)
    if _was_merged(values, array.type):
        return each_as_text(values, name)
    if isinstance(array, pa.ChunkedArray):
        # One array of the usual kind holds at most 2 GiB.
        return array.cast(_LARGE.get(array.type, array.type)).combine_chunks()
    return array


def _has_too_many_keys(values: Any) -> bool:
    """As a struct, each row would get every other row's keys, and memory would grow as rows²."""
    if getattr(values, "dtype", object) != object:  # noqa: E721 - a dtype, not a class
        return False
    keys: set[object] = set()
    level = list(values)
    for _ in range(_LEVELS_SEARCHED):
        level = list({id(each): each for each in level if isinstance(each, dict | list)}.values())
        dicts = [each for each in level if isinstance(each, dict)]
        lists = [each for each in level if isinstance(each, list) and each]
        keys.update(*dicts)
        level = [value for each in dicts for value in each.values()]
        level += (item for each in lists if isinstance(each[0], dict | list) for item in each)
    return len(keys) > _MOST_KEYS


def _was_merged(values: Any, found: pa.DataType) -> bool:
    """Arrow cuts times that follow a date, reads text beside bytes as bytes, and assumes zones."""
    if getattr(values, "dtype", object) != object:  # noqa: E721 - a dtype, not a class
        return False
    if pa.types.is_binary(found):
        return any(isinstance(value, str) for value in values)
    if not pa.types.is_temporal(found):
        return False
    times = (value for value in values if isinstance(value, datetime) and value is not pd.NaT)
    zoned = {value.tzinfo is not None for value in times}
    return len(zoned) > (0 if pa.types.is_date(found) else 1)


def has_gaps(array: pa.Array) -> bool:
    """Whether Arrow may have given a dict the keys of others, with nulls."""
    if pa.types.is_list(array.type):
        return has_gaps(array.flatten())
    members = array.flatten() if pa.types.is_struct(array.type) else []
    return any(each.null_count > array.null_count or has_gaps(each) for each in members)


def each_as_text(values: Iterable[Any], name: str) -> pa.Array:
    """A column such as ["a", 7], as spreadsheets give, has no one type but each cell has a text."""
    texts = []
    for position, value in enumerate(values):
        try:
            texts.append(_json_of(value) if isinstance(value, dict | list) else _text_of(value))
        except (pa.ArrowException, OverflowError, RecursionError, TypeError, ValueError):
            raise ConfigError(
                f"The column {name!r} holds a {type(value).__name__} that cannot be sent, at "
                f"position {position}. Convert it to valid text first."
            ) from None
    return pa.array(texts, pa.large_string())


def _text_of(value: Any) -> Any:
    cell = pa.array([str(value) if type(value) is int else value], from_pandas=True)
    return as_text(cell, None)[0].as_py()


def _json_of(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{_json_of(str(key))}: {_json_of(each)}" for key, each in value.items())
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_json_of, value))}]"
    if value is None or type(value) in (str, int, bool):
        return msgspec.json.encode(value).decode()
    return str(_text_of([value])[1:-1])
