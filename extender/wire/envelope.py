"""Marshmallow schemas over undecoded JSON, so that bulky fields are left to msgspec."""

from collections.abc import Callable
from typing import Any

import msgspec
from marshmallow import Schema, ValidationError, fields

from extender.errors import InputError, field_errors
from extender.model import schema
from extender.wire.limits import check_depth

_NULL = msgspec.Raw(b"null")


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
