"""Turning whatever a plugin raises into one message that names it."""

import logging
import traceback
from pathlib import Path
from types import TracebackType

from extender.errors import ClusterError, InputError

log = logging.getLogger(__name__)

_OURS = (str(Path(__file__).parent.parent) + "/", "<frozen ")
_STANDARD = (str(Path(logging.__file__).parent.parent / name) for name in ("contextlib.py", "importlib"))
_NOT_THE_USERS = (*_OURS, *_STANDARD)


class AttemptError(Exception):
    """The attempt cannot go on. The text is what the pod's owner will read."""


def plugin_failure(plugin: str, hook: str, error: BaseException) -> AttemptError:
    """Log the error with the plugin's own part of the traceback, and return it in one line."""
    place = " ".join([hook, *(note for note in getattr(error, "__notes__", ()) if note.startswith("on node "))])
    failure = AttemptError(f"plugin {plugin} failed in {place}: {describe(error)}")
    if isinstance(error, AttemptError | InputError | ClusterError):
        log.warning("%s", failure)
    else:
        log.error("%s", failure, exc_info=(type(error), error, _from_user_code(error.__traceback__)))
    return failure


def describe(error: BaseException) -> str:
    """The error, and the last line of the user's code that it passed through."""
    if isinstance(error, AttemptError | InputError | ClusterError):
        return str(error)
    frames = [
        each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(_NOT_THE_USERS)
    ]
    own = [each for each in frames if each.filename == frames[0].filename]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def _from_user_code(trace: TracebackType | None) -> TracebackType | None:
    while trace is not None and trace.tb_frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        trace = trace.tb_next
    return trace
