from collections.abc import Iterator

from extender import Cause, Change, ClusterEvent, Cycle, Node, Nodes, Plugin, Pod, Rejection, Status, Taint, column
from extender.plugins.causes import MOST_CHANGES, Manifest
from extender.plugins.hints import node_comes_to_fit, own_change

ERR_REASON_UNSCHEDULABLE = "node(s) were unschedulable"

CORDON = Taint("node.kubernetes.io/unschedulable")
_CORDONED = Status.unresolvable(ERR_REASON_UNSCHEDULABLE)


class NodeUnschedulable(Plugin):
    """Keeps pods off cordoned nodes, unless they tolerate that."""

    static_by = "tolerations"

    def events_to_register(self) -> list[ClusterEvent]:
        return [node_comes_to_fit(lambda pod, node: not node.unschedulable or _exempt(pod)), own_change(_exempt)]

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        if not _exempt(cycle.pod):
            yield _CORDONED.where(_unschedulable(nodes))

    def explain(self, cycle: Cycle, nodes: Nodes, status: Status) -> Cause | None:
        return Cause("is cordoned", changes=uncordonings(nodes))


def uncordonings(nodes: Nodes) -> list[Change]:
    names = nodes.where(_unschedulable(nodes)).names
    return [Change(f"uncordon the node {name}", _uncordon, name) for name in names[:MOST_CHANGES]]


def _uncordon(node: Manifest) -> None:
    """The node controller takes the taint off once the field is gone."""
    spec = node["spec"]
    spec.pop("unschedulable", None)
    if spec.get("taints"):
        spec["taints"] = [each for each in spec["taints"] if each["key"] != CORDON.key]


def _exempt(pod: Pod) -> bool:
    return CORDON.tolerated_by(pod.tolerations)


@column(reads_pods=False)
def _unschedulable(node: Node) -> bool:
    return node.unschedulable
