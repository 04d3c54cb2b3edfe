"""The tables of format 2: each version of each object, and the spans of time in which none is missing.

A position is a time in microseconds, moved on where need be so that no two changes share one. A version holds from its
`position` to just before its `until`, so any state is one query, and an object that does not change is stored once.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import zstandard

from extender.errors import InputError
from extender.recording.calllog.reader import CallReader, Store

PER_SECOND = 1_000_000
CURRENT = 2**63 - 1
"""The `until` of a version that nothing has replaced. It is as wide as a position, so a row never grows."""
BATCH = 200
PAGE = 1000
HEARTBEAT_SECONDS = 1.0
"""How often a span grows while nothing changes."""
_WRITER_PATIENCE_SECONDS = 3.0
_POLL_SECONDS = 0.02
_ABANDONED_SECONDS = 60.0

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS versions (
    position INTEGER PRIMARY KEY,
    until INTEGER NOT NULL,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    digest INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    object BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS versions_by_end ON versions (until, kind, key);
CREATE INDEX IF NOT EXISTS pending_pods ON versions (until) WHERE pending;
CREATE TRIGGER IF NOT EXISTS replace_version BEFORE INSERT ON versions BEGIN
    UPDATE versions SET until = new.position WHERE until = {CURRENT} AND kind = new.kind AND key = new.key;
END;
CREATE TABLE IF NOT EXISTS spans (
    first INTEGER PRIMARY KEY,
    last INTEGER NOT NULL,
    run INTEGER NOT NULL,
    stale INTEGER NOT NULL,
    kinds TEXT NOT NULL,
    forbidden TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS pruned AS SELECT 0 AS position;
PRAGMA user_version = 2;
COMMIT;
"""
HAS_TABLES = "SELECT user_version >= 2 FROM pragma_user_version"


class _Zstd(threading.local):
    """A decompressor serves one thread at a time, and making one costs three times as much as an object does."""

    def __init__(self) -> None:
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


class Version(NamedTuple):
    position: int
    until: int
    kind: str
    key: str
    digest: int
    """Tells a new list that the object has not changed."""
    pending: bool
    """It is a pod without a node."""
    object: bytes
    """Compressed JSON. A deletion has none, and ends where it begins."""


class Span(NamedTuple):
    first: int
    last: int
    run: int
    """Shared by spans that follow each other with no change lost between them."""
    stale: bool
    """The API server was out of touch: it is what calls were decided on, but the cluster may have moved on."""
    kinds: str
    """Those that are recorded, with spaces between."""
    forbidden: str
    """Those that would be, had the API server allowed it."""


