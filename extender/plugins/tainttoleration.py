from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extender import ClusterEvent, Cycle, Node, Nodes, Plugin, Rejection, Status, Toleration, column
from extender.plugins.hints import node_comes_to_fit, own_change

ERR_REASON_NOT_MATCH = "node(s) had untolerated taint(s)"

_TAINTED = Status.unresolvable(ERR_REASON_NOT_MATCH)


class TaintToleration(Plugin):
    """Keeps pods off nodes whose taints they do not tolerate, and prefers the fewest PreferNoSchedule taints."""

    def events_to_register(self) -> list[ClusterEvent]:
        return [
            node_comes_to_fit(lambda pod, node: tolerated(node, pod.tolerations)),
            own_change(lambda pod: pod.tolerations),
        ]

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        yield _TAINTED.where(~tolerated(nodes, cycle.pod.tolerations))

    def pre_score(self, cycle: Cycle, nodes: Nodes) -> Status | None:
        """There is nothing to prepare, but kube-scheduler's profiles may name this plugin at preScore."""

    def score_nodes(self, cycle: Cycle, nodes: Nodes) -> NDArray[np.int64]:
        return _discouragements(nodes, cycle.pod.tolerations)

    def normalize_score(self, cycle: Cycle, nodes: Nodes, scores: NDArray[Any]) -> NDArray[Any]:
        normalized: NDArray[Any] = 100 - 100 * scores // (scores.max(initial=0) or 1)
        return normalized


@column(reads_pods=False)
def tolerated(node: Node, tolerations: tuple[Toleration, ...]) -> bool:
    return all(taint.tolerated_by(tolerations) for taint in node.taints if taint.effect in ("NoSchedule", "NoExecute"))


@column(reads_pods=False)
def _discouragements(node: Node, tolerations: tuple[Toleration, ...]) -> int:
    return sum(not taint.tolerated_by(tolerations) for taint in node.taints if taint.effect == "PreferNoSchedule")
