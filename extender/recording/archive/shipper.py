"""Copying a call log to the archive, in the background and exactly once.

The archive keeps each log's progress, and moves it in the transaction that stores a shipment. It knows a log by the
random token of its last shipment, which the log notes beforehand. So a log that is new, or that a copy or a power cut
has set back, is never taken for the one whose ids it reuses.
"""

import logging
import secrets
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from typing import Any

from extender.errors import InputError, summary
from extender.recording.archive import tables
from extender.recording.archive.database import Archive
from extender.recording.archive.tables import Progress, Shipment
from extender.recording.calllog.versions import HAS_TABLES, Span, Version
from extender.recording.calllog.writer import CallLog
from extender.text import counted

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.5
_RETRY_SECONDS = 2.0
_PRUNE_SECONDS = 60.0
_LAST_SECONDS = 3.0
_MOST_ROWS = 500
_MOST_BYTES = 4 << 20

_BOOKKEEPING = """CREATE TABLE IF NOT EXISTS shipping AS SELECT
    '' AS token, hex(randomblob(16)) AS next_token, 0 AS call, 0 AS position, 0 AS lost_calls, 0 AS lost_versions"""
_COUNT_LOSSES = """CREATE TRIGGER IF NOT EXISTS unshipped_{0} AFTER DELETE ON {0} BEGIN
    UPDATE shipping SET lost_{0} = lost_{0} + 1 WHERE old.{1} > shipping.{2};
END"""


class Shipper:
    """Only its own thread talks to the archive, and never while it holds the log."""

    def __init__(self, call_log: CallLog, archive: Archive, max_seconds: float) -> None:
        self.error = ""
        """Why nothing can be shipped at present."""
        self.failures = 0
        self.backlog = 0
        """The calls of the log that the archive has yet to confirm."""
        self.lost = Counter[str]()
        """The `calls` and `versions` that were pruned before that."""
        self._log = call_log
        self._archive = archive
        self._max_seconds = max_seconds
        self._created = False
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="archive", daemon=True)
        call_log.after_upkeep = self.take_stock
        self.take_stock()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Before the log is closed."""
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join(_LAST_SECONDS)
        self.take_stock()
        if self.backlog:
            log.warning("%s: stopping with %s not yet archived", self._log.path, counted(self.backlog, "call"))

    def take_stock(self) -> None:
        """It runs in the log's thread, so that losses show even while the archive hangs."""
        with suppress(sqlite3.Error, InputError):  # The log reports its own faults.
            with self._log.writing() as connection:
                connection.execute(_BOOKKEEPING)
                connection.execute(_COUNT_LOSSES.format("calls", "id", "call"))
                if connection.execute(HAS_TABLES).fetchone()[0]:
                    connection.execute(_COUNT_LOSSES.format("versions", "position", "position"))
                [(calls, versions, backlog)] = connection.execute(
                    """SELECT lost_calls, lost_versions, (SELECT max(id) FROM calls)
                    - max(call, (SELECT min(id) - 1 FROM calls)) FROM shipping"""
                )
                if calls or versions:
                    connection.execute("UPDATE shipping SET lost_calls = 0, lost_versions = 0")
            self.backlog = max(backlog or 0, 0)
            if calls or versions:
                self.lost.update(calls=calls, versions=versions)
                what = f"{counted(calls, 'call')} and {counted(versions, 'change')} to the cluster"
                log.warning("%s: pruned %s that never reached the archive", self._log.path, what)

    def _run(self) -> None:
        prune_at = 0.0
        while True:
            is_last, busy = self._stopped.is_set(), False
            try:
                busy = self.ship()
                if not is_last and time.monotonic() >= prune_at:
                    if tables.prune(self._archive, time.time() - self._max_seconds):
                        busy = True
                    else:
                        prune_at = time.monotonic() + _PRUNE_SECONDS
                if self.error:
                    log.warning("%s: calls are being archived again", self._archive)
                self.error = ""
            except Exception as error:
                cause = str(error) if isinstance(error, InputError) else f"{self._log.path}: {summary(error)}"
                if cause != self.error:
                    log.error("calls are not being archived, and wait in the log: %s", cause)
                self.error, self._created, busy = cause, False, False
                self.failures += 1
            if not busy:
                if is_last:
                    return self._archive.close()
                self._stopped.wait(_RETRY_SECONDS if self.error else _ROUND_SECONDS)

    def ship(self) -> bool:
        """One shipment, if there is anything new. True if there may be more."""
        if not self._created:
            tables.create(self._archive)
            self._created = True
        with self._log.writing() as connection:
            connection.execute(_BOOKKEEPING)
            [tokens] = connection.execute("SELECT token, next_token FROM shipping")
        after, now = tables.progress_of(self._archive, tokens), time.time()
        with closing(sqlite3.connect(f"{self._log.path.resolve().as_uri()}?mode=ro", uri=True)) as snapshot:
            snapshot.execute("BEGIN")
            shipment, more = _next_shipment(snapshot, after, now - self._max_seconds)
        upto, token = shipment.upto, tokens[1]
        if upto != after:
            upto = upto._replace(token=secrets.token_hex(16))
            noted = self._note(token, "token = ?, next_token = ?", after.token, token := upto.token)
            if not (noted and tables.store(self._archive, shipment._replace(upto=upto), now)):
                return True
        self._note(token, "call = ?, position = ?", upto.call, upto.position)
        return more

    def _note(self, next_token: str, assignments: str, *values: object) -> bool:
        """False if the log has been replaced since it had this token."""
        with self._log.writing() as connection:
            query = f"UPDATE shipping SET {assignments} WHERE next_token = ?"
            return connection.execute(query, (*values, next_token)).rowcount > 0


