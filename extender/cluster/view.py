"""The cache as plugins read it."""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from extender.cluster.columns import Columns
from extender.cluster.objects import Name, ObjectStore
from extender.cluster.pods import PodStore
from extender.cluster.table import Table
from extender.framework.column import Column
from extender.framework.nodes import Nodes, PodQuery, Rows, Topology
from extender.framework.tally import Tally
from extender.model.node import Node, PodsNotTracked
from extender.model.objects import KubeObject

T = TypeVar("T")

MOST_KEPT = 64


class NotWatched(LookupError):
    """A plugin read a kind that it does not declare."""


class ClusterView:
    """Implements `Cluster` and `NodeTable`. Each read takes the lock, so any thread may use it."""

    def __init__(
        self,
        lock: threading.RLock,
        table: Table,
        pods: PodStore | None,
        objects: Mapping[str, ObjectStore],
        unavailable: Mapping[str, str],
    ) -> None:
        self._lock = lock
        self._table = table
        self._pods = pods
        self._objects = objects
        self._unavailable = unavailable
        self.columns = Columns(table)
        self._everywhere = Nodes(self, table.all_rows)
        self._node_clock = table.node_clock

    @property
    def nodes(self) -> Nodes:
        with self._lock:
            if self._node_clock != self._table.node_clock:
                self._everywhere, self._node_clock = Nodes(self, self._table.all_rows), self._table.node_clock
            return self._everywhere

    def node(self, name: str) -> Node | None:
        with self._lock:
            row = self._table.present.get(name)
            return None if row is None else self._table.node(row)

    def select(self, names: Iterable[str]) -> Nodes:
        return Nodes(self, self.rows_of(names))

    def get(self, kind: str, name: str, namespace: str = "") -> KubeObject | None:
        with self._lock:
            return self._of_kind(kind).get(namespace, name)

    def objects(self, kind: str, namespace: str | None = None) -> Sequence[KubeObject]:
        with self._lock:
            return self._of_kind(kind).within(namespace)

    def index(self, kind: str, key_of: Callable[[KubeObject], Hashable]) -> Mapping[Any, Mapping[Name, KubeObject]]:
        with self._lock:
            return self._of_kind(kind).index(key_of)

    def unavailable(self, kind: str) -> str:
        self._of_kind(kind)
        return self._unavailable.get(kind, "")

    def nodes_at(self, rows: Rows) -> Sequence[Node]:
        with self._lock:
            return self._table.nodes(rows.tolist())

    def names_at(self, rows: Rows) -> list[str]:
        with self._lock:
            return self._table.names(rows)

    def rows_of(self, names: Iterable[str]) -> Rows:
        with self._lock:
            rows = self._table.find(names if isinstance(names, list) else list(names))
        return rows[rows >= 0]

    def kept_for(self, nodes: Nodes, key: Hashable, work: Callable[..., T], *arguments: object) -> T:
        with self._lock:
            kept = nodes._kept
            value: T | None = kept.get(key := (key, self._table.node_clock))
            if value is None:
                value = work(*arguments)
                if len(kept) >= MOST_KEPT:
                    kept.clear()
                if not self.columns.failures:  # They are reported each time.
                    kept[key] = value
            return value

    def topology_at(self, rows: Rows, key: str) -> Topology:
        with self._lock:
            ids, id_of = self._table.topology(key)
            return Topology(self._table.take(ids, rows), id_of)

    def column_at(self, rows: Rows, column: Column[Any], arguments: tuple[Hashable, ...]) -> NDArray[Any]:
        with self._lock:
            return self.columns.read(rows, column, arguments)

    def counts_at(self, rows: Rows, query: PodQuery) -> NDArray[np.int64]:
        with self._lock:
            return self._tracked.counts.read(rows, query)

    def tally_at(self, rows: Rows, tally: Tally[Any], keys: Sequence[Hashable]) -> NDArray[np.int64]:
        with self._lock:
            ledger = self._tracked.tallies.ledger(tally)
            self.columns.failures.update(ledger.failures.values())
            return ledger.read(rows, keys)

    def tally_total(self, tally: Tally[Any], keys: Sequence[Hashable]) -> int:
        with self._lock:
            totals = self._tracked.tallies.ledger(tally).totals
            return sum(totals.get(key, 0) for key in keys)

    def tally_keys(self, tally: Tally[Any], labels: Mapping[str, str] | None) -> list[Any]:
        with self._lock:
            ledger = self._tracked.tallies.ledger(tally)
            self.columns.failures.update(ledger.failures.values())
            return ledger.index.keys(labels)

    @property
    def _tracked(self) -> PodStore:
        if self._pods is None:
            raise PodsNotTracked
        return self._pods

    def _of_kind(self, kind: str) -> ObjectStore:
        if kind not in self._objects:
            raise NotWatched(f"{kind} objects are not cached: add `watches = [{kind!r}]` to the plugin class")
        return self._objects[kind]
