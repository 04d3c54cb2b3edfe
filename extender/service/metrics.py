"""Counting calls, as plain numbers that a scrape turns into metrics."""

import re
import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from extender.recording.calllog.call import Call

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)
"""Upper bounds in seconds."""


@dataclass(slots=True)
class CallTotals:
    outcomes: dict[str, int] = field(default_factory=lambda: {"ok": 0, "error": 0})
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    """The calls that each bound was the first to cover, and then those that none did."""
    seconds: float = 0.0


class Traffic:
    """Safe to use from any thread."""

    def __init__(self) -> None:
        self.in_progress: deque[None] = deque()
        """An entry for each call, since appending and popping need no lock."""
        self._lock = threading.Lock()
        self._totals: dict[tuple[str, str], CallTotals] = {}
        self._label_of = cache(_label_of)

    def expect(self, extender: str, verbs: Iterable[str]) -> None:
        """Start these at zero, or a rate would miss their first calls."""
        with self._lock:
            for verb in verbs:
                self._totals.setdefault((self._label_of(extender), verb), CallTotals())

    def count(self, call: Call) -> None:
        key, seconds, outcome = (
            (self._label_of(call.extender), call.verb),
            call.duration_ms / 1000,
            call.failure or "ok",
        )
        with self._lock:
            if (totals := self._totals.get(key)) is None:
                totals = self._totals[key] = CallTotals()
            totals.outcomes[outcome] = totals.outcomes.get(outcome, 0) + 1
            totals.buckets[bisect_left(BUCKETS, seconds)] += 1
            totals.seconds += seconds

    def totals(self) -> dict[tuple[str, str], CallTotals]:
        """A copy, by extender and verb."""
        with self._lock:
            return {
                key: CallTotals(dict(each.outcomes), list(each.buckets), each.seconds)
                for key, each in self._totals.items()
            }


def _label_of(extender: str) -> str:
    """Anyone may read the metrics, and a URL's user name or query can be a secret as much as its password."""
    without_user = re.sub(r"^(\w+://)?[^/]*@", r"\1", extender)
    return re.split("[?#]", without_user)[0] or "unknown"
