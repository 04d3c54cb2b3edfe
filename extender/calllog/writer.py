"""Appending to the log, and keeping it within its limits."""

import logging
import sqlite3
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import zstandard

from extender.calllog.call import Call, Payload
from extender.calllog.database import open_for_writing, prepare_file
from extender.calllog.encoding import encode_payload
from extender.calllog.redaction import redact

log = logging.getLogger(__name__)

_INSERT = f"INSERT INTO calls VALUES ({', '.join('?' * (len(Call._fields) + 1))})"
_BUSY_SECONDS = 0.1
_UPKEEP_SECONDS = 1.0
_PRUNE_BATCH = 100


@dataclass(frozen=True)
class Retention:
    max_bytes: int = 1 << 30
    max_seconds: float = 7 * 24 * 3600


class CallLog:
    """Safe to use from any thread. A file that is not a log of ours raises InputError; nothing later raises."""

    def __init__(self, path: Path, retention: Retention | None = None, *, redacting: bool = True) -> None:
        self.path = path
        self.failures = 0
        """How many calls could not be recorded."""
        self.error = ""
        """Why the log cannot be written at present."""
        self._retention = retention or Retention()
        self._redacting = redacting
        self._lock = threading.Lock()
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._connection: sqlite3.Connection | None = None
        self._closed = threading.Event()
        self._upkeep = threading.Thread(target=self._keep_up, name="call-log", daemon=True)
        prepare_file(path)
        self._inode = path.stat().st_ino
        try:
            self._connection = open_for_writing(path, 5 * _BUSY_SECONDS)
            self._tune(self._connection)
        except sqlite3.Error as error:
            self._report(error)

    def start(self) -> None:
        """Begin pruning and checkpointing in the background."""
        self._upkeep.start()

    def close(self) -> None:
        self._closed.set()
        if self._upkeep.is_alive():
            self._upkeep.join()
        with self._lock:
            if self._connection is not None:
                self._connection.close()

    def append(self, call: Call, payload: Payload) -> None:
        """When this returns the call is committed, or its loss has been reported."""
        try:
            if self._redacting:
                cleaned = Payload(redact(payload.request), redact(payload.reply), payload.records)
                if cleaned[:2] != payload[:2]:
                    call, payload = call._replace(redacted=True), cleaned
            data = encode_payload(payload)
            with self._lock:
                connection = self._connected()
                connection.execute(_INSERT, (*call, self._compressor.compress(data)))
                if self.error:
                    self.error = ""
                    self._tune(connection)
                    log.warning("%s: calls are being recorded again", self.path)
        except Exception as error:
            with self._lock:
                self.failures += 1
                self._report(error)

    def prune(self, now: float) -> None:
        """Delete the oldest calls, a few at a time so that recording never waits long, until the limits hold."""
        while not self._closed.is_set():
            with self._lock:
                connection = self._connected()
                if not (last := self._last_to_prune(connection, now)):
                    return
                connection.execute("DELETE FROM calls WHERE id <= ?", (last,))
                # Freed pages are reused, so the file needs to shrink only after its limit was lowered.
                if self._bytes(connection, "page_count") > 1.25 * self._retention.max_bytes:
                    connection.executescript("PRAGMA incremental_vacuum")
            time.sleep(0)

    def _last_to_prune(self, connection: sqlite3.Connection, now: float) -> int:
        excess = (
            self._bytes(connection, "page_count")
            - self._bytes(connection, "freelist_count")
            - self._retention.max_bytes
        )
        last = 0
        oldest = connection.execute("SELECT id, time, length(payload) FROM calls ORDER BY id LIMIT ?", (_PRUNE_BATCH,))
        for call_id, called_at, size in oldest.fetchall():
            if excess <= 0 and called_at >= now - self._retention.max_seconds:
                break
            last, excess = call_id, excess - size
        return last

    @staticmethod
    def _bytes(connection: sqlite3.Connection, pages: str) -> int:
        return int(
            connection.execute(f"SELECT {pages} * page_size FROM pragma_{pages}, pragma_page_size").fetchone()[0]
        )

    def _keep_up(self) -> None:
        while not self._closed.wait(_UPKEEP_SECONDS):
            try:
                self.prune(time.time())
                self._checkpoint()
            except Exception as error:
                log.warning("%s: the call log cannot be pruned: %s", self.path, error)

    def _checkpoint(self) -> None:
        """SQLite would do this within some call's commit, and keep that call waiting for the disk."""
        with closing(open_for_writing(self.path, 0)) as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            # The write-ahead log starts over only after a checkpoint that no write overtook. This one is short.
            with self._lock:
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _connected(self) -> sqlite3.Connection:
        if self._was_removed():
            if self._connection is not None:
                self._connection.close()
                self._connection = None
            prepare_file(self.path)
            self._inode = self.path.stat().st_ino
            log.warning("%s: the call log was removed, so a new one begins", self.path)
        if self._connection is None:
            self._connection = open_for_writing(self.path, 0)
            if not self.error:
                self._tune(self._connection)
        return self._connection

    def _was_removed(self) -> bool:
        """SQLite would go on writing, without complaint, to a file that nobody can open."""
        try:
            return self.path.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    @staticmethod
    def _tune(connection: sqlite3.Connection) -> None:
        connection.executescript(f"PRAGMA wal_autocheckpoint = 0; PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")

    def _report(self, error: Exception) -> None:
        if str(error) != self.error:
            log.error("%s: calls are not being recorded, but scheduling goes on: %s", self.path, error)
        self.error = str(error)
        # While someone else holds the file, no further call should wait for it.
        if self._connection is not None and not self._closed.is_set():
            self._connection.execute("PRAGMA busy_timeout = 0")
