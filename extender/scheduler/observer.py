"""What becomes of pods, for whoever reports it."""

from typing import NamedTuple

from extender.model.pod import Pod, PodInfo


class Failure(NamedTuple):
    """The pod's `PodScheduled` condition, and its `nominatedNodeName`."""

    reason: str
    """`Unschedulable`, or `SchedulerError` if something broke."""
    message: str
    nominated: str


class Observer:
    """Override what you need. Calls come one at a time under the cache's lock, so they must not wait on I/O."""

    def placed(self, pod: Pod, node_name: str) -> None:
        """The pod is bound."""

    def failed(self, pod: Pod, failure: Failure) -> None:
        """An attempt has ended without a node. There may be further attempts."""

    def gated(self, pod: Pod, message: str) -> None:
        """A `pre_enqueue` plugin keeps the pod out of the queue."""

    def preempted(self, victim: PodInfo, preemptor: Pod) -> None:
        """The victim is deleted; or, if it was only waiting on a permit, it is pending again."""