class VersionReader(CallReader):
    """One replica's history. Each saw the cluster change at its own moments, so an archive's are never mixed."""

    def __init__(self, path: Store, replica: int = 0) -> None:
        super().__init__(path)
        self.replica = replica

    @staticmethod
    def of_call(log: CallReader, call_id: int | None) -> "VersionReader":
        found = [] if isinstance(log.path, Path) else log._rows("SELECT log FROM calls WHERE id = ?", (call_id,))
        return VersionReader(log.path, found[0][0] if found else 0)

    @staticmethod
    def nearest(log: CallReader, position: int = CURRENT) -> "list[VersionReader]":
        """At least one, and first the replica that knows the cluster at this position best."""
        if isinstance(log, VersionReader):
            return [log]
        query = """SELECT log FROM kube_extender.spans JOIN kube_extender.logs ON id = log GROUP BY log ORDER BY
            min(greatest(first - ?1, pruned - ?1, ?1 - CASE WHEN stale THEN first ELSE last END, 0)), log"""
        found = [] if isinstance(log.path, Path) else log._rows(query, (position,))
        return [VersionReader(log.path, replica) for (replica,) in found or [(0,)]]

    def spans(self) -> tuple[list[Span], int]:
        """Those of the cluster's history in order, and the position before which it has been pruned."""
        if isinstance(self.path, Path) and not self._rows(HAS_TABLES, ())[0][0]:
            return [], 0
        rows = self._rows("SELECT * FROM pruned LEFT JOIN spans ON TRUE ORDER BY first", ())
        return [Span(*row[1:]) for row in rows if row[1] is not None], rows[0][0]

    def wait_for(self, position: int, moment: float) -> None:
        """If the moment is about now: changes reach the file a little after the calls that saw them."""
        while abs(time.time() - moment) < _WRITER_PATIENCE_SECONDS:
            if any(each.last >= position for each in self.spans()[0]):
                return
            time.sleep(_POLL_SECONDS)

    def versions(self, first: int, last: int, after: int = 0) -> Iterator[Version]:
        """Those that make up the states from one position to another, in order, and began after `after`."""
        query = (
            "SELECT * FROM versions WHERE position > ? AND position <= ? AND +until > ? ORDER BY position LIMIT 1000"
        )
        while rows := self._rows(query, (after, last, first)):
            yield from map(Version._make, rows)
            after = rows[-1][0]

    def changes(self, after: int, until: int) -> list[tuple[int, str, bool, bytes | None]]:
        """A page of positions, kinds, whether it is a deletion, and the object, which then is as it was last seen."""
        query = f"""SELECT position, kind, until = position,
            CASE WHEN until = position THEN (SELECT object FROM versions
                WHERE until = this.position AND kind = this.kind AND key = this.key AND position < until)
            ELSE object END
            FROM versions AS this WHERE position > ? AND position <= ? ORDER BY position LIMIT {PAGE}"""
        return self._rows(query, (after, until))

    def pending_pods(self, position: int) -> list[bytes]:
        query = "SELECT object FROM versions INDEXED BY pending_pods WHERE pending AND until > ?1 AND position <= ?1"
        return [self.unpacked(data) for (data,) in self._rows(query, (position,))]

    def pending_versions(self, key: str) -> list[tuple[int, bytes]]:
        """The positions and JSON of one pod while it had no node, in order."""
        query = "SELECT position, object FROM versions INDEXED BY pending_pods WHERE pending AND key = ?"
        return [(position, self.unpacked(data)) for position, data in sorted(self._rows(query, (key,))) if data]

    def last_pod(self, namespace: str, name: str, *, pending: bool = False) -> Version | None:
        """Of any pod of this name, with its JSON unpacked. For one that is gone, it goes through a whole index."""
        named = "kind = 'Pod' AND key > ?1 || '/' AND key < ?1 || '0' AND position < until" + " AND pending" * pending
        for period in (f"until = {CURRENT}", f"until < {CURRENT}") if self.spans()[0] else ():
            query = f"SELECT * FROM versions INDEXED BY versions_by_end WHERE {period} AND {named}"
            for row in self._rows(f"{query} ORDER BY until DESC LIMIT 1", (f"{namespace}/{name}",)):
                return (version := Version(*row))._replace(object=self.unpacked(version.object))
        return None

    def last_of_pods(self, keys: Sequence[str], *, current: bool) -> dict[str, bytes]:
        """The JSON of each pod that is found, or nothing if it had no node. Ended ones take a whole index to find."""
        found, period = {}, f"until = {CURRENT}" if current else f"until < {CURRENT} AND position < until"
        for start in range(0, len(keys), PAGE):
            batch = keys[start : start + PAGE]
            query = f"""SELECT key, CASE WHEN NOT pending THEN object END FROM versions INDEXED BY versions_by_end
                WHERE {period} AND kind = 'Pod' AND key IN ({", ".join("?" * len(batch))}) ORDER BY until"""
            found.update(dict(self._rows(query, batch)))
        return {key: self.unpacked(data) if data else b"" for key, data in found.items()}

    def current_keys(self, kind: str, prefix: str) -> list[str]:
        query = f"SELECT key FROM versions WHERE until = {CURRENT} AND kind = ?1 AND key >= ?2 AND key < ?2 || '~'"
        return [key for (key,) in self._rows(query, (kind, prefix))]

    def digests(self, kind: str) -> dict[str, int]:
        """Of the current objects, by key."""
        found: dict[str, int] = {}
        query = f"SELECT key, digest FROM versions WHERE until = {CURRENT} AND kind = ? AND key > ? ORDER BY key"
        while rows := self._rows(f"{query} LIMIT 5000", (kind, next(reversed(found), ""))):
            found.update(rows)
        return found

    def current_kinds(self) -> list[str]:
        return [kind for (kind,) in self._rows(f"SELECT DISTINCT kind FROM versions WHERE until = {CURRENT}", ())]

    def current_bytes(self) -> float:
        query = f"SELECT total(length(object) + 2 * length(key) + 64) FROM versions WHERE until = {CURRENT}"
        return float(self._rows(query, ())[0][0])

    def last_position(self) -> int:
        query = "SELECT (SELECT max(position) FROM versions), (SELECT max(last) + 1 FROM spans), position FROM pruned"
        return max(int(each or 0) for each in self._rows(query, ())[0])

    def unpacked(self, data: bytes) -> bytes:
        try:
            return _zstd.decompress(data)
        except zstandard.ZstdError as error:
            raise InputError(f"{self.path}: an object of the cluster's history is damaged: {error}") from None


