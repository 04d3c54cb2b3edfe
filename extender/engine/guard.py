"""The one way into a plugin's code: it times the call, and turns whatever is raised into a message that names it."""

import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from types import TracebackType

import msgspec

from extender.errors import ClusterError, InputError, InvalidPod, is_interrupt, summary, text_of

log = logging.getLogger(__name__)

_OURS = (str(Path(__file__).parent.parent) + "/", "<frozen ")
_STANDARD = (str(Path(logging.__file__).parent.parent / name) for name in ("contextlib.py", "importlib"))
_NOT_THE_USERS = (*_OURS, *_STANDARD)


class AttemptError(Exception):
    """The attempt cannot go on. The text is what the pod's owner will read."""


class InvalidPodError(AttemptError):
    """The fault is in the pod, so no retry will mend it."""


class PluginGuard:
    """Any thread may read it, without a lock."""

    def __init__(self) -> None:
        self.current: PluginCall | None = None
        """The call that holds the cycle. The hooks of its dry runs do not take its place."""
        self.turns = 0
        """How many calls have held the cycle."""
        self.listener: Callable[[str, str, float, bool], None] | None = None
        """Told the plugin, the hook, the seconds that it took, and whether it failed."""

    def running(self, plugin: str, hook: str, *, locked: bool = True) -> "PluginCall":
        return PluginCall(self, plugin, hook, locked)


class PluginCall(msgspec.Struct, eq=False):
    """Wraps a call and the reading of its result. Anything that goes wrong, even `sys.exit`, is an AttemptError."""

    _guard: PluginGuard
    plugin: str
    hook: str
    _locked: bool
    failed: bool = False
    thread: int = 0
    _began: float = 0.0

    def __enter__(self) -> None:
        guard = self._guard
        if self._locked and guard.current is None:
            self.thread = threading.get_ident()
            guard.current = self
            guard.turns += 1
        self._began = perf_counter()

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        guard = self._guard
        if guard.current is self:
            guard.current = None
        if guard.listener:
            guard.listener(self.plugin, self.hook, perf_counter() - self._began, self.failed or error is not None)
        if error is not None and not is_interrupt(error):
            raise self._failure(error) from None

    def _failure(self, error: BaseException) -> AttemptError:
        """Log the error, and return it in one line."""
        notes = (
            note for note in vars(error).get("__notes__") or () if type(note) is str and note.startswith("on node ")
        )
        message = f"plugin {self.plugin} failed in {' '.join([self.hook, *notes])}: {describe(error)}"
        log_failure(message, error)
        return (InvalidPodError if isinstance(error, InvalidPod | InvalidPodError) else AttemptError)(message)


def log_failure(message: str, error: BaseException) -> None:
    """With the plugin's own part of the traceback, unless the message says it all."""
    if isinstance(error, AttemptError | InputError | ClusterError):
        log.warning("%s", message)
        return
    try:
        log.error("%s", message, exc_info=(type(error), error, _from_user_code(error.__traceback__)))
    except BaseException:  # Formatting a traceback reads the error's attributes, which may be code too.
        log.error("%s", message)


@contextmanager
def setting_up(failure: str) -> Iterator[None]:
    """The same for code that runs before any pod, where a failure is bad input that ends start-up."""
    try:
        yield
    except BaseException as error:
        if is_interrupt(error):
            raise
        raise InputError(f"{failure}: {describe(error)}") from None


def describe(error: BaseException) -> str:
    """The error, and the last line of the user's code that it passed through."""
    if isinstance(error, AttemptError | InputError | ClusterError):
        return text_of(error)
    frames = [
        each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(_NOT_THE_USERS)
    ]
    own = [each for each in frames if each.filename == frames[0].filename]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{summary(error)}{place}"


def _from_user_code(trace: TracebackType | None) -> TracebackType | None:
    while trace is not None and trace.tb_frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        trace = trace.tb_next
    return trace
