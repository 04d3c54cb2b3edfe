"""What a pod's filter call leaves for its later calls. Any of it may be missing: any call can be the first."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import FIFOCache

from extender.engine.cycle import ActiveCycle
from extender.model.node import Node
from extender.model.pod import Pod, PodInfo

_MOST_PODS = 1024
_MOST_NODE_BYTES = 64 << 20
"""Of whole nodes. Each pod's are counted in full, since any of them may have changed since the last request."""


class Passed(NamedTuple):
    pod: Pod
    nodes: Sequence[Node]
    """The whole nodes of the request, if it had any."""


class Attempts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passed: FIFOCache[str, Passed] = FIFOCache(_MOST_NODE_BYTES, _size_of)
        self._cycle: ActiveCycle | None = None

    def keep(self, cycle: ActiveCycle, nodes: Sequence[Node]) -> None:
        with self._lock:
            # Only the last cycle is kept, since prioritize follows filter directly and a state can be large.
            self._cycle = cycle
            self._passed[cycle.pod.uid] = Passed(cycle.pod, nodes)

    def passed(self, uid: str) -> Passed | None:
        with self._lock:
            return self._passed.get(uid)

    def take_cycle(self, pod: Pod) -> ActiveCycle | None:
        with self._lock:
            if self._cycle is None or self._cycle.pod.json != pod.json:
                return None
            cycle, self._cycle = self._cycle, None
            return cycle

    def forget(self, uid: str) -> None:
        with self._lock:
            self._passed.pop(uid, None)
            if self._cycle is not None and self._cycle.pod.uid == uid:
                self._cycle = None

    def on_change(self, kind: str, old: PodInfo | None, new: PodInfo | None) -> None:
        """A bind call can come after its pod's deletion, and must not then hold a node for it."""
        if kind == "Pod" and old is not None and new is None:
            self.forget(old.uid)


def _size_of(passed: Passed) -> int:
    size = len(passed.pod.json) + sum(len(node.json) for node in passed.nodes)
    return min(max(size, _MOST_NODE_BYTES // _MOST_PODS), _MOST_NODE_BYTES)
