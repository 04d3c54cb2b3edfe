from collections.abc import Iterator

from extender import ClusterEvent, Cycle, Node, Nodes, Plugin, Pod, Rejection, Status, Taint, column
from extender.plugins.hints import node_comes_to_fit, own_change

ERR_REASON_UNSCHEDULABLE = "node(s) were unschedulable"

_CORDON = Taint("node.kubernetes.io/unschedulable")
_CORDONED = Status.unresolvable(ERR_REASON_UNSCHEDULABLE)


class NodeUnschedulable(Plugin):
    """Keeps pods off cordoned nodes, unless they tolerate that."""

    def events_to_register(self) -> list[ClusterEvent]:
        return [node_comes_to_fit(lambda pod, node: not node.unschedulable or _exempt(pod)), own_change(_exempt)]

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        if not _exempt(cycle.pod):
            yield _CORDONED.where(_unschedulable(nodes))


def _exempt(pod: Pod) -> bool:
    return _CORDON.tolerated_by(pod.tolerations)


@column(reads_pods=False)
def _unschedulable(node: Node) -> bool:
    return node.unschedulable
