"""Decoding JSON as Go does: keys in any letter case, and unknown ones ignored. Bulky fields are left to msgspec."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import msgspec
import numpy as np
from marshmallow import Schema, ValidationError, fields
from msgspec import inspect

from extender.errors import InputError, field_errors
from extender.model import schema

MAX_DEPTH = 100

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")

_NULL = msgspec.Raw(b"null")

_Shape: TypeAlias = "dict[str, tuple[str, _Shape]]"
"""For each field's name in lower case, its proper spelling and the fields below it."""

_KEY = re.compile(rb'"([A-Za-z]+)"\s*:')


def check_depth(json: bytes, path: str) -> None:
    """Refuse valid JSON that is nested deeper than the limit, before any Python code recurses into it."""
    if json.count(b"{") + json.count(b"[") <= MAX_DEPTH:
        return
    marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_DEPTH_CHANGE, _NOT_STRUCTURE)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if np.frombuffer(outside_strings, np.int8).cumsum().max(initial=0) > MAX_DEPTH:
        raise InputError(f"{path}: nested more than {MAX_DEPTH} levels deep")


class Json(fields.Field[Any]):
    """A field that `read` makes from its JSON and its name."""

    def __init__(self, read: Callable[[msgspec.Raw, str], Any], key: str, *, required: bool = False) -> None:
        super().__init__(data_key=key, required=required, allow_none=not required)
        self._read = read

    def _deserialize(self, value: msgspec.Raw, *args: Any, **kwargs: Any) -> Any:
        return self._read(value, self.data_key or "")


def typed(into: Any) -> Callable[[msgspec.Raw, str], Any]:
    return lambda json, path: schema.decode(json, into, path)


def members(json: bytes | msgspec.Raw, path: str) -> dict[str, msgspec.Raw | None]:
    """An object's members by their keys in lower case, with None for null."""
    found = schema.decode(json, dict[str, msgspec.Raw], path)
    return {key.lower(): None if value == _NULL else value for key, value in found.items()}


class Envelope(Schema):
    def read(self, body: bytes, title: str) -> dict[str, Any]:
        """Like Go, match keys in any letter case and ignore unknown ones."""
        given = members(body, title)
        known = {
            key: given.pop(key.lower())
            for each in self.fields.values()
            if (key := each.data_key) and key.lower() in given
        }
        for key, value in given.items():
            check_depth(bytes(value or b""), key)
        try:
            loaded: dict[str, Any] = self.load(known)
        except ValidationError as error:
            raise InputError(field_errors(error.messages)) from None
        return loaded


def respelled(json: bytes, kind: type[schema.Partial], path: str) -> bytes:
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
def _spellings(kind: type[schema.Partial]) -> tuple[frozenset[bytes], frozenset[bytes]]:
    def names(shape: _Shape) -> list[bytes]:
        return [each for name, below in shape.values() for each in (name.encode(), *names(below))]

    proper = frozenset(names(_shape(inspect.type_info(kind))))
    return proper, frozenset(name.lower() for name in proper)
