"""Pending pods for which room is held on a node."""

from extender.model.pod import Pod, PodInfo


class Nominator:
    """The caller holds the cache's lock. Only the standalone scheduler nominates."""

    def __init__(self) -> None:
        self.by_node: dict[str, dict[str, Pod]] = {}
        self._nodes: dict[str, str] = {}

    def node_of(self, uid: str) -> str:
        return self._nodes.get(uid, "")

    def set(self, pod: Pod, node_name: str) -> None:
        """An empty name clears the nomination."""
        self.clear(pod.uid)
        if node_name:
            self._nodes[pod.uid] = node_name
            self.by_node.setdefault(node_name, {})[pod.uid] = pod

    def clear(self, uid: str) -> None:
        if node_name := self._nodes.pop(uid, ""):
            del self.by_node[node_name][uid]
            if not self.by_node[node_name]:
                del self.by_node[node_name]

    def on(self, node_name: str) -> list[Pod]:
        return list(self.by_node.get(node_name, {}).values())

    def ahead_of(self, pod: PodInfo, node_name: str) -> list[Pod]:
        """The nominees whose room this pod must leave free."""
        return [each for each in self.on(node_name) if each.priority >= pod.priority and each.uid != pod.uid]
