from collections.abc import Iterator

from extender import Cause, Change, ClusterEvent, Cycle, Nodes, Plugin, Rejection, Status
from extender.plugins.hints import node_comes_to_fit

ERR_REASON = "node(s) didn't match the requested node name"


class NodeName(Plugin):
    """Keeps a pod that has a `nodeName` off the other nodes."""

    static_by = "node_name"

    def events_to_register(self) -> list[ClusterEvent]:
        return [node_comes_to_fit(lambda pod, node: pod.node_name in ("", node.name))]

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        if cycle.pod.node_name:
            yield Status.unresolvable(ERR_REASON).where(~nodes.named([cycle.pod.node_name]))

    def explain(self, cycle: Cycle, nodes: Nodes, status: Status) -> Cause | None:
        change = Change("remove nodeName", lambda pod: pod["spec"].pop("nodeName", None))
        return Cause(f"the pod is assigned to {cycle.pod.node_name} by nodeName", changes=[change])
