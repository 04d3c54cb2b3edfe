"""Errors whose text is meant for the user as it stands."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A flag, file, request or plugin is wrong. The message names the cause; no traceback is needed."""


class InvalidPod(InputError):
    """A part of a pod that is read only on demand turned out to be wrong."""


class ClusterError(Exception):
    """The cluster refused an action or could not be reached. `status` is the HTTP status, or 0 without one."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def is_interrupt(error: BaseException) -> bool:
    """Whether it is the user's Ctrl-C: the one exception that passes through a plugin's code and is not its failure."""
    return isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()


def text_of(error: BaseException) -> str:
    """Text that can be stored, even if the error's `__str__`, which a plugin may have written, fails too."""
    try:
        return str(error).encode(errors="backslashreplace").decode()
    except BaseException as failure:
        if is_interrupt(failure):
            raise
        return f"(its __str__ raised {type(failure).__name__})"


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {text_of(error)}"


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that an unknown one most resembles, or nothing."""
    by_lower = {name.lower(): name for name in known}
    return next((by_lower[each] for each in get_close_matches(word.lower(), by_lower, n=1)), "")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    return f"; did you mean {found}?" if (found := nearest(word, known)) else ""


@contextmanager
def blaming(origin: str, path: str = "") -> Iterator[None]:
    """Put the file and the object before an error about a field, which lies below `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {path}{error}") from None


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
