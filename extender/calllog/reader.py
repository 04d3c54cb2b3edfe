"""Queries on the log. Each has a read-only connection of its own, so none holds up recording."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import zstandard

from extender.calllog.call import Call, Payload
from extender.calllog.database import open_for_reading
from extender.calllog.encoding import decode_payload
from extender.errors import InputError

_COLUMNS = ", ".join(Call._fields)
_LONGEST_ATTEMPT = 100


class CallReader:
    """A log that is missing, foreign or damaged raises InputError."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def calls(
        self, *, namespace: str = "", pod: str = "", verb: str = "", after: int = 0, limit: int = 100
    ) -> list[Call]:
        """Oldest first. An empty condition matches everything."""
        wanted = {column: value for column, value in (("namespace", namespace), ("pod", pod), ("verb", verb)) if value}
        conditions = "".join(f" AND {column} = ?" for column in wanted)
        query = f"SELECT {_COLUMNS} FROM calls WHERE id > ?{conditions} ORDER BY id LIMIT ?"
        return [Call(*row) for row in self._rows(query, (after, *wanted.values(), limit))]

    def call(self, call_id: int) -> tuple[Call, Payload] | None:
        found = self._whole("id = ?", (call_id,))
        return found[0] if found else None

    def latest_attempt(self, namespace: str, pod: str) -> list[tuple[Call, Payload]]:
        """The calls of the attempt that began last, oldest first."""
        # A call is stored when it ends, so a slow bind may come after the first calls of the next attempt.
        recent = "SELECT id, attempt FROM calls WHERE pod = ? AND namespace = ? ORDER BY id DESC LIMIT ?"
        rows = self._rows(recent, (pod, namespace, _LONGEST_ATTEMPT))
        latest = max((attempt for _, attempt in rows), default=0)
        ids = [call_id for call_id, attempt in rows if attempt == latest]
        return self._whole(f"id IN ({', '.join('?' * len(ids))})", ids)

    def _whole(self, condition: str, parameters: Sequence[object]) -> list[tuple[Call, Payload]]:
        rows = self._rows(f"SELECT {_COLUMNS}, payload FROM calls WHERE {condition} ORDER BY id", parameters)
        try:
            return [(Call(*row[:-1]), decode_payload(zstandard.decompress(row[-1]))) for row in rows]
        except (zstandard.ZstdError, msgspec.DecodeError) as error:
            raise InputError(f"{self.path}: a call's payload is damaged: {error}") from None

    def _rows(self, query: str, parameters: Sequence[object]) -> list[Any]:
        try:
            with open_for_reading(self.path) as connection:
                return connection.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise InputError(f"{self.path}: the call log cannot be read: {error}") from None
