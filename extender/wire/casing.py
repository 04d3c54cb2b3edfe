"""Go matches a JSON key to a field in any letter case; msgspec does not."""

import re
from functools import cache
from typing import Any, TypeAlias

import msgspec
from msgspec import inspect

from extender.model import schema

_Shape: TypeAlias = "dict[str, tuple[str, _Shape]]"
"""For each field's name in lower case, its proper spelling and the fields below it."""

_KEY = re.compile(rb'"([A-Za-z]+)"\s*:')


def respelled(json: bytes, kind: type[schema.Part], path: str) -> bytes:
    """The object with the keys of its known fields spelled properly; the very same bytes if they all are."""
    proper, folded = _spellings(kind)
    if not any(key.lower() in folded for key in set(_KEY.findall(json)) - proper):
        return json
    value = schema.decode(json, dict[str, Any], path)
    mended = _respell(value, _shape(inspect.type_info(kind)))
    return json if mended == value else msgspec.json.encode(mended)


def _respell(value: Any, shape: _Shape) -> Any:
    if shape and isinstance(value, list):
        return [_respell(each, shape) for each in value]
    if shape and isinstance(value, dict):
        fields = ((shape.get(key.lower(), (key, {})), each) for key, each in value.items())
        return {key: _respell(each, below) for (key, below), each in fields}
    return value


def _shape(info: inspect.Type) -> _Shape:
    match info:
        case inspect.StructType():
            return {field.encode_name.lower(): (field.encode_name, _shape(field.type)) for field in info.fields}
        case inspect.UnionType():
            return next(filter(None, map(_shape, info.types)), {})
        case inspect.ListType():
            return _shape(info.item_type)
    return {}


@cache
def _spellings(kind: type[schema.Part]) -> tuple[frozenset[bytes], frozenset[bytes]]:
    def names(shape: _Shape) -> list[bytes]:
        return [each for name, below in shape.values() for each in (name.encode(), *names(below))]

    proper = frozenset(names(_shape(inspect.type_info(kind))))
    return proper, frozenset(name.lower() for name in proper)
