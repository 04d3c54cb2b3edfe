"""An index of a log or an archive: each call with its nodes, and each pod with how its latest attempt ended.

It follows the store from a private temporary file. So it is no part of a stored format, it serves a store that cannot
be written, and no call waits for it to be written.
"""

import hashlib
import json
import logging
import sqlite3
import threading
import time
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from extender.engine.engine import Engine
from extender.errors import InputError
from extender.explain.calls import RecordedCall
from extender.explain.funnel import Funnel
from extender.explain.serving import Loading
from extender.explain.verdict import verdict_of
from extender.queries.listing import BATCH, nodes_of
from extender.queries.nodesets import NodeNumbers, bitmap
from extender.queries.pending import reasons_of
from extender.queries.present import PodKey, Present, present_of
from extender.recording.calllog.call import Call
from extender.recording.calllog.reader import CallReader
from extender.text import counted, encodable

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 10.0
"""A page that has waited this long for the index to catch up says so, and shows nothing else."""
_ROUND_SECONDS = 1.0
_REST_PER_WORK = 19
"""Calls need the interpreter too, so following takes a twentieth of its time at most."""
_LONGEST_ATTEMPT = 100

# A pod's `outcome` is null until its latest attempt has been read. `state` and `seen_on` are its `Fate`.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
CREATE TABLE calls (id INTEGER PRIMARY KEY, {", ".join(Call._fields[1:])}, owner INTEGER, taken, refused);
CREATE INDEX calls_by_owner ON calls (owner, time);
CREATE INDEX calls_by_extender ON calls (extender);
CREATE INDEX calls_by_duration ON calls (duration_ms);
CREATE TABLE node_sets (digest INTEGER PRIMARY KEY, last_id, bits);
CREATE INDEX node_sets_by_age ON node_sets (last_id);
CREATE TABLE pods (
    first_id INTEGER PRIMARY KEY, namespace, pod, uid, last_id, ended, tried,
    outcome, node, detail, reasons, state DEFAULT '', seen_on DEFAULT '', UNIQUE (pod, namespace, uid)
);
CREATE INDEX pods_by_age ON pods (last_id);
CREATE INDEX pods_by_outcome ON pods (outcome, state);
CREATE INDEX open_pods ON pods (first_id) WHERE outcome != 'bound' AND state IN ('', 'pending');
"""


class Index:
    """Read it within `current`."""

    def __init__(self, reader: CallReader, engine: Engine | None = None) -> None:
        self.reader = reader
        self.nodes = NodeNumbers()
        self.present: Present | None = None
        self._engine = engine
        self._lock = threading.Lock()
        self._first_id = 0
        self._last: Call | None = None
        self._connection = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self._connection.executescript(_SCHEMA)

    def rows(self, query: str, parameters: Any = ()) -> list[Any]:
        return self._connection.execute(query, parameters).fetchall()

    @contextmanager
    def current(self) -> Iterator[None]:
        """With every call that is in the store by now. It raises Loading rather than answer from some of them."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        with self._held():
            ids = self._drop_pruned()
            while self._advance(ids):
                if time.monotonic() > deadline:
                    read = len(range(ids.start, self._last_id + 1))
                    raise Loading(f"Indexing the log: {read:,} of {counted(len(ids), 'call')} so far.")
            self._ask_cluster()
            yield

    def follow(self, stop: threading.Event) -> None:
        """Keep up with the store, so that a page finds little left to do."""
        rest = _ROUND_SECONDS
        while not stop.wait(rest):
            began, is_behind = time.thread_time(), False
            try:
                with self._held():
                    if not (is_behind := self._advance(self._drop_pruned())):
                        self._ask_cluster()
            except InputError as error:
                log.debug("the pages' index cannot follow the log: %s", error)  # A page shows it.
            rest = _REST_PER_WORK * (time.thread_time() - began) + (0 if is_behind else _ROUND_SECONDS)

    @contextmanager
    def _held(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.Error as error:
                raise InputError(f"the pages' index, a temporary file in $TMPDIR, failed: {error}") from None

    @property
    def _last_id(self) -> int:
        return (self._last.id or 0) if self._last else 0

    def _drop_pruned(self) -> range:
        """The ids that the store has. If another log has taken its place, everything goes."""
        ids = self.reader.id_range()
        if self._last_id >= ids.start and self.reader.calls(after=self._last_id - 1, limit=1) != [self._last]:
            self._drop_before(self._last_id + 1)
            self._last = None
        elif ids.start != self._first_id:
            self._drop_before(ids.start)
        self._first_id = ids.start
        return ids

    def _drop_before(self, call_id: int) -> None:
        with self._connection:
            for table, column in ("calls", "id"), ("pods", "last_id"), ("node_sets", "last_id"):
                self.rows(f"DELETE FROM {table} WHERE {column} < ?", (call_id,))
        self.nodes.forget_before(call_id)

    def _advance(self, ids: range) -> bool:
        """One batch; False if there was nothing to do. Calls go first, so that only a pod's last attempt is judged."""
        calls = self.reader.calls(after=self._last_id, before=ids.stop, limit=BATCH)
        with self._connection:
            if not calls:
                unread = self.rows("SELECT first_id FROM pods WHERE outcome IS NULL LIMIT 8")
                for (owner,) in unread:
                    self._read_attempt(owner)
                return bool(unread)
            for call, payload in self.reader.each([call.id or 0 for call in calls], oldest_first=True, tolerant=True):
                self._add(RecordedCall(call, payload))
        self._last = calls[-1]
        return True

    def _add(self, step: RecordedCall) -> None:
        call, call_id, (taken, refused) = step.call, step.call.id or 0, nodes_of(step)
        self.nodes.meet(step.offer.nodes, call_id)
        owner = self._owner(call) if call.pod else None
        row = (*call, owner, self._node_set(taken, call_id), self._node_set(refused, call_id))
        self.rows(f"INSERT INTO calls VALUES ({', '.join('?' * len(row))})", row)
        if owner and call.verb == "bind" and not step.error:  # It says it all.
            self._conclude(owner, [step])

    def _owner(self, call: Call) -> int:
        """The pod's row, with its outcome to be read anew. A bind need not carry the UID."""
        names = {"namespace": call.namespace, "pod": call.pod, "uid": call.uid}
        known = "SELECT max(first_id) FROM pods WHERE pod = :pod AND namespace = :namespace AND :uid IN (uid, '')"
        owner = self.rows(known, names)[0][0] or call.id or 0
        self.rows(
            """INSERT INTO pods (first_id, namespace, pod, uid, last_id, ended)
            VALUES (:owner, :namespace, :pod, :uid, :id, :ended)
            ON CONFLICT (first_id) DO UPDATE SET last_id = :id, ended = :ended, outcome = NULL, state = ''""",
            names | {"owner": owner, "id": call.id, "ended": call.time + call.duration_ms / 1000},
        )
        return owner

    def _node_set(self, names: Collection[str], call_id: int) -> int | None:
        """Calls that have the same nodes share one."""
        if not names:
            return None
        bits = bitmap(self.nodes.meet(names, call_id))
        digest = int.from_bytes(hashlib.blake2b(bits, digest_size=8).digest(), signed=True)
        self.rows("REPLACE INTO node_sets VALUES (?, ?, ?)", (digest, call_id, bits))
        return digest

    def _read_attempt(self, owner: int) -> None:
        # A call is stored when it ends, so a slow bind may come after the first calls of the next attempt.
        query = "SELECT id, attempt FROM calls WHERE owner = ? ORDER BY time DESC, id DESC LIMIT ?"
        (last_id, latest), *earlier = self.rows(query, (owner, _LONGEST_ATTEMPT))
        ids = [last_id, *(call_id for call_id, attempt in earlier if latest and attempt == latest)]
        if steps := [RecordedCall(*each) for each in self.reader.each(ids, oldest_first=True, tolerant=True)]:
            self._conclude(owner, steps)
        else:
            self.rows("DELETE FROM pods WHERE first_id = ?", (owner,))  # It has just been pruned.

    def _conclude(self, owner: int, steps: list[RecordedCall]) -> None:
        verdict = verdict_of(steps, funnel := Funnel(steps))
        reasons = json.dumps(reasons_of(verdict.outcome, steps, funnel))
        self.rows(
            "UPDATE pods SET tried = ?, outcome = ?, node = ?, detail = ?, reasons = ? WHERE first_id = ?",
            (steps[0].call.time, verdict.outcome, verdict.node, encodable(verdict.detail), reasons, owner),
        )

    def _ask_cluster(self) -> None:
        """About the pods that no call has bound. Where one went is noted, since a cache forgets it with the pod."""
        self.present = present_of(self.reader, self._engine)
        open_pods = "pods INDEXED BY open_pods WHERE outcome != 'bound' AND state IN ('', 'pending')"
        if self.present:
            self.note_fates(self.rows(f"SELECT namespace, pod, uid, ended FROM {open_pods}"))

    def note_fates(self, pods: list[tuple[str, str, str, float]]) -> None:
        """Each is a `PodKey`, and the time of its last call."""
        if not self.present:
            return
        fates = self.present.fates({PodKey(*each[:3]): each[3] for each in pods if each[2]})
        with self._connection:
            self._connection.executemany(
                """UPDATE pods SET state = ?1, seen_on = coalesce(nullif(?2, ''), seen_on)
                WHERE namespace = ?3 AND pod = ?4 AND uid = ?5 AND state != ?1 AND ?1 != ''""",
                [(*fate, *pod) for pod, fate in fates.items()],
            )
