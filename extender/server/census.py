"""Figures that only the cache's lock makes readable, for readers who cannot wait for it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from extender.engine.engine import Engine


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
