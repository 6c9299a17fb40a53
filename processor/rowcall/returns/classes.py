"""A pydantic class as a JSON schema."""

from base64 import b64encode
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from rowcall.returns.numbers import MAX_DECIMAL_DIGITS

_TIMES = ("date", "datetime", "time", "timedelta")
_BOUNDS = ("ge", "gt", "le", "lt", "now_op")
_CHANGES_TEXT = ("strip_whitespace", "to_lower", "to_upper")
_EMPTY: dict[Any, Any] = {list: [], set: [], tuple: [], dict: {}}


def read_class(model: type[BaseModel]) -> tuple[dict[str, Any], tuple[Any, ...], bool]:
    """Its schema, the rules that the schema leaves out, and whether one precedes its type."""
    if model is BaseModel:
        raise ValueError("`returns` needs a subclass of BaseModel that has fields.")
    generator = _ColumnSchema()
    try:
        model.model_rebuild()
        schema = generator.generate(model.__pydantic_core_schema__)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        cause = error.message.splitlines()[0]
        raise ValueError(f"`returns` cannot use the class {model.__name__}: {cause}") from None
    return schema, tuple(generator.unstated), generator.reads_raw


class _ColumnSchema(GenerateJsonSchema):
    """Keeps what pydantic's own schema drops and a column's type needs."""

    def __init__(self) -> None:
        super().__init__(by_alias=False)
        self.unstated: list[Any] = []
        self.reads_raw = False

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        precision = schema.get("max_digits", MAX_DECIMAL_DIGITS)
        scale = schema.get("decimal_places")
        if scale is None:
            precision, scale = MAX_DECIMAL_DIGITS, 18
        result = {"type": "number", "format": "decimal", "precision": precision, "scale": scale}
        limits: Mapping[str, Any] = schema
        for name, keyword in self.ValidationsMapping.numeric.items():
            if name in limits:
                limit = Decimal(str(limits[name]))
                result[keyword] = int(limit) if limit == int(limit) else float(limit)
        return result

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        result: JsonSchemaValue = {
            "type": "object",
            "propertyNames": self.generate_inner(schema["keys_schema"]),
            "additionalProperties": self.generate_inner(schema["values_schema"]),
        }
        self.update_with_validations(result, schema, self.ValidationsMapping.object)
        return result

    def encode_default(self, dft: Any) -> Any:
        return b64encode(dft).decode() if isinstance(dft, bytes) else super().encode_default(dft)

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        naive = schema.get("tz_constraint") == "naive"
        return {"type": "string", "format": "date-time-local" if naive else "date-time"}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # Other factories, such as a clock, have no one value.
        empty = _EMPTY.get(schema.get("default_factory"))
        return super().default_schema(schema if empty is None else {**schema, "default": empty})

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        kind = schema["type"]
        if kind.startswith("function-") and _is_users(function := schema["function"]["function"]):
            self.unstated.append(getattr(function, "__func__", function))
            self.reads_raw |= kind != "function-after"
        if kind in _TIMES:
            self.unstated += [(name, str(schema[name])) for name in _BOUNDS if name in schema]
        if kind == "model" and schema.get("post_init"):
            self.unstated += filter(_is_users, [schema["cls"].model_post_init])
        config = schema.get("config", {})
        self.unstated += [
            name for name in _CHANGES_TEXT if schema.get(name) or config.get(f"str_{name}")
        ]
        return super().generate_inner(schema)


def _is_users(function: Any) -> bool:
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] not in ("pydantic", "pydantic_core")
