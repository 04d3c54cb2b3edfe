"""Types of flag values."""

import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from extender.errors import InputError
from extender.model.duration import parse_duration
from extender.model.quantity import parse_quantity
from extender.server.access import Address

if TYPE_CHECKING:
    from extender.recording.archive.database import Archive

_DATABASE = re.compile(r"://|password\s*=|^[^/]*(postgres(ql)?:|:[^/]*@)", re.IGNORECASE)
"""What was meant for PostgreSQL, however misspelt. Taken for a file's name, its password would be shown."""


class _Parsed(click.ParamType[object]):
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InputError as error:
            self.fail(str(error), param, ctx)


def _size(text: str) -> int:
    if (size := int(parse_quantity(text))) < 1 << 16:
        raise InputError(f"{text!r} is less than 64Ki; write a size such as 500Mi or 2Gi")
    return size


def _age(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise InputError(f"{text!r} is not longer than 0s")
    return seconds


def _time(text: str) -> float:
    try:
        if (moment := datetime.fromisoformat(text.strip().upper())).tzinfo:
            return moment.timestamp()
    except ValueError:
        pass
    raise InputError(f"{text!r} is not a time with its zone, such as 2025-06-01T12:00:00Z or 2025-06-01T14:00:00+02:00")


def _host_name(text: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*\.?", text, re.ASCII):
        raise InputError(f"{text!r} is not a host name alone, such as extender.example.com, with no port or wildcard")
    return text.lower().removesuffix(".")


def _namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise InputError(f"{text!r} is not a namespace's name, which has only small letters, digits and inner hyphens")
    return text


def _remote_file(text: str) -> str:
    if not (text.startswith("/") and text.isprintable()):
        raise InputError(f"{text!r} is not an absolute path, such as /etc/kubernetes/extender/ca.crt")
    return text


def _archive(text: str) -> "Archive":
    try:
        from extender.recording.archive.database import Archive
    except ImportError:
        raise InputError("a PostgreSQL archive needs psycopg: install kube-extender[postgres]") from None
    return Archive(text)


class _NewFile(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and _DATABASE.search(value):
            return self.convert_url(value, param, ctx)
        return super().convert(value, param, ctx)

    def convert_url(self, url: str, param: click.Parameter | None, ctx: click.Context | None) -> object:
        self.fail("this command writes a file, not a URL; `serve` and `schedule` take a URL as --archive", param, ctx)


class _Store(_NewFile):
    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "FILE|URL"

    def convert_url(self, url: str, param: click.Parameter | None, ctx: click.Context | None) -> object:
        return ARCHIVE.convert(url, param, ctx)


REMOTE_FILE = _Parsed("path", _remote_file)
"""One that another program will open, perhaps on another host, and in a working directory that we cannot know."""
HOST_NAME = _Parsed("name", _host_name)
NAMESPACE = _Parsed("name", _namespace)
ADDRESS = _Parsed("host:port", Address.parse)
SIZE = _Parsed("size", _size)
DURATION = _Parsed("duration", _age)
TIME = _Parsed("time", _time)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FILE_OR_FOLDER = click.Path(exists=True, path_type=Path)
NEW_FILE = _NewFile(dir_okay=False, path_type=Path)
ARCHIVE = _Parsed("url", _archive)
STORE = _Store(dir_okay=False, path_type=Path)
"""A call log or an archive, to read."""
