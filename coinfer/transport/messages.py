"""Descriptions on the wire: each dataclass travels as the message of the same name and fields."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from coinfer.errors import InvalidInput

_Value = TypeVar("_Value")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def pack(value: object) -> Any:
    """A dataclass, or None, in the form that a message's constructor takes for a field."""
    return value and _adapter(type(value)).dump_python(value)


def unpack(kind: type[_Value], message: Any) -> _Value:
    try:
        value: _Value = _adapter(kind).validate_python(_fields(message))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InvalidInput(
            f"a {kind.__name__} has a bad {first['loc'][-1]}: {first['msg']}"
        ) from None
    return value


def _fields(message: Any) -> dict[str, Any]:
    """An unset message or optional field is left to the dataclass's default."""
    fields = {}
    for field in message.DESCRIPTOR.fields:
        if field.has_presence and not message.HasField(field.name):
            continue
        value, nested = getattr(message, field.name), field.message_type
        if nested and nested.GetOptions().map_entry:
            value = dict(sorted(value.items()))
        elif field.is_repeated:
            value = list(map(_fields, value) if nested else value)
        elif nested:
            value = _fields(value)
        fields[field.name] = value
    return fields
