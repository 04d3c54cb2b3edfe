"""Threads for the tasks that run beside the cycle. They are kept, since starting one costs as much as a bind."""

import logging
import math
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeAlias

log = logging.getLogger(__name__)

Task: TypeAlias = Callable[[], object]
MOST_TASKS = 64
"""At one time. Further ones wait their turn."""
_TURN_SECONDS = 0.25
"""A task that takes longer goes on, but no longer counts. So those that wait or hang cannot starve the others."""
_BUSY_SHARE, _BUSY_TURN_SECONDS = 0.5, 3.0
"""While the process takes that much of a core, tasks are slow for want of it, and more threads would slow them all."""


class Workers:
    def __init__(self, call_later: Callable[[float, Task], object]) -> None:
        self._call_later = call_later
        self._changed = threading.Condition()
        self._queued: SimpleQueue[Task | None] = SimpleQueue()
        self._unfinished = 0
        self._turns: dict[threading.Thread, float] = {}
        """When each worker's began. An idle one's is yet to."""
        self._turn_seconds = _TURN_SECONDS
        self._clocks = time.monotonic(), time.process_time()
        self._will_look_again = False

    def submit(self, task: Task) -> None:
        with self._changed:
            self._unfinished += 1
            self._queued.put(task)
            self._add_workers()

    def close(self, deadline: float) -> int:
        """Wait for the tasks until then. It gives the number that have not ended."""
        with self._changed:
            while self._unfinished and time.monotonic() < deadline:
                self._add_workers()
                self._changed.wait(_TURN_SECONDS)
            for _ in self._turns:
                self._queued.put(None)
            return self._unfinished

    def _add_workers(self) -> None:
        if (lacking := self._unfinished - len(self._turns)) <= 0:
            return
        since = self._start_of_turn()
        for _ in range(min(lacking, MOST_TASKS - sum(began > since for began in self._turns.values()))):
            thread = threading.Thread(target=self._work, name="task", daemon=True)
            self._turns[thread] = math.inf
            try:
                thread.start()
            except RuntimeError:  # The system allows no more threads for now.
                del self._turns[thread]
                break
        if self._unfinished > len(self._turns) and not self._will_look_again:
            self._will_look_again = True
            self._call_later(_TURN_SECONDS, self._look_again)

    def _start_of_turn(self) -> float:
        """The tasks that began before it no longer count."""
        now, (then, used) = time.monotonic(), self._clocks
        if now - then >= _TURN_SECONDS:
            self._clocks = now, time.process_time()
            is_busy = self._clocks[1] - used > _BUSY_SHARE * (now - then)
            self._turn_seconds = _BUSY_TURN_SECONDS if is_busy else _TURN_SECONDS
        return now - self._turn_seconds

    def _look_again(self) -> None:
        with self._changed:
            self._will_look_again = False
            self._add_workers()

    def _work(self) -> None:
        thread = threading.current_thread()
        while task := self._queued.get():
            self._turns[thread] = time.monotonic()
            logging_failure(task)
            del task  # An idle worker must keep no attempt alive.
            with self._changed:
                self._unfinished -= 1
                self._turns[thread] = math.inf
                self._changed.notify()
                if len(self._turns) > MOST_TASKS:
                    del self._turns[thread]
                    self._add_workers()
                    return


def logging_failure(task: Task) -> None:
    try:
        task()
    except BaseException:
        log.exception("a background task failed")
