"""Which pod to look at next. An extender is not told when an attempt ends, so it looks once the calls pause."""

import heapq
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_QUIET_SECONDS = 0.2
_LONGEST_BACKOFF_SECONDS = 60.0


class PodKey(NamedTuple):
    namespace: str
    name: str
    uid: str


@dataclass
class Work:
    pod: PodKey
    due: float | None = None
    taken: bool = False
    open_calls: int = 0
    disturbed: bool = False
    """A call has begun since a writer took it, so the results are those of an attempt under way."""
    bind_called: bool = False
    looks: int = 0
    """Since the last call."""
    failures: int = 0
    written: Mapping[str, str] = field(default_factory=dict)
    """What is on the pod already of an attempt that had not been seen to end."""


class PodQueue:
    def __init__(self) -> None:
        self.closing = False
        self._changed = threading.Condition()
        self._work: dict[PodKey, Work] = {}
        self._heap: list[tuple[float, PodKey]] = []
        self._paused_until = 0.0

    def call_began(self, pod: PodKey, verb: str) -> None:
        with self._changed:
            work = self._work.setdefault(pod, Work(pod))
            work.open_calls += 1
            work.disturbed, work.bind_called, work.looks = True, verb == "bind", 0
            if verb == "filter":
                work.written = {}

    def call_ended(self, pod: PodKey) -> None:
        with self._changed:
            work = self._work[pod]
            work.open_calls -= 1
            self._schedule(work, work.failures)

    def take(self) -> Work | None:
        """Block until a pod is due. Once closing, all are due, and None means that none is left."""
        with self._changed:
            while self._heap or not self.closing:
                left = max(self._heap[0][0], self._paused_until) - time.monotonic() if self._heap else None
                if left is None or (left > 0 and not self.closing):
                    self._changed.wait(left)
                    continue
                due, pod = heapq.heappop(self._heap)
                if (work := self._work.get(pod)) is None or work.due != due:
                    continue
                work.due = None
                # Otherwise the end of the call, or of the write, schedules it again.
                if not (work.open_calls or work.taken):
                    work.taken, work.disturbed = True, False
                    return work
            return None

    def finish(self, work: Work, forget: Callable[[PodKey], None]) -> None:
        """`forget` runs before any further call for the pod can begin."""
        with self._changed:
            if work.disturbed:
                self.put_back(work)
            else:
                del self._work[work.pod]
                forget(work.pod)

    def put_back(self, work: Work) -> None:
        with self._changed:
            work.taken = False
            if work.disturbed or not self.closing:
                self._schedule(work, max(work.failures, work.looks))

    def pause(self, seconds: float) -> None:
        """For every pod, since it is this client that the API server finds too busy."""
        with self._changed:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def close(self) -> None:
        with self._changed:
            self.closing = True
            self._changed.notify_all()

    def _schedule(self, work: Work, tries: int) -> None:
        due = time.monotonic() + min(_QUIET_SECONDS * 2 ** min(tries, 10), _LONGEST_BACKOFF_SECONDS)
        if work.due is None or due < work.due:
            work.due = due
            heapq.heappush(self._heap, (due, work.pod))
            self._changed.notify()