def create_tables(connection: sqlite3.Connection) -> None:
    with connection:
        connection.executescript(_SCHEMA)


def store(connection: sqlite3.Connection, versions: Sequence[Version], spans: Sequence[Span]) -> None:
    """Up to BATCH versions, in order."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if versions:
            # One statement, since each must win the interpreter back while a call may be waiting for the log.
            rows = ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * len(versions))
            connection.execute(f"INSERT INTO versions VALUES {rows}", list(chain.from_iterable(versions)))
        connection.executemany("REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?)", spans)


def end_versions(connection: sqlite3.Connection, kind: str | None = None) -> bool:
    """End a batch of current versions where the recording ends, so that they can be pruned. False if none is left."""
    batch = f"SELECT position FROM versions WHERE until = {CURRENT} {'AND kind = ?' * bool(kind)} LIMIT {BATCH}"
    end = "max(position, (SELECT coalesce(max(last), 0) + 1 FROM spans))"
    query = f"UPDATE versions SET until = {end} WHERE position IN ({batch})"
    return connection.execute(query, [kind] if kind else []).rowcount > 0


def is_abandoned(connection: sqlite3.Connection, now: float) -> bool:
    """Whether no process is recording the cluster in this log, not even another one."""
    [(last,)] = connection.execute("SELECT coalesce(max(last), 0) FROM spans")
    return bool(last < (now - _ABANDONED_SECONDS) * PER_SECOND)


def prune_versions(connection: sqlite3.Connection, before: float) -> int:
    """Delete a batch of the versions that ended before this time, and before the oldest calls. Returns their bytes."""
    # A call is stored when it ends, so the first need not be the one that began first.
    [(oldest,)] = connection.execute(f"SELECT min(time) FROM (SELECT time FROM calls ORDER BY id LIMIT {BATCH})")
    bound = int(max(min(before, oldest or before), 0) * PER_SECOND)
    batch = f"SELECT until, length(object) + length(key) AS size FROM versions WHERE until < ? ORDER BY 1 LIMIT {BATCH}"
    [(last, size)] = connection.execute(f"SELECT max(until), sum(size) FROM ({batch})", (bound,))
    if last is None:
        return 0
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        ended = f"SELECT position FROM versions WHERE until <= ? ORDER BY until LIMIT {BATCH}"
        connection.execute(f"DELETE FROM versions WHERE position IN ({ended})", (last,))
        connection.execute("DELETE FROM spans WHERE last < ?", (last,))
        connection.execute("UPDATE pruned SET position = max(position, ?)", (last,))
    return int(size)
