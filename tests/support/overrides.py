"""Noting which of our overrides a library really calls. As a program, it is the command with gunicorn's noted."""

import functools
import inspect
import sys
from pathlib import Path

from extender.cli import main
from extender.server.gunicorn import runner, worker


def overrides(*modules):
    """Each method in these modules that replaces one of a gunicorn, requests, urllib3 or http.client class."""
    for cls in (each for module in modules for each in vars(module).values() if inspect.isclass(each)):
        theirs = [
            each for each in cls.__mro__ if each.__module__.startswith(("gunicorn", "requests", "urllib3", "http."))
        ]
        for name, member in vars(cls).items() if cls.__module__ in (each.__name__ for each in modules) else ():
            if inspect.isfunction(member) and any(hasattr(each, name) for each in theirs):
                yield cls, name


def noting(cls, name, note):
    method = vars(cls)[name]

    @functools.wraps(method)
    def noted(*args, **keywords):
        note(f"{cls.__name__}.{name}")
        return method(*args, **keywords)

    return noted


if __name__ == "__main__":
    for cls, name in list(overrides(runner, worker)):
        setattr(cls, name, noting(cls, name, lambda title: Path(f"{title}.called").touch()))
    sys.exit(main())
