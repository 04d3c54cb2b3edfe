"""What fills the cache and carries out actions: an API server, or memory."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from extender.cluster.cache import Cache
from extender.model.objects import KubeObject
from extender.model.pod import Pod, PodInfo


class Backend(Protocol):
    """Actions raise ClusterError, and are called without the cache's lock."""

    cache: Cache
    live: bool
    """Whether a scheduler is moving on to its next pod while the last one is still being bound."""
    has_nodes: bool
    """False when nodes are known from requests alone."""
    fence: Callable[[], str]
    """Why this process may not act on the cluster now, as when it has lost its lease; empty if it may."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def unready(self) -> str:
        """Why the cache cannot be trusted; empty when it can."""

    def age(self) -> float:
        """Seconds since the cache was last known to be current; 0 while its watches are healthy, however quiet.

        Like `unready`, it takes no lock.
        """

    def meet(self, pod: Pod) -> None:
        """A scheduler has asked about this pod."""

    def fetch_pod(self, namespace: str, name: str) -> PodInfo:
        """The pod as it is now: a whole Pod unless it is bound."""

    def bind(self, pod: Pod, node_name: str, annotations: Mapping[str, str]) -> None: ...

    def patch_pod(self, pod: PodInfo, patch: Mapping[str, Any]) -> PodInfo:
        """Returns the patched pod."""

    def patch_object(self, kind: str, target: KubeObject, patch: Mapping[str, Any], subresource: str) -> KubeObject: ...

    def evict(self, pod: PodInfo) -> None: ...

    def preempt(self, victim: PodInfo, preemptor: Pod, *, waiting: bool) -> None:
        """Delete a victim, and say why. One that was only `waiting` on a permit has been rejected, and stays."""