def _next_shipment(snapshot: sqlite3.Connection, after: Progress, oldest: float) -> tuple[Shipment, bool]:
    """And whether more is waiting. The history goes first, so that a call finds its state."""
    shipment, more = Shipment(after, after, (), (), (), (), None), False
    if snapshot.execute(HAS_TABLES).fetchone()[0]:
        shipment, more = _history(snapshot, after)
    if not more:
        calls, more = _batch(snapshot.execute("SELECT * FROM calls WHERE id > ? ORDER BY id", (after.call,)))
        upto = shipment.upto._replace(call=calls[-1][0] if calls else after.call)
        shipment = shipment._replace(upto=upto, calls=[row for row in calls if row[1] >= oldest])
    return shipment, more


def _history(snapshot: sqlite3.Connection, after: Progress) -> tuple[Shipment, bool]:
    """It goes no further than the spans. Up to there, no version will be added or ended any more."""
    begin = after.position
    [(end, pruned)] = snapshot.execute("SELECT (SELECT max(last) FROM spans), position FROM pruned")
    end, resumed, survivors = max(end or 0, begin), after.resumed, None
    if pruned > max(begin, resumed):
        kept = snapshot.execute("SELECT position FROM versions WHERE position <= ?", (begin,))
        resumed, survivors = pruned, [position for (position,) in kept]
    query = "SELECT * FROM versions WHERE position > ? AND position <= ? ORDER BY position"
    versions, more = _batch(snapshot.execute(query, (begin, end)))
    end = versions[-1][0] if more else end
    query = "SELECT position, until FROM versions WHERE until > ?1 AND until <= ?2 AND +position <= ?1"
    ends = snapshot.execute(query, (begin, end)).fetchall()
    # No span may vouch for what was lost, nor a run lead across it.
    spans = [
        each._replace(first=first, last=last, run=max(each.run, resumed))
        for each in map(Span._make, snapshot.execute("SELECT * FROM spans WHERE last > ?", (begin,)))
        if (first := max(each.first, resumed)) <= (last := min(each.last, end))
    ]
    upto = after._replace(position=end, resumed=resumed)
    return Shipment(after, upto, (), list(map(Version._make, versions)), ends, spans, survivors), more


def _batch(rows: sqlite3.Cursor) -> tuple[list[Any], bool]:
    """The first few of rows that end with a blob, and whether it left off early."""
    batch, size = [], 0
    with closing(rows):
        for row in rows:
            batch.append(row)
            size += len(row[-1])
            if len(batch) == _MOST_ROWS or size > _MOST_BYTES:
                return batch, True
    return batch, False
