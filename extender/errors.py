"""Errors whose text is meant for the user as it stands."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches


class InputError(ValueError):
    """A flag, file, request or plugin is wrong. The message names the cause; no traceback is needed."""


class ClusterError(Exception):
    """The cluster refused an action or could not be reached. `status` is the HTTP status, or 0 without one."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or nothing."""
    by_lower = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[nearest[0]]}?" if nearest else ""


def field_errors(messages: object, path: str = "") -> str:
    """Marshmallow's nested messages as one line: `path.to[0].field: what is wrong`."""
    return "; ".join(_flatten(messages, path))


def _flatten(messages: object, path: str) -> Iterator[str]:
    if isinstance(messages, dict):
        for key, inner in messages.items():
            step = "" if key == "_schema" else f"[{key}]" if isinstance(key, int) else f".{key}"
            yield from _flatten(inner, path + step)
    elif isinstance(messages, list):
        for inner in messages:
            yield from _flatten(inner, path)
    else:
        text = str(messages).removesuffix(".")
        yield f"{path.removeprefix('.')}: {text}" if path else text
