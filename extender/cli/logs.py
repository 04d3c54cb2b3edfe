"""Messages on standard error."""

import logging
import time

_QUIET_SECONDS = 30.0
_MOST_REMEMBERED = 1000


class _NoRepeats(logging.Filter):
    """A broken plugin fails for every pod of a burst. The call log has each failure; here one will do."""

    def __init__(self) -> None:
        super().__init__()
        self._last_said: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING or not record.name.startswith("extender."):
            return True
        message, now = record.getMessage(), time.monotonic()
        if now < self._last_said.get(message, -_QUIET_SECONDS) + _QUIET_SECONDS:
            return False
        if len(self._last_said) > _MOST_REMEMBERED:
            self._last_said.clear()
        self._last_said[message] = now
        return True


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_NoRepeats())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.getLogger("urllib3").setLevel(logging.ERROR)
