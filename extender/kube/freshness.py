"""When a copy of one kind was last known to equal the API server's."""

import time


class Freshness:
    """One thread reports; any may ask, and none waits."""

    def __init__(self, quiet_seconds: float) -> None:
        """`quiet_seconds` is the longest that a healthy watch goes without a sign of life."""
        self.trusted = False
        """Whether the last list or watch ended well."""
        self._quiet_seconds = quiet_seconds
        self._confirmed = time.monotonic()

    def age(self) -> float:
        silence = time.monotonic() - self._confirmed
        return 0.0 if self.trusted and silence < self._quiet_seconds else silence

    def confirm(self, moment: float) -> None:
        self._confirmed, self.trusted = moment, True

    def distrust(self) -> None:
        self.trusted = False
