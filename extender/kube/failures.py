"""The failures of a call that its caller must tell apart."""

import time
from collections.abc import Callable
from typing import TypeVar

from extender.errors import ClusterError

TOO_MANY_REQUESTS = 429
_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 60.0

_Result = TypeVar("_Result")


class Inconclusive(ClusterError):
    """The request may have been carried out, or may yet be."""


class Throttled(ClusterError):
    """The request was not carried out, and may be sent again after `seconds`."""

    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message, TOO_MANY_REQUESTS)
        asked = float(retry_after) if retry_after.isdecimal() else 0
        self.seconds = min(max(asked, _SHORTEST_WAIT), _LONGEST_WAIT)


def patiently(call: Callable[[], _Result], seconds: float) -> _Result:
    """Repeat a throttled call when the API server says to, if that is within so many seconds of the first try."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return call()
        except Throttled as error:
            if time.monotonic() + error.seconds > deadline:
                raise
            time.sleep(error.seconds)
