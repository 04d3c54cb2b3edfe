from extender import Cycle, Node, Plugin


class DefaultBinder(Plugin):
    """Binds the pod to its node."""

    def bind(self, cycle: Cycle, node: Node) -> None:
        self.handle.bind(cycle.pod, node.name)
