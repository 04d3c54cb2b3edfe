"""A label rule: keep pods off hot nodes, and prefer cool ones."""

from collections.abc import Iterator

from numpy.typing import ArrayLike

from extender import Cycle, Node, Nodes, Plugin, Rejection, Status, column


@column(reads_pods=False)
def heat(node: Node) -> float:
    return float(node.labels.get("example.com/heat", 0))


class CoolNodes(Plugin):
    """Rejects nodes whose `example.com/heat` label is above the limit."""

    limit: float = 80

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        yield Status.unresolvable("node(s) were too hot").where(heat(nodes) > self.limit)

    def score_nodes(self, cycle: Cycle, nodes: Nodes) -> ArrayLike:
        coolness: ArrayLike = (100 - heat(nodes)).clip(0, 100)
        return coolness
