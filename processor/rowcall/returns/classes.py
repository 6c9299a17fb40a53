"""A pydantic class as a JSON schema."""

from base64 import b64encode
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from rowcall.returns.numbers import MAX_DECIMAL_DIGITS

_TIMES = ("date", "datetime", "time", "timedelta")
_BOUNDS = {"ge", "gt", "le", "lt", "now_op"}
_EMPTY: dict[Any, Any] = {list: [], set: [], tuple: [], dict: {}}


def schema_of_model(model: type[BaseModel]) -> dict[str, Any]:
    try:
        return model.model_json_schema(by_alias=False, schema_generator=_ColumnSchema)
    except PydanticUserError as error:
        cause = error.message.splitlines()[0]
        raise ValueError(f"`returns` cannot use the class {model.__name__}: {cause}") from None


class _ColumnSchema(GenerateJsonSchema):
    """Keeps what pydantic's own schema drops and a column's type needs."""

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
        if schema["type"].startswith("function-"):
            _refuse_own_validator(schema["function"]["function"])
        if schema["type"] in _TIMES and schema.keys() & _BOUNDS:
            raise ValueError(f"`returns` cannot check a bound on a {schema['type']}. Remove it.")
        return super().generate_inner(schema)


def _refuse_own_validator(function: Any) -> None:
    """Answers are checked against the schema alone, so a validator would be passed over."""
    function = getattr(function, "func", function)
    if not getattr(function, "__module__", "").startswith("pydantic"):
        raise ValueError(
            f"`returns` cannot run the validator {getattr(function, '__qualname__', function)}. "
            "State its rule with Field or Literal, or give the class's model_json_schema() to go "
            "without it."
        )
