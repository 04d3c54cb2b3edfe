from collections.abc import Sequence
from typing import Any

import numpy as np
from marshmallow import ValidationError

from extender import Cycle, Handle, Nodes, Plugin, Status
from extender.plugins.noderesources.usage import CPU_AND_MEMORY, Amounts, ResourceWeight, Usage, requested, usages


class NodeResourcesBalancedAllocation(Plugin):
    """Prefers nodes whose resources would be used in equal shares."""

    resources: Sequence[ResourceWeight] | None = CPU_AND_MEMORY

    reads_pods = True

    def validate(self) -> None:
        names = [each.name for each in self._resources]
        for index, each in enumerate(self._resources):
            if each.name in names[:index]:
                raise ValidationError({index: {"name": [f"{each.name} is listed twice"]}}, "resources")
            if each.weight > 1:
                raise ValidationError({index: {"weight": ["must be 1"]}}, "resources")

    def start(self, handle: Handle) -> None:
        requested.prepare(handle.cluster.nodes)

    def pre_score(self, cycle: Cycle, nodes: Nodes) -> Status | None:
        # Pods that request nothing change no balance, so they would all go to the same node.
        return None if any(cycle.pod.requests[each.name] for each in self._resources) else Status.skip()

    def score_nodes(self, cycle: Cycle, nodes: Nodes) -> Amounts:
        used = list(usages(nodes, self._resources, cycle.pod.requests, assuming=False))
        if len(used) < 2:
            return np.full(len(nodes), 100, np.int64)
        return np.asarray((1 - _deviation(used)) * 100, np.int64)

    @property
    def _resources(self) -> Sequence[ResourceWeight]:
        return self.resources or CPU_AND_MEMORY


def _deviation(used: Sequence[Usage]) -> Any:
    """The standard deviation of the shares in use, in kube-scheduler's order of operations, which decides rounding."""
    shares = [(each.capacity - each.free) / each.capacity for each in used]
    if len(used) == 2:
        return np.abs((shares[0] - shares[1]) / 2) * (used[0].weight * used[1].weight)
    present, table = np.array([each.weight for each in used]), np.array(shares)
    count = np.maximum(present.sum(axis=0), 1)
    mean = (table * present).sum(axis=0) / count
    deviation = np.sqrt(((table - mean) ** 2 * present).sum(axis=0) / count)
    half_gap = (table.max(axis=0, where=present > 0, initial=0) - table.min(axis=0, where=present > 0, initial=1)) / 2
    return np.where(count == 2, half_gap, deviation)
