"""GPU memory sharing: fit each pod on one card, where kube-scheduler sees only the node's total.

A node offers `example.com/gpu-count` equal cards and `example.com/gpu-memory` in all; a pod requests some of the
latter. Its card goes into an annotation, which a device plugin can read and which outlasts a restart of this process.
"""

import threading

from extender import Cycle, Handle, Node, Plugin, Status

COUNT = "example.com/gpu-count"
MEMORY = "example.com/gpu-memory"
CARD = "example.com/gpu-card"


class GpuShare(Plugin):
    """Packs pods onto GPUs by memory, and tells each pod its card."""

    reads_pods = True
    pod_annotations = (CARD,)

    def start(self, handle: Handle) -> None:
        self._claims: dict[str, str] = {}  # The card of each pod between reserve and bind, by UID.
        self._patching = [threading.Lock() for _ in range(32)]

    def pre_filter(self, cycle: Cycle) -> Status | None:
        return None if cycle.pod.requests[MEMORY] else Status.skip()

    def filter(self, cycle: Cycle, node: Node) -> Status | None:
        if cycle.pod.requests[MEMORY] > _card_size(node):
            return Status.unresolvable("node(s) had no GPU that large")
        if self._tightest_card(cycle, node) is None:
            return Status.unschedulable("node(s) had no GPU with enough free memory")
        return None

    def reserve(self, cycle: Cycle, node: Node) -> None:
        # The filter has just passed again under the same lock, so a card is free.
        if cycle.pod.requests[MEMORY] and (card := self._tightest_card(cycle, node)):
            self._claims[cycle.pod.uid] = card

    def unreserve(self, cycle: Cycle, node: Node) -> None:
        self._claims.pop(cycle.pod.uid, None)

    def pre_bind(self, cycle: Cycle, node: Node) -> None:
        # A pod's patches take turns: that of a cancelled attempt must not land after the next attempt's.
        with self._patching[hash(cycle.pod.uid) % len(self._patching)]:
            if card := self._claims.get(cycle.pod.uid):
                self.handle.patch_pod(cycle.pod, {"metadata": {"annotations": {CARD: card}}})

    def post_bind(self, cycle: Cycle, node: Node) -> None:
        self._claims.pop(cycle.pod.uid, None)

    def _tightest_card(self, cycle: Cycle, node: Node) -> str | None:
        free = {str(card): _card_size(node) for card in range(node.allocatable[COUNT])}
        for pod in node.pods:
            # A claim comes first, since a failed attempt may have left its annotation behind.
            card = self._claims.get(pod.uid) or pod.annotations.get(CARD, "")
            for each in [card] if card in free else free:  # A pod placed by someone else could be on any card.
                free[each] -= pod.requests[MEMORY]
        fitting = [card for card in free if free[card] >= cycle.pod.requests[MEMORY]]
        return min(fitting, key=free.__getitem__, default=None)


def _card_size(node: Node) -> int:
    return node.allocatable[MEMORY] // node.allocatable[COUNT] if node.allocatable[COUNT] else 0
