"""The one way into a plugin's code: it times the call, and turns whatever is raised into a message that names it."""

import logging
import threading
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


class HookTotals:
    __slots__ = ("failures", "runs", "seconds")

    def __init__(self) -> None:
        self.runs = 0
        self.seconds = 0.0
        self.failures = 0


class HookTimes:
    """Any thread may read it, without a lock."""

    def __init__(self) -> None:
        self.current: tuple[str, str] | None = None
        """The plugin and the hook that hold the cycle. The hooks of its dry runs do not take its place."""
        self.turns = 0
        """How many hooks have held the cycle."""
        self.totals: dict[tuple[str, str], HookTotals] = {}
        """By plugin and hook."""
        self._lock = threading.Lock()

    def add(self, hook: tuple[str, str], seconds: float, failed: bool) -> None:
        """The caller holds the cache's lock."""
        if (totals := self.totals.get(hook)) is None:
            totals = self.totals[hook] = HookTotals()
        totals.runs += 1
        totals.seconds += seconds
        if failed:
            totals.failures += 1

    def add_concurrent(self, hook: tuple[str, str], seconds: float, failed: bool) -> None:
        """For the hooks that run without the cache's lock."""
        with self._lock:
            self.add(hook, seconds, failed)
