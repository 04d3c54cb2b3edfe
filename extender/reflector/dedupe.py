"""Telling whether a pending pod's verdict has changed.

kube-scheduler retries a pending pod whenever its annotations change, so writing the same verdict again would keep the
pod going round for ever.
"""

import hashlib
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from functools import lru_cache

from extender.reflector.tables import Tables, fields_of, rejections, table
from extender.results import PASSED_FILTER_MESSAGE, SUCCESS_MESSAGE, WAIT_MESSAGE

_HOOK_TABLES = ("prefilter-result-status", "reserve-result", "permit-result", "prebind-result", "bind-result")
_RECENT_SECONDS = 600.0
_MOST_RECENT_WRITES = 10
_MOST_REMEMBERED = 20_000


class RecentVerdicts:
    """Samples with different reasons could take turns for ever, each write causing the next attempt."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._written: OrderedDict[str, list[tuple[float, str]]] = OrderedDict()

    def is_circling(self, uid: str, verdict: str) -> bool:
        verdicts = [each for _, each in self._recent(uid)]
        return verdicts.count(verdict) >= 2 or len(verdicts) >= _MOST_RECENT_WRITES

    def note(self, uid: str, verdict: str) -> None:
        with self._lock:
            recent = self._recent(uid)
            self._written.pop(uid, None)
            if verdict:
                self._written[uid] = [*recent, (time.monotonic(), verdict)]
            if len(self._written) > _MOST_REMEMBERED:
                self._written.popitem(last=False)

    def _recent(self, uid: str) -> list[tuple[float, str]]:
        return [each for each in self._written.get(uid, ()) if each[0] > time.monotonic() - _RECENT_SECONDS]


def is_dead_end(tables: Tables, failed_before: bool) -> bool:
    """Whether the filters left no node. An error counts only if the pod has failed: it may have been ignored."""
    for reply in map(fields_of, table(tables, "extender-filter-result").values()):
        if reply.get("error"):
            if failed_before:
                return True
        elif not (reply.get("nodenames") or fields_of(reply.get("nodes")).get("items")):
            return True
    rows = [fields_of(row).values() for row in table(tables, "filter-result").values()]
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
    for verb in ("filter", "preempt", "bind"):
        for extender, reply in table(tables, f"extender-{verb}-result").items():
            if error := fields_of(reply).get("error"):
                yield extender, str(error)


def _general(reason: str, node: str) -> str:
    return _without_numbers(reason.replace(node, "") if len(node) > 1 else reason)


@lru_cache(maxsize=256)
def _without_numbers(reason: str) -> str:
    return re.sub(r"[0-9][0-9.]*", "#", reason)
