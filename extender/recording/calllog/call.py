"""One recorded call."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from extender.framework.records import Record
from extender.wire.protocol import Failure, Reply

log = logging.getLogger(__name__)


class Call(NamedTuple):
    """The columns of the log, without the payload."""

    id: int | None
    """None until it is stored."""
    time: float
    """When the request came, in seconds since 1970."""
    verb: str
    extender: str
    namespace: str
    pod: str
    uid: str
    attempt: int
    status: int
    duration_ms: float
    error: str
    failure: str
    """The word of a `Failure`, kept as it is even if this release does not know it."""
    redacted: bool = False

    def reply(self, body: bytes) -> Reply:
        return Reply(self.status, body, Failure(self.failure), self.error)

    def as_json(self) -> dict[str, Any]:
        fields = {"durationMs" if name == "duration_ms" else name: value for name, value in self._asdict().items()}
        time = datetime.fromtimestamp(self.time, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
        return fields | {"time": time, "redacted": bool(self.redacted)}


class Payload(NamedTuple):
    request: bytes
    reply: bytes
    records: Sequence[Record] = ()


def skip_unknown(kind: object) -> None:
    log.warning("skipped a result of the kind %r, which this release does not know; a later one wrote it", kind)
