"""Noticing that the cycle is hung or a thread is dead, and saying where."""

import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType
from typing import NamedTuple, TypeAlias

from extender.engine.engine import Engine
from extender.model.duration import format_duration
from extender.threads import CoreThread, deaths

log = logging.getLogger(__name__)

_Stack: TypeAlias = list[tuple[FrameType, int]]
_SHORTEST_TICK, _LONGEST_TICK = 0.01, 1.0
_NOT_THE_USERS = sys.stdlib_module_names | {"extender", "flask", "gunicorn", "werkzeug"}


class Figures(NamedTuple):
    objects: Mapping[str, int]
    """Cached ones, by kind."""
    waiting_pods: int
    queue: Mapping[str, int]


class Census:
    def __init__(self, engine: Engine, queue_depths: Callable[[], Mapping[str, int]]) -> None:
        self._engine = engine
        self._queue_depths = queue_depths
        self._latest = Figures({}, 0, {})

    def read(self, patience: float = 0.0) -> Figures:
        """Those of this moment if the lock can be had in that many seconds, else the last that were taken."""
        self.take(patience)
        return self._latest

    def take(self, patience: float) -> bool:
        """Whether the lock could be had."""
        cache = self._engine.cache
        if not cache.lock.acquire(timeout=patience):
            return False
        try:
            objects = {kind: self._count(kind) for kind in sorted({"Pod", *cache.needs.watches})}
            self._latest = Figures(objects, len(self._engine.handle.waiting_pods()), self._queue_depths())
        finally:
            cache.lock.release()
        return True

    def _count(self, kind: str) -> int:
        cache = self._engine.cache
        if kind == "Pod":
            placed, pending = cache.pods.placed, cache.pods.pending
            return len(placed) + len(pending) - len(placed.keys() & pending.keys())  # A reserved pod is in both.
        return len(cache.table.present if kind == "Node" else cache.keys(kind))


class Watchdog:
    """It asks for the cache's lock at every tick, which also keeps the census recent.

    Not getting the lock is no sign of a hang, since many calls may be ahead. Nothing moving meanwhile is.
    """

    def __init__(self, engine: Engine, census: Census, limit: float) -> None:
        self.hang = ""
        """What has hung the cycle; empty while nothing has."""
        self._cache = engine.cache
        self._guard = engine.guard
        self._census = census
        self._limit = limit
        self._tick = min(max(limit / 4, _SHORTEST_TICK), _LONGEST_TICK)
        self._earlier_deaths = len(deaths)
        self._stopped = threading.Event()
        self._thread = CoreThread(target=self._run, name="watchdog", daemon=True)

    def failure(self) -> str:
        """Why the process should be restarted; empty while it should not."""
        return "; ".join(deaths[self._earlier_deaths :]) or self.hang

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        seen, since, free = self._progress(), time.monotonic(), False
        while not self._stopped.wait(self._tick if free else 0):
            free = self._census.take(self._tick)
            progress, now = self._progress(), time.monotonic()
            if free or progress != seen:
                if self.hang:
                    log.warning("the cycle runs again, after about %.1f s", now - since)
                seen, since, self.hang = progress, now, ""
            elif not self.hang and now - since > self._limit:
                self._report()

    def _progress(self) -> tuple[int, int | None]:
        # A hook's dry runs move pods about, so only outside a hook is a change of the cache progress.
        return self._guard.turns, None if self._guard.current else self._cache.table.clock

    def _report(self) -> None:
        call = self._guard.current
        frame = sys._current_frames().get(call.thread if call else self._cache.pods.writer)
        stack = list(traceback.walk_stack(frame))[::-1] if frame else []
        culprit = f"plugin {call.plugin} in {call.hook}" if call else _culprit_on(stack)
        limit = format_duration(self._limit)
        hang = f"the cycle is hung: {culprit} has held it for more than {limit} (--max-hook-time)"
        log.error("%s, at:\n%s", hang, "".join(traceback.StackSummary.extract(stack).format()).rstrip())
        self.hang = hang


def _culprit_on(stack: _Stack) -> str:
    """For a plugin's code that runs outside a hook, such as a tally. The stack has its outermost frame first."""
    for frame, _ in stack:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_USERS:
            return f"function {frame.f_code.co_qualname} of {Path(frame.f_code.co_filename).name}"
    return "kube-extender itself"
