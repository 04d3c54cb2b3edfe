"""One recorded call."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from extender.framework.records import Record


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
    """The kind of failure, as one word; empty for a call that went well."""
    redacted: bool = False

    def as_json(self) -> dict[str, Any]:
        fields = {"durationMs" if name == "duration_ms" else name: value for name, value in self._asdict().items()}
        time = datetime.fromtimestamp(self.time, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
        return fields | {"time": time, "redacted": bool(self.redacted)}


class Payload(NamedTuple):
    request: bytes
    reply: bytes
    records: Sequence[Record] = ()
