"""A batch of nodes, with their facts as arrays."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from extender.model.node import Node
from extender.model.node_affinity import ANY_NODE, NodeSelector, NodeTerm
from extender.model.selectors import Requirement, Selector

if TYPE_CHECKING:
    from extender.framework.column import Column
    from extender.framework.tally import Tally

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
T = TypeVar("T")

_MOST_PARTS = 8


class Topology(NamedTuple):
    """Nodes grouped into domains by the value of one label."""

    ids: NDArray[np.intp]
    """Each node's domain; 0 for a node without the label. Batches share the numbering until a node's labels change."""
    id_of: Mapping[str, int]
    """The domain of each value in the cluster."""

    @property
    def size(self) -> int:
        """The length of an array with an entry for each domain, 0 included."""
        return len(self.id_of) + 1

    @property
    def labelled(self) -> Mask:
        return self.ids > 0

    def sum(self, values: ArrayLike) -> NDArray[np.int64]:
        """Add up one whole number for each node into one for each domain."""
        return np.bincount(self.ids, np.asarray(values), self.size).astype(np.int64)


class PodQuery(NamedTuple):
    selector: Selector
    namespaces: frozenset[str] | None
    terminating: bool


class NodeTable(Protocol):
    """The cache's side of `Nodes`. Each node has a row, and each method answers for the given rows."""

    def nodes_at(self, rows: Rows) -> Sequence[Node]: ...
    def names_at(self, rows: Rows) -> list[str]: ...
    def rows_of(self, names: Iterable[str]) -> Rows: ...
    def kept_for(self, nodes: "Nodes", key: Hashable, work: Callable[..., T], *arguments: object) -> T: ...
    def topology_at(self, rows: Rows, key: str) -> Topology: ...
    def column_at(self, rows: Rows, column: "Column[Any]", arguments: tuple[Hashable, ...]) -> NDArray[Any]: ...
    def counts_at(self, rows: Rows, query: PodQuery) -> NDArray[np.int64]: ...
    def tally_at(self, rows: Rows, tally: "Tally[Any]", keys: Sequence[Hashable]) -> NDArray[np.int64]: ...
    def tally_total(self, tally: "Tally[Any]", keys: Sequence[Hashable]) -> int: ...
    def tally_keys(self, tally: "Tally[Any]", labels: Mapping[str, str] | None) -> list[Any]: ...


class Nodes:
    """Nodes in a fixed order. Each array that it gives has one entry for each node, and is the caller's to change.

    A batch describes the cluster during one hook: do not keep it for later.
    """

    __slots__ = ("_kept", "_listed", "_parts", "_rows", "_table")

    def __init__(self, table: NodeTable, rows: Rows) -> None:
        self._table = table
        self._rows = rows
        self._listed: list[str] | None = None
        self._kept: dict[Hashable, Any] = {}
        self._parts: dict[bytes, Nodes] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._table.nodes_at(self._rows))

    def __getitem__(self, position: int) -> Node:
        return self._table.nodes_at(self._rows[position, None])[0]

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{len(self)} Nodes>"

    @property
    def names(self) -> list[str]:
        return list(self._names)

    @property
    def _names(self) -> list[str]:
        """For the engine's records, which share the list."""
        if self._listed is None:
            self._listed = self._table.names_at(self._rows)
        return self._listed

    def where(self, mask: Mask | Rows) -> "Nodes":
        """The nodes where `mask` is true, or those at the given positions."""
        return Nodes(self._table, self._rows[mask])

    def _part(self, mask: Mask) -> "Nodes":
        """As `where`, for a choice that the next pods may make too. They then share the batch, and what it keeps."""
        if (part := self._parts.get(key := mask.tobytes())) is None:
            if len(self._parts) >= _MOST_PARTS:
                self._parts.clear()
            part = self._parts[key] = self.where(mask)
        return part

    def kept(self, function: Callable[..., T], /, *arguments: Hashable) -> T:
        """`function(self, *arguments)`, shared until a node changes. So it must read no pods, and not be changed."""
        return self._table.kept_for(self, (function, arguments), function, self, *arguments)

    def named(self, names: Iterable[str]) -> Mask:
        """Which of the nodes have one of these names."""
        rows = self._table.rows_of(names)
        marked = np.zeros(1 + max(self._rows.max(initial=0), rows.max(initial=0)), np.bool_)
        marked[rows] = True
        return marked[self._rows]

    def topology(self, key: str) -> Topology:
        return self._table.topology_at(self._rows, key)

    def matching(self, selector: Selector | NodeTerm | NodeSelector) -> Mask:
        """Which of the nodes the selector matches."""
        if selector is ANY_NODE:
            return np.ones(len(self), np.bool_)
        if isinstance(selector, NodeSelector):
            any_term = np.zeros(len(self), np.bool_)
            for term in selector.terms:
                any_term |= self.matching(term)
            return any_term
        if isinstance(selector, NodeTerm):
            whole_term = self.matching(selector.labels)
            for field in selector.fields.requirements:
                whole_term &= self.named(field.values) == (field.operator == "In")
            return whole_term
        every_label = np.ones(len(self), np.bool_)
        for requirement in selector.requirements:
            topology = self.topology(requirement.key)
            every_label &= _accepted_domains(requirement, topology)[topology.ids]
        return every_label

    def count_pods(
        self, selector: Selector, namespaces: str | Iterable[str] | None = None, *, terminating: bool = True
    ) -> NDArray[np.int64]:
        """How many placed pods on each node match, in the given namespaces or in all.

        The first use of a selector builds its counts from an index; after that they follow each pod event.
        """
        within = None if namespaces is None else frozenset([namespaces] if isinstance(namespaces, str) else namespaces)
        return self._table.counts_at(self._rows, PodQuery(selector, within, terminating))


def _accepted_domains(requirement: Requirement, topology: Topology) -> Mask:
    # Only Gt and Lt have to look at every value, of which a hostname label has thousands.
    values = topology.id_of if requirement.operator in ("Gt", "Lt") else requirement.values
    accepted = np.full(topology.size, requirement.operator in ("NotIn", "Exists"))
    accepted[0] = requirement.accepts(None)
    for value in values:
        if domain := topology.id_of.get(value):
            accepted[domain] = requirement.accepts(value)
    return accepted
