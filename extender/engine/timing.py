"""How long hooks take, and which one the cycle is in."""

import threading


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
