from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extender import (
    Cause,
    Change,
    ClusterEvent,
    Cycle,
    Node,
    Nodes,
    Plugin,
    Rejection,
    Status,
    Taint,
    Toleration,
    column,
)
from extender.plugins.causes import Manifest, described, smallest
from extender.plugins.hints import node_comes_to_fit, own_change
from extender.plugins.nodeunschedulable import CORDON, uncordonings
from extender.text import some

ERR_REASON_NOT_MATCH = "node(s) had untolerated taint(s)"

_CONDITIONS = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node.cilium.io/agent-not-ready"),
    *("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/unregistered"),
)
"""Taints that say a node is not in working order. Tolerating one would bind a pod that does not run."""
_TAINTED = Status.unresolvable(ERR_REASON_NOT_MATCH)


class TaintToleration(Plugin):
    """Keeps pods off nodes whose taints they do not tolerate, and prefers the fewest PreferNoSchedule taints."""

    static_by = "tolerations"

    def events_to_register(self) -> list[ClusterEvent]:
        return [
            node_comes_to_fit(lambda pod, node: tolerated(node, pod.tolerations)),
            own_change(lambda pod: pod.tolerations),
        ]

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        yield _TAINTED.where(~tolerated(nodes, cycle.pod.tolerations))

    def explain(self, cycle: Cycle, nodes: Nodes, status: Status) -> Cause | None:
        found = _untolerated(nodes, cycle.pod.tolerations).tolist()
        cause = described(nodes, found, lambda taints: f"has {_text(taints)}")
        lasting = (tuple(each for each in taints if each.key != CORDON.key) for taints in found)
        harmless = (taints for taints in lasting if not any(each.key.startswith(_CONDITIONS) for each in taints))
        changes = [Change(f"tolerate {_text(taints)}", partial(_tolerate, taints)) for taints in smallest(harmless)]
        return cause._replace(changes=[*uncordonings(nodes), *changes])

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


@column(reads_pods=False)
def _untolerated(node: Node, tolerations: tuple[Toleration, ...]) -> tuple[Taint, ...]:
    hard = (taint for taint in node.taints if taint.effect in ("NoSchedule", "NoExecute"))
    return tuple(taint for taint in hard if not taint.tolerated_by(tolerations))


def _text(taints: tuple[Taint, ...]) -> str:
    names = [f"{each.key}={each.value}:{each.effect}" if each.value else f"{each.key}:{each.effect}" for each in taints]
    return f"the {'taint' if len(names) == 1 else 'taints'} {some(names, 8)}"


def _tolerate(taints: tuple[Taint, ...], pod: Manifest) -> None:
    tolerations = pod["spec"]["tolerations"] = list(pod["spec"].get("tolerations") or ())
    for each in taints:
        match = {"operator": "Equal", "value": each.value} if each.value else {"operator": "Exists"}
        tolerations.append({"key": each.key, **match, "effect": each.effect})
