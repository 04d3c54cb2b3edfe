"""When a copy of one kind was last known to equal the API server's."""

import math
import time

_PROBATION_SECONDS = 0.5
"""A watch that cannot resume is accepted first, and refused a moment later."""


class Freshness:
    """One thread reports; any may ask, and none waits."""

    def __init__(self) -> None:
        self._confirmed = time.monotonic()
        self._trusted = (math.inf, math.inf)

    def age(self) -> float:
        now = time.monotonic()
        since, until = self._trusted
        return 0.0 if since <= now < until else now - self._confirmed

    def confirm(self, moment: float) -> None:
        self._confirmed = moment

    def trust_silence(self, seconds: float) -> None:
        """A watch is open. Until the server is due to end it, silence means that nothing has changed."""
        now = time.monotonic()
        self._trusted = (now + _PROBATION_SECONDS, now + seconds)

    def distrust_silence(self) -> None:
        self._trusted = (math.inf, math.inf)
