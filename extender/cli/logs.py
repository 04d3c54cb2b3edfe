"""Messages on standard error."""

import json
import logging
import time
from datetime import UTC, datetime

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


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def start_logging(log_format: str = "text", level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_NoRepeats())
    if log_format == "json":
        handler.setFormatter(_JsonLines())
        logging.captureWarnings(True)
    logging.basicConfig(level=level.upper(), format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    # At debug these would print whole objects, with the env values that the call log leaves out.
    for library in ("urllib3", "kubernetes"):
        logging.getLogger(library).setLevel(logging.ERROR)
