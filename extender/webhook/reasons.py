"""kube-scheduler retries a pod at once whenever its message changes, so reasons that vary would make it spin."""

import threading
from collections import Counter
from dataclasses import dataclass

from cachetools import LRUCache

from extender.engine.clock import Clock

_MOST_CHANGES = 5
_PAUSE_SECONDS = 1.0
"""An attempt that comes later than this had some other cause."""
_MOST_REMEMBERED = 10_000


@dataclass
class _Streak:
    """A pod's attempts that follow each other with no pause."""

    at: float
    summary: int
    changes: int = 0
    steady_reason: str = ""


class SteadyReasons:
    """Safe to use from any thread."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._streaks: LRUCache[str, _Streak] = LRUCache(_MOST_REMEMBERED)

    def of(self, uid: str, reasons: dict[str, str]) -> dict[str, str]:
        """By node, for a pod that none passed. Once they keep changing, every node gets the same one."""
        now, counts = self._clock.now(), Counter(reasons.values())
        summary = hash(frozenset(counts.items()))
        with self._lock:
            if (streak := self._streaks.get(uid)) is None or now > streak.at + _PAUSE_SECONDS:
                streak = self._streaks[uid] = _Streak(now, summary)
        streak.changes += summary != streak.summary
        streak.at, streak.summary = now, summary
        if streak.changes < _MOST_CHANGES or not reasons:
            return reasons
        if not streak.steady_reason:
            streak.steady_reason = f"node(s) were rejected for varying reasons such as: {counts.most_common(1)[0][0]}"
        return dict.fromkeys(reasons, streak.steady_reason)
