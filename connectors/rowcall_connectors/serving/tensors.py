"""The tensors of the Open Inference protocol, and MLServer's content types for them."""

from base64 import b64encode
from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import types

from rowcall_connectors.errors import ConfigError
from rowcall_connectors.serving.casts import is_list
from rowcall_connectors.serving.cells import cells
from rowcall_connectors.serving.replies import decode_json
from rowcall_connectors.serving.signature import ANY, TIMESTAMP, Field

_DATATYPES = {
    "BOOL": pa.bool_(),
    **{f"{sign}INT{bits}": pa.type_for_alias(f"{sign}int{bits}".lower())
       for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": pa.type_for_alias(f"float{bits}") for bits in (16, 32, 64)},
}  # fmt: skip
_DATATYPE_OF = {kind: name for name, kind in _DATATYPES.items()}
BYTES_TYPES = {"str": pa.string(), "base64": pa.binary(), "datetime": TIMESTAMP, "pd_json": ANY}
_CONTENT_TYPE_OF = {kind: name for name, kind in BYTES_TYPES.items() if kind != ANY}
_JSON = ("pd_json", "hg_json", "hg_jsonlist")


class Tensor(msgspec.Struct, gc=False):
    """As a model's metadata declares it, or, with `data`, as a reply holds it."""

    name: str
    datatype: str
    shape: list[int]
    parameters: dict[str, Any] | None = None
    data: Any = None

    @property
    def content_type(self) -> str | None:
        return (self.parameters or {}).get("content_type")

    def field(self, *, has_rows: bool = True) -> Field:
        if self.datatype == "BYTES":
            item = ANY if self.content_type in _JSON else BYTES_TYPES.get(self.content_type or "")
        elif (item := _DATATYPES.get(self.datatype)) is None:
            raise ConfigError(f"The tensor {self.name!r} is {self.datatype}, which is not in V2.")
        shape = tuple(self.shape[has_rows:])
        item = pa.string() if item is None else item
        # MLServer gives every column a second dimension.
        return Field(self.name, item, True, () if shape == (1,) else shape, self.content_type)

    def values(self, wanted: pa.DataType | None, *, has_rows: bool) -> Sequence[Any]:
        """One for each row, in JSON's types. Raises ValueError or TypeError if it is malformed."""
        items = self.data if isinstance(self.data, list) else [self.data]
        while items and isinstance(items[0], list) and self.datatype != "BYTES":
            items = list(chain.from_iterable(items))  # the protocol allows nested data
        shape = self.shape if has_rows and self.shape else [1, *self.shape]
        if len(items) != prod(shape):
            if prod(shape[1:]) == 1:
                return items  # the engine reports the count
            raise ValueError("The data does not fill the shape.")
        if self.content_type in _JSON:
            items = [None if item is None else decode_json(item) for item in items]
        elif wanted == pa.binary() and self.content_type != "base64":
            items = [item and b64encode(item.encode()).decode() for item in items]
        keeps_list = wanted is not None and is_list(wanted) and self.content_type not in _JSON
        for level in range(len(shape) - 1, 0, -1) if keeps_list or shape[1:] != [1] else ():
            size = shape[level]
            items = [items[row * size : (row + 1) * size] for row in range(prod(shape[:level]))]
        return items


def content_type_of(field: Field, items: pa.DataType) -> str:
    if field.content_type is not None:
        return field.content_type
    return "np" if items in _DATATYPE_OF else _CONTENT_TYPE_OF.get(items, "pd_json")


def input_tensor(field: Field, shape: list[int], items: pa.Array) -> dict[str, Any]:
    content_type, data = content_type_of(field, items.type), cells(items)
    datatype = _DATATYPE_OF.get(items.type, "BYTES")
    if content_type in _JSON or types.is_nested(items.type):
        datatype, data = "BYTES", [msgspec.json.encode(cell).decode() for cell in data]
    parameters = {"content_type": content_type}
    return {
        "name": field.name,
        "datatype": datatype,
        "shape": shape,
        "parameters": parameters,
        "data": data,
    }
