"""Nodes and their pods, in rows, so that facts about them can be arrays."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from extender.framework.nodes import Rows, Topology
from extender.model.node import Node
from extender.model.pod import PodInfo

_MOST_TOPOLOGIES = 256
_BY_NAME = attrgetter("name", "namespace")


class Table:
    """A row exists while there is a node of that name, or a pod on one. The caller holds the cache's lock.

    Every change stamps its row with the clock, so whatever is derived from rows can find the stale ones when it is
    next read, and an event costs the same however much is derived.
    """

    def __init__(self, shows_pods: bool) -> None:
        self.capacity = 0
        self.clock = 0
        self.node_clock = 0
        self.changed: NDArray[np.int64] = np.zeros(0, np.int64)
        self.node_changed: NDArray[np.int64] = np.zeros(0, np.int64)
        self.bare: list[Node | None] = []
        """Each row's node, without its pods."""
        self.present: dict[str, int] = {}
        """The rows that have a node, by name."""
        self.row_of: dict[str, int] = {}
        self._shows_pods = shows_pods
        self._names: NDArray[np.object_] = np.empty(0, object)
        self._pods: list[dict[str, PodInfo]] = []
        self._views: list[Node | None] = []
        self._free: list[int] = []
        self._all_rows: Rows | None = None
        self._all_names: list[str] = []
        self._is_in_order = False
        self._topologies: dict[str, Topology] = {}

    @property
    def all_rows(self) -> Rows:
        if self._all_rows is None:
            # Copies of the names lie together in memory, and not among their nodes. That saves a tenth of a large call.
            self.present = msgspec.json.decode(msgspec.json.encode(self.present))
            self._all_rows = np.fromiter(self.present.values(), np.intp, len(self.present))
            self._names[self._all_rows] = self._all_names = list(self.present)
            self._is_in_order = np.array_equal(self._all_rows, np.arange(len(self.present)))
        return self._all_rows

    def take(self, array: NDArray[Any], rows: Rows) -> NDArray[Any]:
        """A copy of these rows' entries. Most batches are the whole cluster, and a slice is the faster by far."""
        return array[: len(rows)].copy() if rows is self._all_rows and self._is_in_order else array.take(rows)

    def find(self, names: Sequence[str]) -> Rows:
        """Each name's row, or -1 where there is no such node."""
        return np.fromiter(map(self.present.get, names, repeat(-1)), np.intp, len(names))

    def names(self, rows: Rows) -> list[str]:
        """The list may be shared."""
        names: list[str] = self._all_names if rows is self._all_rows else self._names.take(rows).tolist()
        return names

    def nodes(self, rows: Iterable[int]) -> list[Node]:
        views = self._views
        return [views[row] or self.node(row) for row in rows]

    def node(self, row: int) -> Node:
        if (view := self._views[row]) is None:
            if (view := self.bare[row]) is None:
                raise LookupError("a node of this batch is gone; use a batch only in the hook that it was given to")
            if self._shows_pods:
                # Not as they came, which a fork would change, and which differs in a replay.
                view = view.with_pods(tuple(sorted(self._pods[row].values(), key=_BY_NAME)))
            self._views[row] = view
        return view

    def topology(self, key: str) -> Topology:
        if (topology := self._topologies.get(key)) is None:
            if len(self._topologies) >= _MOST_TOPOLOGIES:
                self._topologies.clear()
            id_of: dict[str, int] = {}
            ids = [
                id_of.setdefault(node.labels[key], len(id_of) + 1) if node and key in node.labels else 0
                for node in self.bare
            ]
            topology = self._topologies[key] = Topology(np.array(ids, np.intp), id_of)
        return topology

    def set_node(self, name: str, node: Node | None) -> None:
        row = self._claim(name)
        old, self.bare[row] = self.bare[row], node
        if old is None or node is None:
            self._all_rows = None
            self._topologies.clear()
        elif old.labels != node.labels:
            for key, _ in old.labels.items() ^ node.labels.items():
                self._topologies.pop(key, None)
        if node is None:
            self.present.pop(name, None)
        else:
            self.present[name] = row
        self._touch(name, row)
        self.node_changed[row] = self.node_clock = self.clock

    def add_pod(self, pod: PodInfo) -> int:
        row = self._claim(pod.node_name)
        self._pods[row][pod.uid] = pod
        self._touch(pod.node_name, row)
        return row

    def remove_pod(self, pod: PodInfo) -> int:
        row = self.row_of[pod.node_name]
        del self._pods[row][pod.uid]
        self._touch(pod.node_name, row)
        return row

    def _touch(self, name: str, row: int) -> None:
        self.clock += 1
        self.changed[row] = self.clock
        self._views[row] = None
        if self.bare[row] is None and not self._pods[row]:
            self._free.append(self.row_of.pop(name))

    def _claim(self, name: str) -> int:
        if (row := self.row_of.get(name)) is None:
            if not self._free:
                self._grow()
            row = self.row_of[name] = self._free.pop()
            self._names[row] = name
        return row

    def _grow(self) -> None:
        old = self.capacity
        extra = max(16, old // 4)
        self.capacity += extra
        self.bare += [None] * extra
        self._views += [None] * extra
        self._pods += [{} for _ in range(extra)]
        self._free += reversed(range(old, old + extra))
        self._names = padded(self._names, old + extra)
        self.changed = padded(self.changed, old + extra)
        self.node_changed = padded(self.node_changed, old + extra)


def padded(array: NDArray[Any], length: int) -> NDArray[Any]:
    """The array itself if it is long enough, else a copy extended with zeros."""
    if len(array) >= length:
        return array
    return np.concatenate([array, np.zeros(length - len(array), array.dtype)])
