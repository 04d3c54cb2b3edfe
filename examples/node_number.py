"""Prefers the node whose name ends in the same digit as the pod's, and delays the bind by the node's digit in seconds.

kube-extender schedule --kubeconfig FILE --plugin examples/node_number.py:NodeNumber
"""

from extender import Cycle, Node, Nodes, Plugin, Status


def last_digit(name: str) -> int | None:
    return int(name[-1]) if name[-1:].isdecimal() else None


class NodeNumber(Plugin):
    """Matches pods to nodes by the last digit of their names."""

    def pre_score(self, cycle: Cycle, nodes: Nodes) -> Status | None:
        return Status.skip() if last_digit(cycle.pod.name) is None else None

    def score(self, cycle: Cycle, node: Node) -> float:
        return 100 if last_digit(node.name) == last_digit(cycle.pod.name) else 0

    def permit(self, cycle: Cycle, node: Node) -> Status | None:
        delay = last_digit(node.name)
        if not delay:
            return None

        def allow() -> None:
            # By now this attempt may have ended, and the pod may be waiting in another, whose delay is its own.
            if self in cycle.state and (waiting := self.handle.waiting_pod(cycle.pod.uid)):
                waiting.allow(self.name)

        cycle.state.write(self, delay)
        # The handle's clock is virtual in a simulation, where a threading.Timer would come too late.
        self.handle.call_later(delay, allow)
        return Status.wait(10)

    def unreserve(self, cycle: Cycle, node: Node) -> None:
        cycle.state.delete(self)
