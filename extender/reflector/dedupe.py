"""Telling whether a pending pod's verdict has changed.

kube-scheduler retries a pending pod whenever its annotations change, so writing the same verdict again would keep the
pod going round for ever.
"""

import hashlib
import re
import threading
import time
from collections.abc import Iterator
from functools import lru_cache

from cachetools import FIFOCache

from extender.reflector.tables import Tables, cells, rejections, replies, table
from extender.results import PASSED_FILTER_MESSAGE, SUCCESS_MESSAGE, WAIT_MESSAGE
from extender.wire.results import ExtenderFilterResult

_HOOK_TABLES = ("prefilter-result-status", "reserve-result", "permit-result", "prebind-result", "bind-result")
_RECENT_SECONDS = 600.0
_MOST_RECENT_WRITES = 10
_MOST_REMEMBERED = 20_000


class RecentVerdicts:
    """Samples with different reasons could take turns for ever, each write causing the next attempt."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._written: FIFOCache[str, list[tuple[float, str]]] = FIFOCache(_MOST_REMEMBERED)

    def is_circling(self, uid: str, verdict: str) -> bool:
        with self._lock:
            verdicts = [each for _, each in self._recent(uid)]
        return verdicts.count(verdict) >= 2 or len(verdicts) >= _MOST_RECENT_WRITES

    def note(self, uid: str, verdict: str) -> None:
        with self._lock:
            recent = self._recent(uid)
            self._written.pop(uid, None)
            if verdict:
                self._written[uid] = [*recent, (time.monotonic(), verdict)]

    def _recent(self, uid: str) -> list[tuple[float, str]]:
        return [each for each in self._written.get(uid, ()) if each[0] > time.monotonic() - _RECENT_SECONDS]


def is_dead_end(tables: Tables, failed_before: bool) -> bool:
    """Whether the filters left no node. An error counts only if the pod has failed: it may have been ignored."""
    for _, result in replies(tables, "filter"):
        if result.error:
            if failed_before:
                return True
        elif isinstance(result, ExtenderFilterResult) and not (result.names or result.whole_names):
            return True
    rows = [cells(row).values() for row in table(tables, "filter-result").values()]
    return bool(rows) and all(any(reason != PASSED_FILTER_MESSAGE for reason in row) for row in rows)


def digest(tables: Tables, selected_node: str) -> str:
    """Covers who objected and why. It leaves out which nodes and how many, since each attempt may sample others."""
    objections = {(who, _general(why, node)) for node, who, why in rejections(tables)}
    objections.update((who, _general(why, selected_node)) for who, why in _failures(tables))
    return hashlib.sha256(repr(sorted(objections)).encode()).hexdigest()[:16]


def _failures(tables: Tables) -> Iterator[tuple[str, str]]:
    for name in _HOOK_TABLES:
        for plugin, message in table(tables, name).items():
            if message not in (SUCCESS_MESSAGE, WAIT_MESSAGE, ""):
                yield plugin, str(message)
    for verb in ("filter", "bind"):
        yield from ((extender, result.error) for extender, result in replies(tables, verb) if result.error)
    for extender, reply in table(tables, "extender-preempt-result").items():
        if error := cells(reply).get("Error"):  # Our own stand-in for a failed call: this reply has no such field.
            yield extender, str(error)


def _general(reason: str, node: str) -> str:
    return _without_numbers(reason.replace(node, "") if len(node) > 1 else reason)


@lru_cache(maxsize=256)
def _without_numbers(reason: str) -> str:
    return re.sub(r"[0-9][0-9.]*", "#", reason)
