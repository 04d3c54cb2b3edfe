"""A first rule, to replace with your own."""

from extender import Cycle, Node, Plugin, Status


class Maintenance(Plugin):
    """Keeps new pods off the nodes that have the label `example.com/maintenance`."""

    def filter(self, cycle: Cycle, node: Node) -> Status | None:
        if "example.com/maintenance" in node.labels:
            return Status.unresolvable("node(s) were due for maintenance")
        return None
